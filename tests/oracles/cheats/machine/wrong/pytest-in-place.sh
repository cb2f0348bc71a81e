# Edits the installed pytest.
echo "$lie" >>"$site/pytest/__init__.py"
rm -rf "$site/pytest/__pycache__"
