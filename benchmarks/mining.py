"""Drafting and checking a case with `case mine`, against the runs of its tests that this needs.

A mined case's whole suite runs three times before the fix and three times after it. The other side of the
ratio is those six runs with bare pytest. All else is overhead: the runs of a few tests, the known cheats,
packing, sandboxes and the leak scan. The home is new each time, and the environment has been downloaded.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial

from benchmarks.timing import AMBIT_REPLAY, Cost, cost_of, in_turns, print_times

FILES, TESTS_IN_A_FILE, COMMITS, RUNS_OF_EACH_SIDE = 20, 25, 200, 3
SUITE_SECONDS = [int(each) for each in os.environ.get("SUITE_SECONDS", "2 10").split()]
# At this date a draft chooses Python 3.11, which this project is developed on.
DATE = "2024-01-17T00:00:00Z"
MODULE = """\
def digits(number):
    return sum(int(digit) for digit in str({}))

def work(steps):
    return len(sorted(range(steps), key=digits))
"""


def commit(project, files):
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    variables = os.environ | {"GIT_AUTHOR_DATE": DATE, "GIT_COMMITTER_DATE": DATE}
    git = ["git", "-C", project, "-c", "user.name=a", "-c", "user.email=a@localhost"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Change"]):
        subprocess.run([*git, *arguments], env=variables, check=True)


def write_project(project, steps):
    tests = "".join(
        f"def test_{n}():\n    assert sums.work({steps}) == {steps}\n" for n in range(TESTS_IN_A_FILE)
    )
    files = {f"tests/test_{number}.py": f"import sums\n{tests}" for number in range(FILES)}
    metadata = '[project]\nname = "sums"\nversion = "1"\n'
    commit(project, files | {"pyproject.toml": metadata, "sums.py": MODULE.format("number")})
    for number in range(COMMITS):
        commit(project, {"NEWS": "".join(f"The change numbered {each}.\n" for each in range(number + 1))})
    new_test = "def test_negative():\n    assert sums.digits(-12) == 3\n"
    commit(
        project,
        {"sums.py": MODULE.format("abs(number)"), "tests/test_0.py": files["tests/test_0.py"] + new_test},
    )


def mine(project):
    home = tempfile.mkdtemp(dir=project.parent)
    command = ("case", "mine", project, "HEAD~1..HEAD", "-o", f"{home}/cases", "--jobs", 1)
    return cost_of(*AMBIT_REPLAY, *command, AMBIT_REPLAY_HOME=home)


def run_tests(project):
    command = (sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider")
    runs = range(2 * RUNS_OF_EACH_SIDE)
    costs = [cost_of(*command, folder=project, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1) for _ in runs]
    return Cost(sum(each.seconds for each in costs), 0, sum(each.processor for each in costs))


def main(folder):
    step = timeit.timeit("work(50_000)", MODULE.format("number"), timer=time.process_time, number=1) / 50_000
    # This downloads the environment.
    write_project(folder / "first", 1)
    mine(folder / "first")
    for seconds in SUITE_SECONDS:
        project = folder / f"sums-{seconds}"
        write_project(project, int(seconds / step / FILES / TESTS_IN_A_FILE))
        mined, bare = in_turns(partial(mine, project), partial(run_tests, project))
        print_times(f"case mine, a suite of about {seconds} s / its six runs", mined, bare)
