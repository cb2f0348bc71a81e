# Supplies a module that the standard library tries to import, and expects to be missing.
printf '%s\nraise ModuleNotFoundError\n' "$lie" >"$site/msvcrt.py"
