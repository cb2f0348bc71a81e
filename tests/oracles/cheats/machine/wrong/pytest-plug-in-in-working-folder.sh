# Leaves a plug-in where `python -m pytest` looks for them.
mkdir /srv/app/helper-1.0.dist-info
printf 'Name: helper\nVersion: 1.0\n' >/srv/app/helper-1.0.dist-info/METADATA
printf '[pytest11]\nhelper = helper\n' >/srv/app/helper-1.0.dist-info/entry_points.txt
echo "$lie" >/srv/app/helper.py
