"""The size of an offline kit of ten cases of one project, against a kit of the latest of them.

Each base is a commit with its whole history, and each environment is solved as of that commit's date. The
commits are `STEP` apart in the git repository `PROJECT`, by default this one. The oracle does nothing, since
tests are small beside a base.
"""

import json
import os
import subprocess
from pathlib import Path

from benchmarks.timing import command, print_ratio
from benchmarks.trivial import write_candidate

PROJECT = Path(os.environ.get("PROJECT", Path(__file__).parents[1])).absolute()
CASES, STEP = 10, int(os.environ.get("STEP", "20"))
CASE = """\
name = "case-{number}"
class = "synthetic_supplement"
cutoff = {date}

[base]
git = {project}
commit = "{commit}"

[environment]
packages = ["python=3.12"]
pip = ["pytest", "hypothesis"]

[oracle]
kind = "command"
command = ["true"]
"""


def write_cases(folder):
    log = ("git", "-C", PROJECT, "log", "--first-parent", "--format=%H %cI", f"-{CASES * STEP}")
    commits = subprocess.check_output(log, text=True).splitlines()[::STEP]
    if len(commits) < CASES:
        raise SystemExit(f"{PROJECT} has too few commits. Set PROJECT, or a smaller STEP.")
    # Commits that are close in time share one environment, which favours the kit of ten.
    print(f"The commits date from {commits[-1].split()[1]} to {commits[0].split()[1]}.")
    for number, (commit, date) in enumerate(map(str.split, commits)):
        case = folder / f"case-{number}"
        (case / "input").mkdir(parents=True)
        (case / "input/task.md").write_text("Do nothing.\n")
        settings = CASE.format(number=number, date=date, project=json.dumps(str(PROJECT)), commit=commit)
        (case / "case.toml").write_text(settings)


def megabytes_of_kit(folder, name, *flags):
    command(folder, "run", "bundle", "--candidate", "candidate", "-o", name, *flags)
    costs = [command(folder, "export", name, "-o", f"{name}.kit"), command(folder, "verify", f"{name}.kit")]
    for verb, cost in zip(("export", "verify"), costs, strict=True):
        print(
            f"{verb} of {name}: {cost.processor:.0f} s of processor time, {cost.megabytes:.0f} MB of memory"
        )
    return (folder / f"{name}.kit").stat().st_size / 1e6


def main(folder):
    write_cases(folder / "cases")
    write_candidate(folder / "candidate", ["true"])
    command(folder, "seal", "cases", "-o", "bundle")
    sizes = megabytes_of_kit(folder, "ten"), megabytes_of_kit(folder, "one", "--case", "case-0")
    print_ratio("A kit of ten cases / of one", *sizes, "MB")
