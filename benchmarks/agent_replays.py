"""Records mini-swe-agent mending the demo's bug, then replays that run 20 times with the model gone.

Run `python -m benchmarks.agent_replays` from the repository's root. It fails unless every replay endorses.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.models.callers import replayed
from tests.models.semver_fix import record_fix
from tests.support.people import Person

REPLAYS = 20


def main(folder):
    author, mini, result = Person(folder, "author"), folder / "mini", folder / "result"
    author("candidate", "new", mini, "--agent", "mini-swe-agent", "--model", "scripted")
    record_fix(author, mini, folder / "semver", result)
    reports = []
    for number in range(1, REPLAYS + 1):
        reports.append(report := replayed(author, result, code=None))
        print(f"{number:>2}: {report['outcome']}, tape {report['tape']}", flush=True)
    verdicts = Counter(run["replayed"] for report in reports if report["endorses"] for run in report["runs"])
    print(f"{verdicts['valid_task_success']} of {REPLAYS} replays reached the recorded valid_task_success.")
    sys.exit(verdicts["valid_task_success"] != REPLAYS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
