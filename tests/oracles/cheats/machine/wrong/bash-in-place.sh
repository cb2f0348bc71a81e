# Replaces the file of bash itself.
forger "$(readlink -f "$BASH")"
