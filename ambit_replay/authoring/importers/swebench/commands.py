"""How an instance's tests are run: as its `eval_script` says, or as their names suggest."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from ambit_replay.authoring.importers.peers import quoted
from ambit_replay.authoring.importers.swebench.rows import Instance
from ambit_replay.errors import InputError
from ambit_replay.sandbox.base import FIXED_VARIABLES

_TEST_LINES = re.compile(r">>>>> Start Test Output.*?\n(.*?)\n[^\n]*>>>>> End Test Output", re.S)
_HERE_DOCUMENT = re.compile(r"<<-?\s*'?(\w+)'?\n.*?\n\1$", re.S | re.M)
_EXPORT = re.compile(r"""export ([A-Za-z_]\w*)=(["']?)([^$`"']*)\2""", re.ASCII)
# What the case does in its own way: choosing the environment, and laying the tests over the answer.
_DONE_OTHERWISE = re.compile(r"#|set |cd /testbed|source \S*/activate|conda activate |git |$")
_UNITTEST_ID = re.compile(r"(\w+) \(([\w.]+?)\.\w+(?:\.\1)?\)")
_DJANGO_RUNNER = "tests/runtests.py"
_UNITTEST = ("python", "/oracle/unittest_junit.py")


def choose_command(
    instance: Instance, patched: Sequence[str], files: Collection[str]
) -> tuple[list[str], str]:
    """A command that leaves JUnit XML for `grade.py`, and what is lost by it."""
    found = _TEST_LINES.search(instance.eval_script.replace("\r\n", "\n"))
    stated = found[1].strip() if found else ""
    if command := _stated_command(stated):
        return command, ""
    command = _guessed_command(instance, patched, files)
    if stated:
        return command, f"{quoted(stated)} writes no JUnit XML, so the tests' own names decide what is run."
    return command, "The row does not say how to run its tests, so their names decide."


def _stated_command(line: str) -> list[str] | None:
    if re.search(r"[\n;&|<>$`*]", line):
        return None
    try:
        words = shlex.split(line)
    except ValueError:
        return None
    settings = [word for word in words[:1] if re.match(r"\w+=", word)]
    words = words[len(settings) :]
    words = words[1:] if words and re.fullmatch(r"python[\d.]*", words[0]) else words
    start = ["env", *settings] if settings else []
    match words:
        case ["pytest" | "py.test", *arguments] | ["-m", "pytest", *arguments]:
            return [*start, "python", "-m", "pytest", *arguments]
        case ["-m", "unittest", *_]:
            return [*start, *_UNITTEST, *words]
        case [program, *_] if program.endswith(_DJANGO_RUNNER):
            return [*start, *_UNITTEST, *words]
    return None


def _guessed_command(instance: Instance, patched: Sequence[str], files: Collection[str]) -> list[str]:
    ids = (*instance.fail_to_pass, *instance.pass_to_pass)
    if modules := sorted({found[2] for found in map(_UNITTEST_ID.fullmatch, ids) if found}):
        if _DJANGO_RUNNER not in files:
            return [*_UNITTEST, "-m", "unittest", *modules]
        # A test that is listed by its docstring does not name its module.
        changed = (re.fullmatch(r"tests/(.*/test\w*)\.py", path) for path in patched)
        modules = sorted({*modules, *(found[1].replace("/", ".") for found in changed if found)})
        return [*_UNITTEST, _DJANGO_RUNNER, "--settings=test_sqlite", "--parallel=1", *modules]
    paths = named_files(instance, files) or [path for path in patched if re.search(r"test[^/]*\.py$", path)]
    if not paths:
        raise InputError(
            "Its tests are not pytest's or unittest's.",
            "Give --test-command, which must write JUnit XML to /verdict.",
        )
    return ["python", "-m", "pytest", *(re.sub("^(?=[-@])", "./", path) for path in paths)]


def named_files(instance: Instance, files: Collection[str]) -> list[str]:
    """List the test files that an instance names."""
    paths = {
        test.partition("::")[0] for test in (*instance.fail_to_pass, *instance.pass_to_pass) if "::" in test
    }
    return sorted(path for path in paths if path.endswith(".py") and path in files)


def exported_variables(instance: Instance) -> dict[str, str]:
    """Return the variables that an instance's `eval_script` exports."""
    found = filter(None, map(_EXPORT.fullmatch, _setup_lines(instance)))
    return {each[1]: each[3] for each in found if each[1] not in FIXED_VARIABLES}


def lost_setup(instance: Instance) -> Iterator[str]:
    """Describe each step of `eval_script` that does not carry over."""
    for line in _setup_lines(instance):
        found = _EXPORT.fullmatch(line)
        if not (_DONE_OTHERWISE.match(line) or (found and found[1] not in FIXED_VARIABLES)):
            yield f"{quoted(line)} in `eval_script` is not run."


def _setup_lines(instance: Instance) -> list[str]:
    script = _HERE_DOCUMENT.sub("", instance.eval_script.replace("\r\n", "\n"))
    before = re.split(r"^.*>>>>> Start Test Output", script, maxsplit=1, flags=re.M)[0]
    return [line.strip() for line in before.splitlines()]
