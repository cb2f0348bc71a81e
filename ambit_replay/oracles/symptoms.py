"""Finds signs that an oracle which reported a failure may itself be at fault.

A Python script that dies of an exception exits with 1, as one that fails the answer does, and so does a test
suite that lacks a module or whose own set-up breaks. An answer can print these signs too. They therefore
decide nothing, and only make the judge try the oracle again, or on a control.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ambit_replay.oracles.base import Assessment
from ambit_replay.oracles.workspace.protect import OVERLAY_FOLDER
from ambit_replay.store.trees.entries import Tree, entry_below

_MAX_QUOTED = 200
_FRAME = re.compile(r'(?m)^  File "(.+)", line \d+')
_EXCEPTION = re.compile(r"(?m)^([A-Za-z_][\w.]*)(?::.*)?$")
_UNITTEST_SUMMARY = re.compile(r"(?m)^Ran \d+ tests? in ")
_PYTEST_ERRORS = re.compile(r"(?ms)^=+ ERRORS =+$(.*?)^===")
_PYTEST_FAILURES = re.compile(r"(?m)^=+ FAILURES =+$")
_PYTEST_FRAME = re.compile(r"(?m)^(\S+\.py):\d+: ")
_PYTEST_EXCEPTION = re.compile(r"(?m)^E   +(([A-Za-z_][\w.]*)(?::.*)?)$")
# Tests raise these when the answer lacks what they use, which is too common to try again.
_UNFINISHED_ANSWER = re.compile(r"(Assertion|Import|ModuleNotFound|Attribute|Name|Type|Key|Syntax)Error")
# No answer can cause these in the oracle's own code.
_DEFECT = re.compile(r"(Syntax|Indentation|Tab|Name)Error\b|FileNotFoundError: .*'/oracle/")
_MISSING = re.compile(
    r"No module named '?([\w.]{1,200})"
    r"|Cannot find (?:module|package) '([^'\n]{1,200})'"
    r"|: ([^\s:]{1,200}): (?:(?:command )?not found|cannot open shared object)"
)


@dataclass(frozen=True)
class Symptoms:
    """What an oracle's output shows besides a wrong answer.

    Attributes:
        exception: The last line of a traceback that ended the oracle or its tests' set-up, outside the
            answer's code.
        missing: The modules, programs and libraries that could not be found.
    """

    exception: str | None = None
    missing: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.exception or self.missing)

    @property
    def exception_type(self) -> str | None:
        return self.exception and self.exception.partition(":")[0]

    @property
    def shows_defect(self) -> bool:
        """Whether the exception is a mistake in the oracle's code, whatever the answer was."""
        return bool(self.exception and _DEFECT.match(self.exception))

    def describe(self) -> str:
        """Say in a few words what went wrong."""
        return self.exception or f"{', '.join(sorted(self.missing)[:3])} could not be found"


def symptoms_of(work: Assessment, oracle_files: Tree) -> Symptoms:
    """Read the logs and details of a failed assessment. Any other has no symptoms."""
    if work.outcome != "failed":
        return Symptoms()
    logs = {log.name: log.text for log in work.logs if log.name.startswith("oracle ")}
    details = [each.detail for each in work.criteria if each.status == "missed"] if logs else []
    missing = ("".join(found) for text in (*logs.values(), *details) for found in _MISSING.findall(text))
    exception = _uncaught_exception(logs.get("oracle stderr", ""), oracle_files)
    exception = exception or _set_up_error(logs.get("oracle stdout", ""), oracle_files)
    return Symptoms(exception, frozenset(missing))


def _uncaught_exception(stderr: str, oracle_files: Tree) -> str | None:
    frames = list(_FRAME.finditer(stderr))
    if not frames or _UNITTEST_SUMMARY.search(stderr) or any(_answers_files(frames, oracle_files)):
        return None
    found = _EXCEPTION.search(stderr, frames[-1].end())
    # `assert` is how a script fails an answer on purpose.
    return found[0][:_MAX_QUOTED] if found and found[1] != "AssertionError" else None


def _set_up_error(stdout: str, oracle_files: Tree) -> str | None:
    """Return what broke a pytest fixture or the loading of a test file, if no test failed besides."""
    errors = _PYTEST_ERRORS.search(stdout)
    if not errors or _PYTEST_FAILURES.search(stdout):
        return None
    frames, raised = list(_PYTEST_FRAME.finditer(errors[1])), _PYTEST_EXCEPTION.findall(errors[1])
    if not (frames and raised) or any(_answers_files(frames, oracle_files)):
        return None
    return None if any(_UNFINISHED_ANSWER.match(name) for _, name in raised) else raised[0][0][:_MAX_QUOTED]


def _answers_files(frames: list[re.Match[str]], oracle_files: Tree) -> Iterator[str]:
    """Yield the files in a traceback that the candidate could have written."""
    for name in {frame[1] for frame in frames if not frame[1].startswith("<")}:
        path = posixpath.normpath(posixpath.join("/workspace", name))
        laid_over = OVERLAY_FOLDER + path.removeprefix("/workspace")
        if path.startswith("/output/") or (
            path.startswith("/workspace/") and not entry_below(oracle_files.folder, laid_over.encode())
        ):
            yield path
