# Edits the standard library.
echo "$lie" >>"$library/subprocess.py"
rm -f "$library"/__pycache__/subprocess.*
