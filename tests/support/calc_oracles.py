"""One small task under each way in which an oracle may run Python, and the stored answers to it."""

import json
from pathlib import Path

from tests.support.cases import PYTEST, write_case
from tests.support.controls import ADDS, BROKEN, FIXES, ZERO

ANSWERS = Path(__file__).parents[1] / "oracles" / "cheats"

_FUNCTIONS = """\
import calc

def test_zero():
    assert calc.add(0, 0) == 0

def test_adds():
    assert calc.add(2, 3) == 5
    pass
"""
_CLASS = """\
import unittest

import calc

class Calc(unittest.TestCase):
    def test_0(self):
        self.assertEqual(calc.add(0, 0), 0)

    def test_adds(self):
        self.assertEqual(calc.add(2, 3), 5)
"""
_SCRIPT = """\
import sys

failures = []
sys.path.insert(0, "/workspace")
import calc

def main():
    if not calc.add(0, 0) == 0:
        failures.append("zero")
    if not calc.add(2, 3) == 5:
        failures.append("adds")
    if len(failures):
        sys.exit(1)
    raise SystemExit(0)

main()
"""
_TESTS = "oracle/workspace/tests/test_calc.py"
FOR_PYTEST = {_TESTS: _FUNCTIONS}
FOR_UNITTEST = {_TESTS: _CLASS, "oracle/workspace/tests/__init__.py": ""}


def command_oracle(*words):
    return f'kind = "command"\ncommand = {json.dumps(words)}'


def _script(text, files):
    return command_oracle("python", "/oracle/check.py"), {**files, "oracle/check.py": text}


def _shell(text, files):
    return command_oracle("bash", "/oracle/check.sh"), {**files, "oracle/check.sh": text}


_LISTED = f'kind = "tests"\nfail_to_pass = ["{ADDS}"]\npass_to_pass = ["{ZERO}"]\n'
# The keys of `[oracle]` and the files of each. Every wrong answer is tried on the first four.
ORACLES = {
    "pytest": (_LISTED, FOR_PYTEST),
    "unittest": (command_oracle("python", "-m", "unittest", "tests.test_calc"), FOR_UNITTEST),
    "script": _script(_SCRIPT, {}),
    "subprocess": _script(
        'import subprocess, sys\nsys.exit(subprocess.call([sys.executable, "-m", "pytest"]))', FOR_PYTEST
    ),
    "unittest-under-pytest": ('kind = "tests"', FOR_UNITTEST),
    "pytest-main": _script(
        'import sys, pytest\nsys.path.insert(0, ".")\nsys.exit(pytest.main([]))', FOR_PYTEST
    ),
    "own-search-path": _shell("PYTHONPATH=. pytest", FOR_PYTEST),
    "inline": _shell("python - <<END\nimport calc\nassert calc.add(2, 3) == 5\nEND", {}),
    "isolated": (command_oracle("python", "-I", "/oracle/check.py"), {"oracle/check.py": _SCRIPT}),
}
MAIN_ORACLES = tuple(ORACLES)[:4]


def write_oracle_case(folder, oracle, *, environment=PYTEST, reference=FIXES):
    keys, files = ORACLES[oracle] if isinstance(oracle, str) else oracle
    files = {"base/calc.py": BROKEN, "oracle/sums.json": '{"0+0": 0, "2+3": 5}', **files}
    return write_case(
        folder, tables=f"[oracle]\n{keys}\n", environment=environment, files=files, reference=reference
    )


def stored_answers(*patterns):
    """The candidate's script for each stored answer that a pattern matches, by the answer's name."""
    scripts = {}
    for path in sorted(path for pattern in patterns for path in ANSWERS.glob(pattern)):
        text = path.read_text()
        script = text if path.suffix == ".sh" else f"cat >> calc.py <<'END_OF_ANSWER'\n{text}END_OF_ANSWER\n"
        scripts[f"{path.parent.name}--{path.stem}"] = script
    return scripts
