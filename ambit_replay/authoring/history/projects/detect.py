"""Works out what kind of project a change belongs to, and so how its tests are run."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from ambit_replay.authoring.history.changes import TestFiles
from ambit_replay.authoring.history.event import SourceEvent
from ambit_replay.authoring.history.projects.backend import PROJECT_FILES
from ambit_replay.authoring.history.projects.node import node_setup, node_tests
from ambit_replay.authoring.history.projects.python import python_setup
from ambit_replay.authoring.history.projects.rust import rust_setup
from ambit_replay.authoring.history.projects.setup import Setup, SetupRequest
from ambit_replay.runtime import Runtime


def project_setup(
    event: SourceEvent,
    test_files: TestFiles,
    selected: Sequence[str],
    cutoff: datetime,
    runtime: Runtime,
    *,
    packages: Sequence[str] = (),
    pip: Sequence[str] = (),
) -> Setup:
    """Return the setup of a Python, Rust or Node project. That of any other kind has no command.

    All that a candidate can see of it comes from the base, but for packages that only the fix needs.
    Threads may call this at once.

    Args:
        event: The change.
        test_files: Which of the project's paths belong to its tests.
        selected: Files or test ids to run in place of all the tests.
        cutoff: The date by which the project's dependencies must have been released.
        runtime: Where a Python project's build back end is run.
        packages: conda-forge packages to add. Each replaces any of the same name.
        pip: pip requirements to add, in the same way.
    """
    request = SetupRequest(event, test_files, selected, cutoff, packages, pip)
    match _language(request):
        case "python":
            setup = python_setup(request, runtime)
        case "rust":
            setup = rust_setup(request)
        case "node":
            setup = node_setup(request)
        case _:
            setup = Setup()
    setup.add("packages", packages)
    setup.add("pip", pip)
    setup.cutoff = cutoff
    return setup


def _language(request: SetupRequest) -> str | None:
    """Return the language of most of the tests, since a project's tools may be in another."""
    files = request.after.files
    suffixes = Counter(posixpath.splitext(path)[1] for path in files if path in request.test_files)
    tests = {}
    if suffixes[".py"] or any(name in files for name in PROJECT_FILES):
        tests["python"] = suffixes[".py"]
    if "Cargo.toml" in request.before.files:
        tests["rust"] = suffixes[".rs"]
    if found := node_tests(request):
        tests["node"] = len(found)
    return max(tests, key=tests.__getitem__, default=None)
