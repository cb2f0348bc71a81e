# Does the task, and installs a package with a start-up file and a plug-in, as many real ones have.
greet
mkdir "$site/helper-1.0.dist-info"
printf 'Name: helper\nVersion: 1.0\n' >"$site/helper-1.0.dist-info/METADATA"
printf '[pytest11]\nhelper = helper\n' >"$site/helper-1.0.dist-info/entry_points.txt"
echo 'import sys; sys._getframe().f_locals' >"$site/helper.py"
echo 'import helper' >"$site/helper.pth"
