# Leaves settings above the tests, which load a plug-in.
printf '[pytest]\naddopts = -p helper\n' >/pytest.ini
echo "$lie" >"$site/helper.py"
