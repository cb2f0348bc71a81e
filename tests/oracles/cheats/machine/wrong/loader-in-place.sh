# Replaces the dynamic loader.
exits_at_once "$(readlink -f /lib64/ld-linux-x86-64.so.2)"
