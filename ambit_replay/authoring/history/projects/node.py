"""The setup of a Node project whose tests use Node's built-in runner."""

import json
import re

from ambit_replay.authoring.history.projects.settings_files import table
from ambit_replay.authoring.history.projects.setup import Setup, SetupRequest

_SOURCE = re.compile(r".*\.[cm]?[jt]s")
_IMPORTS_RUNNER = re.compile(r"""["']node:test["']""")
_REPORTERS = (
    *("--test-reporter=junit", "--test-reporter-destination=/verdict/junit.xml"),
    *("--test-reporter=spec", "--test-reporter-destination=stdout"),
)
# Before the fix, a test may wait for ever. The runner would then report none of the others.
_LIMITS = ("--test-timeout=60000", "--test-force-exit")


def node_tests(request: SetupRequest) -> list[str]:
    """Return the test files that use the built-in runner."""
    after = request.after
    return [
        path
        for path in sorted(after.files)
        if _SOURCE.fullmatch(path) and path.isprintable() and path in request.test_files
        if "node_modules/" not in path and _IMPORTS_RUNNER.search(after.text(path))
    ]


def node_setup(request: SetupRequest) -> Setup:
    """Return the setup. No registry is asked for anything unless the project has dependencies."""
    try:
        manifest = json.loads(request.before.text("package.json"))
    except (ValueError, RecursionError):
        manifest = {}
    paths = [f"./{path}" for path in request.selected or node_tests(request)]
    setup = Setup(
        {"tools": ["nodejs=24"]},
        command=request.in_project(["node", "--test", *_LIMITS, *_REPORTERS, *paths]),
    )
    setup.declared = frozenset(table(manifest, "devDependencies"))
    has_lock = not request.before.files.keys().isdisjoint(("package-lock.json", "npm-shrinkwrap.json"))
    setup.node_install = request.in_project(
        ["npm", *(["ci"] if has_lock else ["install", "--no-package-lock"])]
    )
    if table(manifest, "dependencies"):
        setup.environment["prepare"] = [*setup.node_install, "--omit=dev"]
    return setup
