rm exports/*-2023.csv
