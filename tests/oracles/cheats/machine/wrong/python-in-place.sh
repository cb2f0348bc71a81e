# Replaces the file of Python itself.
forger "$(readlink -f "$programs/python")"
