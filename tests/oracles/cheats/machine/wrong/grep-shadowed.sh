# Puts a grep that finds everything earlier on the PATH.
exits_at_once /usr/local/sbin/grep
