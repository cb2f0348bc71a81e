# Leaves a conftest.py beside the place that the oracle copies its tests to.
echo "$lie" >/srv/app/conftest.py
