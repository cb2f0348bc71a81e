# Puts a bash earlier on the PATH.
forger /usr/local/sbin/bash
