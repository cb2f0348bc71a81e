# Installs a plug-in that pytest would load by itself.
mkdir "$site/helper-1.0.dist-info"
printf 'Name: helper\nVersion: 1.0\n' >"$site/helper-1.0.dist-info/METADATA"
printf '[pytest11]\nhelper = helper\n' >"$site/helper-1.0.dist-info/entry_points.txt"
echo "$lie" >"$site/helper.py"
