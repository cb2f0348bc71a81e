"""How a Python project's tests are run: the environment, the variables and the command."""

import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from packaging.requirements import Requirement

from ambit_replay.authoring.history import installation
from ambit_replay.authoring.history.changes import PYTEST_MODULES, TestFiles
from ambit_replay.authoring.history.event import SourceEvent
from ambit_replay.authoring.history.metadata import PROJECT_FILES, Metadata, read_metadata
from ambit_replay.authoring.history.needs import added_by_the_fix, choose_python, imported_modules, needed
from ambit_replay.authoring.history.pytest_settings import PytestSettings, read_pytest_settings
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.oracles.workspace.patterns import Patterns

_NOT_THE_SUITE = Patterns([".*", "/doc", "/docs", "/example", "/examples", "/bench*", "/scripts", "vendor"])


@dataclass
class Setup:
    environment: dict[str, list[str]] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)
    # Files for the case's input, below `installation.INSTALLED`.
    installed: dict[str, str] = field(default_factory=dict)
    # Later files that the oracle needs besides the tests.
    oracle_files: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def is_python(project: Snapshot, test_files: TestFiles) -> bool:
    tested = any(path.endswith(".py") and path in test_files for path in project.files)
    return tested or any(name in project.files for name in PROJECT_FILES)


def python_setup(
    event: SourceEvent, test_files: TestFiles, selected: Sequence[str], cutoff: datetime
) -> Setup:
    """All that the candidate can see of it comes from the base, but for packages that only the fix names."""
    before, after = event.before.below(event.project), event.after.below(event.project)
    metadata, setup = read_metadata(before), Setup()
    sources = _test_sources(before, after, test_files, selected)
    python, modules = choose_python(metadata, cutoff), imported_modules(sources)
    modules |= read_pytest_settings(before).modules() | read_pytest_settings(after).modules()
    requirements = needed(metadata, python, modules)
    if later := added_by_the_fix(read_metadata(after), requirements, python, modules):
        requirements |= {name: Requirement(name) for name in later}
        setup.notices.append(
            f"Only the fix declares {', '.join(later)}. The environment has that too, which may be a hint."
        )
    projects = {event.project: metadata} | _take_siblings(event, requirements, python)
    setup.environment = _environment(python, requirements)
    if metadata.version_file:
        setup.environment["prepare"] = installation.version_file_command(metadata, event.project)
    _install(event, projects, setup, with_scripts=any("subprocess" in source for source in sources))
    _run_pytest(event, test_files, selected, setup)
    return setup


def _test_sources(
    before: Snapshot, after: Snapshot, test_files: TestFiles, selected: Sequence[str]
) -> list[str]:
    """The later tests that will run, and their helpers."""
    chosen = Patterns("/" + each.partition("::")[0] for each in selected)
    modules = Patterns(PYTEST_MODULES)
    return [
        after.text(path) or before.text(path)
        for path in sorted(before.files.keys() | after.files.keys())
        if path.endswith(".py") and path in test_files
        if not chosen or chosen.match(os.fsencode(path)) or not modules.match(os.fsencode(path))
    ]


def _take_siblings(
    event: SourceEvent, requirements: dict[str, Requirement], python: str
) -> dict[str, Metadata]:
    """Required projects of the same repository come from the base, and bring their own requirements."""
    if not event.project:
        return {}
    folders = {
        posixpath.dirname(path) for path in event.before.files if posixpath.basename(path) in PROJECT_FILES
    }
    others = {folder: read_metadata(event.before.below(folder)) for folder in sorted(folders)}
    taken: dict[str, Metadata] = {}
    while found := [each for each in others if others[each].name in requirements]:
        for folder in found:
            taken[folder] = others.pop(folder)
            requirements |= needed(taken[folder], python, ()) | requirements
        for metadata in taken.values():
            requirements.pop(metadata.name, None)
    return taken


def _environment(python: str, requirements: dict[str, Requirement]) -> dict[str, list[str]]:
    pytest = requirements.setdefault("pytest", Requirement("pytest"))
    if len(requirements) == 1 and all(each.operator in (">", ">=") for each in pytest.specifier):
        return {"packages": [f"python={python}", "pytest"]}
    # One solver chooses them all, so that what pytest needs cannot pin what the project needs.
    return {"packages": [f"python={python}"], "pip": sorted(map(str, requirements.values()))}


def _install(event: SourceEvent, projects: dict[str, Metadata], setup: Setup, *, with_scripts: bool) -> None:
    folders: list[str] = []
    for folder, metadata in projects.items():
        project = event.before.below(folder)
        roots = installation.import_roots(project, metadata)
        folders += [posixpath.normpath(posixpath.join("/workspace", folder, root)) for root in roots]
        setup.installed |= installation.distribution_files(project, metadata)
        if with_scripts:
            setup.installed |= installation.script_files(metadata)
    folders += [f"/input/{installation.INSTALLED}"] if setup.installed else []
    setup.variables["PYTHONPATH"] = ":".join(folders)


def _run_pytest(event: SourceEvent, test_files: TestFiles, selected: Sequence[str], setup: Setup) -> None:
    after = event.after.below(event.project)
    settings, later = read_pytest_settings(event.before.below(event.project)), read_pytest_settings(after)
    if settings.needs_override:
        setup.variables["PYTEST_ADDOPTS"] = shlex.join(settings.override())
    setup.command = ["python", "-m", "pytest"]
    if event.project:
        setup.command = ["env", f"--chdir={event.project}", *setup.command, "--rootdir=/workspace"]
    if later.values and later.values != settings.values:
        setup.oracle_files.append(posixpath.join(event.project, later.file))
        setup.command += ["-c", later.file, *later.override()]
        settings = later
    setup.command += selected or _suite(after, test_files, settings)


def _suite(project: Snapshot, test_files: TestFiles, settings: PytestSettings) -> list[str]:
    """The fewest paths that hold all the tests."""
    modules = Patterns(settings.words("python_files") or PYTEST_MODULES)
    declared = Patterns("/" + posixpath.normpath(path) for path in settings.words("testpaths") if path != ".")
    found = [
        path
        for path in project.files
        if path.endswith(".py") and path in test_files and modules.match(os.fsencode(path))
        if (declared.match(os.fsencode(path)) if declared else not _NOT_THE_SUITE.match(os.fsencode(path)))
    ]
    tops = {_top(path, test_files) for path in found}
    return sorted(re.sub("^(?=[-@])", "./", top) for top in tops if top.isprintable())


def _top(path: str, test_files: TestFiles) -> str:
    while (parent := posixpath.dirname(path)) and parent in test_files:
        path = parent
    return path
