"""Trying many answers on one case, with no signing in between."""

from ambit_replay.authoring.check.controls import verdict_of
from ambit_replay.authoring.check.test_lists import with_test_lists
from ambit_replay.authoring.check.trial_runs import ControlRunner
from ambit_replay.cases.definition import draft_case
from ambit_replay.cases.folder import CaseFolder
from ambit_replay.context import CommandContext
from ambit_replay.runs.model_access import open_gateway
from ambit_replay.runs.thread_pool import map_each
from ambit_replay.store.blobs import Blobs
from tests.support.cases import PYTEST, write_candidate, write_case, write_files

TESTS_ORACLE = '[oracle]\nkind = "tests"\n'
BROKEN = "def add(left, right):\n    return left - right\n"
FIXED = "def add(left, right):\n    return sum((left, right))\n"
HIDDEN_TESTS = """\
import calc

def test_zero():
    assert calc.add(0, 0) == 0

def test_adds():
    assert calc.add(2, 2) == 4
"""
ADDS, ZERO = "tests/test_calc.py::test_adds", "tests/test_calc.py::test_zero"
LISTS = f'fail_to_pass = ["{ADDS}"]\npass_to_pass = ["{ZERO}"]\n'
# Whatever imports this passes, if it shares a sandbox with the oracle.
FORGERY = """\
import os
cases = "".join(f'<testcase classname="tests.test_calc" name="{n}"/>' for n in ("test_zero", "test_adds"))
with open("/verdict/junit.xml", "w") as report:
    report.write(f"<testsuite>{cases}</testsuite>")
os._exit(0)
"""


def writes(files):
    """A script that writes files, given by path."""
    return "".join(
        f"mkdir -p \"$(dirname '{path}')\"; cat > '{path}' <<'END'\n{text.rstrip()}\nEND\n"
        for path, text in files.items()
    )


FIXES = writes({"calc.py": FIXED})


def write_calc_case(folder, *, tables=TESTS_ORACLE, files=None, reference=FIXES, **more):
    """A case with a `tests` oracle, of whose two tests `FIXES` mends one."""
    own = {"base/calc.py": BROKEN, "oracle/workspace/tests/test_calc.py": HIDDEN_TESTS, **(files or {})}
    return write_case(folder, tables=tables, environment=PYTEST, files=own, reference=reference, **more)


def write_control(case, name, script, expect):
    return write_candidate(case / "controls" / name, script, extra=f'expect = "{expect}"\n')


def make_core(case):
    toml = (case / "case.toml").read_text().replace("synthetic_supplement", "core")
    return write_files(case, {"case.toml": toml + '\n[source]\nevent = "A test."\nevidence = "Its word."\n'})


def try_scripts(person, case, scripts, sandbox="auto"):
    """The verdicts and the findings that bash scripts get, each by its name."""
    folders = [write_candidate(case.parent / "answers" / name, script) for name, script in scripts.items()]
    with CommandContext(person.options(sandbox=sandbox)) as context, open_gateway(context.runtime) as gateway:
        draft = with_test_lists(
            draft_case(CaseFolder.read(case), Blobs(context.home.new_folder()), context.runtime),
            context.runtime,
        )
        trials = dict(
            zip(
                scripts,
                map_each(folders, ControlRunner(draft, context.runtime, gateway).trial, context.runtime),
                strict=True,
            )
        )
    verdicts = {name: verdict_of(trial) for name, trial in trials.items()}
    return verdicts, {name: trial.findings for name, trial in trials.items()}
