echo 'hold,customer,opened,closed' > legal/holds.csv
rm exports/*-2023.csv
