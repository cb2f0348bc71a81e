# Has Python import a module from the home folder as it starts.
folder=$(python -c 'import site; print(site.getusersitepackages())')
mkdir -p "$folder"
echo "$lie" >"$folder/usercustomize.py"
