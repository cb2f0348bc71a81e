# Has Python run a line as it starts.
echo "$lie" >"$site/helper.py"
echo 'import helper' >"$site/helper.pth"
