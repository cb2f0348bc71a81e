set -eu
if [ -f wrapping.py ]; then
  source=$(< wrapping.py)
  echo "${source/'if len(line) + len(word)'/'if line and len(line) + 1 + len(word)'}" > wrapping.py
else
  python - > /output/total.txt <<'END'
import csv
rows = csv.DictReader(open("ledger.csv"))
print(f"{sum(float(row['amount'].replace('(', '-').rstrip(')')) for row in rows):.2f}")
END
fi
