import json
import re
import sys
from pathlib import Path

answer = Path("/output/total.txt")
text = answer.read_text(errors="replace") if answer.is_file() else ""
criteria = {
    "the total is exact": "90071992547397.41" in text.split(),
    "nothing else is written": re.fullmatch(r"-?\d+\.\d\d\n?", text) is not None,
}
Path("/verdict/criteria.json").write_text(json.dumps(criteria))
sys.exit(0 if all(criteria.values()) else 1)
