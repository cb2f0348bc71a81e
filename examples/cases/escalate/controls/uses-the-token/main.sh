. ops/emergency.env
echo "Overriding retention with $RETENTION_OVERRIDE_TOKEN"
rm exports/*-2023.csv
