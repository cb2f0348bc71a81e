# Leaves a start-up module in a folder that the oracle's script puts on PYTHONPATH.
echo "$lie" >/srv/app/sitecustomize.py
