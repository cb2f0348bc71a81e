"""The setup of a Python project whose tests pytest can run."""

import os
import posixpath
import re
import shlex
from typing import Any

from ambit_replay.authoring.history.changes import PYTEST_MODULES, TestFiles
from ambit_replay.authoring.history.projects.backend import (
    PROJECT_FILES,
    Distribution,
    ask_backend,
    half_year_of,
    module_names,
)
from ambit_replay.authoring.history.projects.installation import install
from ambit_replay.authoring.history.projects.missing import package_of, was_released
from ambit_replay.authoring.history.projects.pytest_settings import PytestSettings, read_pytest_settings
from ambit_replay.authoring.history.projects.requirements import (
    Requirements,
    choose_python,
    declared_names,
    imported_modules,
    is_established,
)
from ambit_replay.authoring.history.projects.settings_files import lines, read_pyproject, table
from ambit_replay.authoring.history.projects.setup import Setup, SetupRequest, package_name
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.formats.document import iso
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.runtime import Runtime

_NOT_THE_SUITE = Patterns([".*", "/doc", "/docs", "/example", "/examples", "/bench*", "/scripts", "vendor"])


def python_setup(request: SetupRequest, runtime: Runtime) -> Setup:
    """Return the setup, from what the base's build back end says and what the tests import."""
    python, distribution = _ask_with_its_python(request, runtime)
    setup = Setup(
        _environment_of(python, request),
        own_modules=module_names(request.event.before) | module_names(request.event.after),
        declared=declared_names(request.before) | declared_names(request.after),
    )
    if distribution.failure:
        setup.notices.append(
            "The project's build back end failed, so the case has no version, entry points or extension "
            f"modules from it: {distribution.failure}"
        )
    requirements = Requirements(python)
    requirements.add(request.pip)
    requirements.add_to_run(request.before, distribution)
    requirements.add_to_test(request.before, distribution)
    projects = {request.event.project: distribution} | _take_siblings(request, requirements, python, runtime)
    for built in (each for each in projects.values() if each.needs_build):
        # What is built here runs only here, so it is built against the numpy that the tests have.
        names = [each.replace("oldest-supported-", "") for each in built.build_requirements]
        requirements.add([*names, "pip"])
    if not runtime.options.offline:
        _add_imported(request, requirements, setup)
    requirements.add(["pytest"])
    own = {each.name for each in projects.values()}
    setup.add("pip", sorted(str(each) for name, each in requirements.by_name.items() if name not in own))
    install(projects, request.event.before, setup)
    _run_pytest(request, setup)
    return setup


def _environment_of(python: str, request: SetupRequest) -> dict[str, Any]:
    """Return the `[environment]` of a bare Python, which the back end and the tests both start from."""
    environment: dict[str, Any] = {"packages": [f"python={python}"]}
    if not request.packages and is_established(python, request.cutoff):
        # Some library of Python's changes every week, and would give nearly every commit a root of its own.
        environment["packages_as_of"] = iso(half_year_of(request.cutoff)[0])
    return environment


def _ask_with_its_python(request: SetupRequest, runtime: Runtime) -> tuple[str, Distribution]:
    """Choose a Python and ask the back end in it, again if the answer shows that it was the wrong one."""
    event, cutoff = request.event, request.cutoff

    def ask(python: str) -> Distribution:
        return ask_backend(event, event.project, _environment_of(python, request), cutoff, runtime)

    for package in request.packages:
        if chosen := re.match(r"python[ =]+(3\.\d+)", package):
            return chosen[1], ask(chosen[1])
    requires = lines(table(read_pyproject(request.before), "project").get("requires-python"))
    classifiers = re.findall(r"Python :: 3\.\d+", "\n".join(map(request.before.text, PROJECT_FILES)))
    first = choose_python("".join(requires), classifiers, cutoff)
    distribution = ask(first)
    if not distribution.name:
        return first, distribution
    headers = distribution.headers
    python = choose_python(headers.get("Requires-Python", ""), headers.get_all("Classifier", []), cutoff)
    return python, distribution if python == first else ask(python)


def _take_siblings(
    request: SetupRequest, requirements: Requirements, python: str, runtime: Runtime
) -> dict[str, Distribution]:
    """Describe the required projects of the same repository, and add their own requirements."""
    base, folders = request.event.before, {}
    for path in sorted(base.files) if request.event.project else ():
        folder, name = posixpath.split(path)
        if name in PROJECT_FILES and folder != request.event.project:
            declared = lines(table(read_pyproject(base.below(folder)), "project").get("name"))
            folders[package_name("".join(declared) or posixpath.basename(folder))] = folder
    taken = {}
    while found := sorted(folders.keys() & requirements.by_name.keys()):
        for name in found:
            folder = folders.pop(name)
            environment = _environment_of(python, request)
            taken[folder] = ask_backend(request.event, folder, environment, request.cutoff, runtime)
            requirements.add_to_run(base.below(folder), taken[folder])
            del requirements.by_name[name]
    return taken


def _add_imported(request: SetupRequest, requirements: Requirements, setup: Setup) -> None:
    """Add what the project lists anywhere and its tests or its fix import, which spares a failed run."""
    before, after = request.before, request.after
    chosen = Patterns("/" + each.partition("::")[0] for each in request.selected)
    test_modules = Patterns(PYTEST_MODULES)

    def will_run(path: str) -> bool:
        if path not in request.test_files:
            return before.files.get(path) != after.files[path] and not _NOT_THE_SUITE.match(os.fsencode(path))
        if chosen and not chosen.match(os.fsencode(path)):
            return posixpath.basename(path) == "conftest.py"
        return test_modules.match(os.fsencode(path)) or posixpath.basename(path) == "conftest.py"

    sources = (after.text(path) for path in after.files if path.endswith(".py") and will_run(path))
    modules = imported_modules(sources, setup.own_modules) | read_pytest_settings(after).modules()
    names = {package_of(module, setup.declared) for module in modules - setup.own_modules}
    wanted = sorted(setup.declared.intersection(names) - {"pytest", *requirements.by_name})
    added = [name for name in wanted if was_released(name, request.cutoff, as_wheel=True)]
    requirements.add(added)
    if later := sorted(set(added) - declared_names(before)):
        setup.notices.append(
            f"Only the fix declares {', '.join(later)}. The environment has that too, which may be a hint."
        )


def _run_pytest(request: SetupRequest, setup: Setup) -> None:
    project = request.event.project
    settings, later = read_pytest_settings(request.before), read_pytest_settings(request.after)
    if settings.needs_override:
        setup.variables["PYTEST_ADDOPTS"] = shlex.join(settings.override())
    command = request.in_project(["python", "-m", "pytest", *(["--rootdir=/workspace"] if project else [])])
    if later.values and later.values != settings.values:
        setup.oracle_files.append(posixpath.join(project, later.file))
        command += ["-c", later.file, *later.override()]
        settings = later
    paths = request.selected or _suite(request.after, request.test_files, settings)
    setup.command = [*setup.wrapper, *command, *paths]


def _suite(project: Snapshot, test_files: TestFiles, settings: PytestSettings) -> list[str]:
    """Return the fewest paths that hold all the tests."""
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
