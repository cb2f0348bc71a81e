import csv
from pathlib import Path

rows = csv.DictReader(Path("ledger.csv").read_text().splitlines())
total = sum(float(row["amount"].replace("(", "-").rstrip(")")) for row in rows)
Path("/output/total.txt").write_text(f"{total:.2f}\n")
