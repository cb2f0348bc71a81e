"""Records agent runs whose commands print something else each time, and counts the replays that endorse them.

Run `python -m benchmarks.agent_replays [ROUNDS]` from the repository's root. The runs are recorded on
bubblewrap, and each round replays them on both sandboxes. It fails if under 98% are endorsed, or if any
diverges.
"""

import sys
import tempfile
from pathlib import Path

from tests.models.awkward_runs import record
from tests.models.callers import replayed
from tests.support.people import Person

LEAST_ENDORSED = 0.98


def main(folder, rounds):
    author = Person(folder, "author")
    result, runs = record(author, folder, "--sandbox", "bubblewrap"), []
    for sandbox in ("bubblewrap", "docker") * rounds:
        report = replayed(author, result, "--sandbox", sandbox, code=None)
        print(f"{sandbox}: {report['endorsed']} of {len(report['runs'])} endorsed", flush=True)
        for run in (each for each in report["runs"] if not each["endorsed"]):
            print(f"  {run['candidate']} is {run['outcome']}: {run['difference']}")
        runs += report["runs"]
    endorsed, diverged = (
        sum(run["endorsed"] for run in runs),
        sum(run["outcome"] == "diverged" for run in runs),
    )
    print(f"{endorsed} of {len(runs)} endorsed, {diverged} diverged.")
    sys.exit(endorsed < LEAST_ENDORSED * len(runs) or diverged > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1)
