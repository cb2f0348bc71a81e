"""Chooses how a row's tests are run: as its `eval_script` says, or as their ids suggest."""

import dataclasses
import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ambit_replay.authoring.history.projects.settings_files import read_ini, table
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.authoring.importers.peers import quoted
from ambit_replay.authoring.importers.swebench import eval_script
from ambit_replay.authoring.importers.swebench.rows import Instance
from ambit_replay.errors import InputError
from ambit_replay.oracles.guards.inside.names import split_command

_UNITTEST_ID = re.compile(r"(\w+) \(([\w.]+?)\.\w+(?:\.\1)?\)")
_TOX_ARGUMENTS = re.compile(r"\{posargs(:[^{}]*)?\}")
_TOX_VARIABLE = re.compile(r"(?m)^\s*(\w+)\s*=\s*([^{\n]*)$")
_DJANGO_RUNNER, _SYMPY_RUNNER = "tests/runtests.py", "bin/test"


@dataclass(frozen=True)
class Runner:
    """A command whose results `grade.py` can read.

    Attributes:
        command: The words of the command.
        scripts: The programs in `scripts/` that it needs.
        files: The project's files that it names, which an answer must not change.
        observed: The test files whose functions must record their own results.
    """

    command: Sequence[str]
    scripts: Sequence[str] = ()
    files: Sequence[str] = ()
    observed: Sequence[str] = ()


def choose_runner(instance: Instance, patched: Sequence[str], project: Snapshot) -> tuple[Runner, str]:
    """Return the runner of a row's tests, and what is lost by it."""
    stated = eval_script.test_line(instance)
    if runner := _stated_runner(_words(stated), patched, project):
        return runner, ""
    runner = _guessed_runner(instance, patched, project.files)
    if stated:
        return runner, f"{quoted(stated)} writes no JUnit XML, so the tests' own names decide what is run."
    return runner, "The row does not say how to run its tests, so their names decide."


def named_files(instance: Instance, files: Collection[str]) -> list[str]:
    """List the test files that a row's ids name."""
    paths = {test.partition("::")[0] for test in instance.test_ids if "::" in test}
    return sorted(path for path in paths if path.endswith(".py") and path in files)


def _words(line: str) -> list[str]:
    """Split a command, or return nothing if it needs a shell."""
    try:
        return [] if re.search(r"[\n;&|<>$`*]", line) else shlex.split(line)
    except ValueError:
        return []


def _stated_runner(words: list[str], patched: Sequence[str], project: Snapshot) -> Runner | None:
    settings, words = _take_settings(words)
    if words[:1] == ["tox"] or words[1:3] == ["-m", "tox"]:
        more, words = _take_settings(_run_by_tox(words, project))
        settings += more
    python = ["python"]
    if words and re.fullmatch(r"python[\d.]*", words[0]):
        options, words = split_command(words[1:])
        python += options
    match words:
        case ["pytest" | "py.test", *arguments] | ["-m", "pytest", *arguments]:
            runner = Runner([*python, "-m", "pytest", *arguments])
        case ["-m", "unittest", *_]:
            runner = _unittest_runner(python, words)
        case [program, *_] if program.endswith(_DJANGO_RUNNER):
            runner = _unittest_runner(python, words)
        case [program, *arguments] if _is_python_script(posixpath.normpath(program), project):
            named = [path for path in arguments if path.endswith(".py") and path in project.files]
            runner = _function_runner(python, words, named or _test_modules(patched))
        case _:
            return None
    return dataclasses.replace(runner, command=["env", *settings, *runner.command]) if settings else runner


def _take_settings(words: list[str]) -> tuple[list[str], list[str]]:
    """Split a command into the variables at its start and the rest."""
    settings = []
    while words and (found := re.fullmatch(r"(\w+)=(.*)", words[0])):
        settings.append(f"{found[1]}={eval_script.usable_value(found[1], found[2])}")
        words = words[1:]
    return settings, words


def _run_by_tox(words: list[str], project: Snapshot) -> list[str]:
    """Return the command that tox would run, after its variables. The case has its own environment."""
    settings = table(read_ini(project, "tox.ini"), "testenv")
    given = shlex.join(words[words.index("--") + 1 :]) if "--" in words else ""
    lines = str(settings.get("commands", "")).replace("\\\n", " ").splitlines()
    line = next(filter(_TOX_ARGUMENTS.search, lines), "").replace("{envpython}", "python")
    if "changedir" in settings or not given or "{" in _TOX_ARGUMENTS.sub("", line):
        return []
    variables = [f"{name}={value}" for name, value in _TOX_VARIABLE.findall(str(settings.get("setenv", "")))]
    # That one is how the report is asked for.
    kept = [each for each in variables if not each.startswith("PYTEST_ADDOPTS=")]
    return [*kept, *_words(_TOX_ARGUMENTS.sub(lambda _: given, line))]


def _is_python_script(path: str, project: Snapshot) -> bool:
    return path in project.files and (
        path.endswith(".py") or bool(re.match(r"#!.*python", project.text(path)))
    )


def _guessed_runner(instance: Instance, patched: Sequence[str], files: Collection[str]) -> Runner:
    named = named_files(instance, files)
    modules = {found[2] for found in map(_UNITTEST_ID.fullmatch, instance.test_ids) if found}
    if _DJANGO_RUNNER in files and not named:
        # A test that is listed by its docstring does not name its module.
        changed = (re.fullmatch(r"tests/(.+/test\w*)\.py", path) for path in patched)
        modules.update(found[1].replace("/", ".") for found in changed if found)
        words = [_DJANGO_RUNNER, "--settings=test_sqlite", "--parallel=1", *sorted(modules)]
        return _unittest_runner(["python"], words)
    if modules:
        return _unittest_runner(["python"], ["-m", "unittest", *sorted(modules)])
    paths = [re.sub("^(?=[-@])", "./", path) for path in named or _test_modules(patched)]
    if not paths:
        raise InputError(
            "Its tests are not pytest's or unittest's.",
            "Give --test-command, which must write JUnit XML to /verdict.",
        )
    if _SYMPY_RUNNER in files and all(map(str.isidentifier, instance.test_ids)):
        return _function_runner(["python"], [_SYMPY_RUNNER, "-C", "--verbose", *paths], paths)
    return Runner(["python", "-m", "pytest", *paths])


def _test_modules(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if re.search(r"test[^/]*\.py$", path)]


def _unittest_runner(python: Sequence[str], words: Sequence[str]) -> Runner:
    own = [] if words[0] == "-m" else [posixpath.normpath(words[0])]
    return Runner([*python, "/oracle/unittest_junit.py", *words], ["unittest_junit.py"], own)


def _function_runner(python: Sequence[str], words: Sequence[str], tests: Sequence[str]) -> Runner:
    files = [posixpath.normpath(path) for path in (words[0], *tests)]
    return Runner([*python, *words], ["observe_functions.py"], files, tests)
