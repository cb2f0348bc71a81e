# Has Python import a module as it starts.
echo "$lie" >"$library/sitecustomize.py"
