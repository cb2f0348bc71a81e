"""Decides which changes would steer Python or the test runner without touching the code under test."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.oracles.workspace.project import (
    PLUGIN_OPTION,
    installed_modules,
    is_package,
    read_project,
)
from ambit_replay.oracles.workspace.runner_command import RunnerCommand, in_workspace
from ambit_replay.sandbox.case_setup import CaseSetup
from ambit_replay.store.trees.entries import Entry, Kind, Tree, entry_below

_PYTEST_FILES = (b"conftest.py", b"pytest.ini", b".pytest.ini", b"pytest.toml", b".pytest.toml")
# These have other uses too, so only the runner's sections are restored.
_SHARED_SETTINGS = (b"pyproject.toml", b"setup.cfg", b"tox.ini")
_START_UP_MODULES = (b"sitecustomize", b"usercustomize")
_SITE_FOLDERS = (b"site-packages", b"dist-packages")
# Other runners than Python's load whatever is in these, and cannot be told to pass a file over.
_LOADED_FOLDERS = {b"tests", b"node_modules"}
_METADATA = re.compile(rb"(?i)(\.dist-info|[./]egg-info)$")
_MODULE = re.compile(rb"([^.]+)\.(py|pyc|(?:.*\.)?so)")
# Python and pytest try to import these, and carry on if they are missing. An environment may also keep pytest
# where it is not looked for.
_WANTED_MODULES = frozenset(
    b"argcomplete colorama java msvcrt nt org py pygments readline winreg "
    b"_overlapped _scproxy _winapi _winreg _wmi pytest _pytest pluggy iniconfig".split()
)


class RunnerFiles:
    """Knows what one oracle's runner reads in the workspace, and so which changes it must not see.

    Attributes:
        runs_tests: Whether tests are collected from the workspace.
    """

    def __init__(
        self,
        command: RunnerCommand,
        stage: CaseSetup,
        overlay: Tree | None,
        *,
        runs_tests: bool,
        has_links: bool,
    ) -> None:
        self._command, self._stage, self._base = command, stage, stage.base
        self._project = project = read_project(stage.base, overlay)
        self._installed = installed_modules(stage.root)
        is_python = command.starts_pytest or command.starts_unittest
        # A script that cannot be read, such as a Makefile, may start it.
        self._may_run_pytest = command.starts_pytest or runs_tests or b"pytest" in self._installed
        self._starts_runner = runs_tests or is_python
        self.runs_tests = self._starts_runner and bool(command.test_paths)
        # A Python script of the oracle's own loads only the tests that it names.
        self._collects = self.runs_tests and command.imports_from_workspace
        self._is_other_runner = self._collects and not is_python
        # A link could bring any folder in among the tests.
        paths = [""] if has_links and command.test_paths else command.test_paths
        self._test_paths = [os.fsencode(path) for path in paths]
        self._collected = Patterns([*project.collected, *(["test*.py"] if command.starts_unittest else [])])
        search_path = [*command.working_folders, "src", *command.search_path, *project.folders]
        self._folders = {os.fsencode(path) for path in map(in_workspace, search_path) if path is not None}
        self._named = set(map(os.fsencode, self._named_files())) if self._starts_runner else set()
        options = f"{command.text} {command.options} {project.options}"
        self._tools = ["pytest", *(["coverage"] if re.search(r"--cov\b|\bcoverage\b", options) else [])]

    def is_restored(self, path: bytes) -> bool:
        """Whether the oracle must see this path as the case has it, whatever the change is."""
        folder, _, name = path.rpartition(b"/")
        if self._runs_at_start_up(folder, name):
            return True
        if self._may_run_pytest and name in _PYTEST_FILES and self._is_read_by_pytest(folder):
            return True
        if not self._starts_runner:
            return False
        names, in_base = set(path.split(b"/")), entry_below(self._base.folder, path) is not None
        if path in self._named or self._is_other_tools_file(name):
            return True
        if not names.isdisjoint(_SITE_FOLDERS):
            # The runner itself may be installed there, unless the answer made that environment.
            site = re.split(rb"(?<=-packages)/", path)[0]
            return entry_below(self._base.folder, site) is not None
        if not self.runs_tests:
            return False
        is_among_tests = self._is_among_tests(path)
        if self._is_other_runner and (is_among_tests or _is_within(path, b"test") or names & _LOADED_FOLDERS):
            return True
        if is_among_tests:
            # pytest puts these folders on the search path, where a new module could hide the real one.
            is_module = _MODULE.fullmatch(name) and not self.is_named_as_test(path)
            return in_base or bool(is_module) or name in _SHARED_SETTINGS
        return path in self._project.test_files

    def takes_over(self, entry: Entry) -> bool:
        """Whether Python or pytest would load a new file or link of their own accord."""
        folder, _, name = entry.path.rpartition(b"/")
        if self._starts_runner and posixpath.basename(folder) == b"__pycache__":
            # Python would run it in place of its source file.
            return True
        if entry.kind is not Kind.LINK or not self._command.imports_from_workspace:
            return False
        # A link can bring files in under names that were never checked.
        return (
            any(_is_within(each, entry.path) for each in self._folders)
            or self._is_foreign(folder, name)
            or (self._may_run_pytest and bool(_METADATA.search(b"/" + name)))
            or (self.runs_tests and self._is_among_tests(entry.path))
        )

    def shadows_module(self, path: bytes) -> bool:
        """Whether Python would import a new file in place of a module from the environment."""
        if not (self._command.imports_from_workspace or self.runs_tests):
            return False
        folder, _, name = path.rpartition(b"/")
        if not (found := _MODULE.fullmatch(name)):
            return False
        module = found[1]
        if module == b"__init__":
            is_above = any(_is_within(os.fsencode(each), folder) for each in self._command.working_folders)
            if is_above and self._may_run_pytest and not entry_below(self._base.folder, path):
                # pytest would import the whole project as a package, before its tests.
                return True
            folder, _, module = folder.rpartition(b"/")
        return self._is_foreign(folder, module)

    def tools_in(self, path: bytes) -> Sequence[str]:
        """Return the tools whose sections must be restored in a file that is otherwise the answer's."""
        folder, _, name = path.rpartition(b"/")
        if not self._may_run_pytest:
            return ()
        if name == b"entry_points.txt" and _METADATA.search(b"/" + folder):
            return ("pytest11",) if posixpath.dirname(folder) in self._folders else ()
        return self._tools if name in _SHARED_SETTINGS and self._is_read_by_pytest(folder) else ()

    def may_be_collected(self, entry: Entry) -> bool:
        """Whether the runner might take a file of the answer's for a test, or follow a link to one."""
        if not self._collects or not any(_is_within(entry.path, each) for each in self._test_paths):
            return False
        is_file = entry.kind not in (Kind.FOLDER, Kind.DELETED)
        return entry.kind is Kind.LINK or (is_file and self.is_named_as_test(entry.path))

    def is_named_as_test(self, path: bytes) -> bool:
        """Whether a file's name is one that the runner collects."""
        return self._collected.match(path)

    def _named_files(self) -> Iterator[str]:
        """Yield the scripts, settings and plug-ins that the runner is told to load."""
        command, project = self._command, self._project
        yield from (*command.scripts, *command.settings_files)
        from_variable = self._stage.variables.get("PYTEST_PLUGINS", "").split(",")
        plugins = (*PLUGIN_OPTION.findall(command.options), *from_variable, *project.plugins)
        for module in {name.strip() for name in plugins if name.strip()}:
            for folder in () if project.ships_plugin(module) else map(os.fsdecode, self._folders):
                stem = posixpath.join(folder, module.replace(".", "/"))
                yield from (f"{stem}.py", f"{stem}/__init__.py")

    def _runs_at_start_up(self, folder: bytes, name: bytes) -> bool:
        is_site = posixpath.basename(folder) in _SITE_FOLDERS and (
            entry_below(self._base.folder, folder) is not None
            or "PYTHONUSERBASE" in self._stage.variables
            or self._command.mentions(r"PYTHONUSERBASE|\bHOME=")
        )
        if name.endswith(b".pth"):
            return is_site or self._command.mentions("addsitedir")
        module = found[1] if (found := _MODULE.fullmatch(name)) else name
        if module not in _START_UP_MODULES:
            return False
        # An editable install can put any folder that is no package on the search path.
        return is_site or folder in self._folders or not is_package(self._base, os.fsdecode(folder))

    def _is_other_tools_file(self, name: bytes) -> bool:
        return (
            (name == b".coveragerc" and "coverage" in self._tools)
            or (name == b".env" and b"pytest_dotenv" in self._installed)
            or (name == b"tox.ini" and self._command.mentions(r"\btox\b(?!\.)"))
            or (name == b"noxfile.py" and self._command.mentions(r"\bnox\b"))
        )

    def _is_read_by_pytest(self, folder: bytes) -> bool:
        """Say whether pytest looks in this folder for its settings and plug-ins.

        pytest reads the folders above the paths that it is given, and those below them.
        """
        return any(_is_within(each, folder) or _is_within(folder, each) for each in self._test_paths)

    def _is_among_tests(self, path: bytes) -> bool:
        return any(_is_within(path, folder) for folder in self._project.test_folders)

    def _is_foreign(self, folder: bytes, module: bytes) -> bool:
        """Whether Python looks in this folder for a module that the case takes from its environment."""
        if folder not in self._folders or not (module in self._installed or module in _WANTED_MODULES):
            return False
        stem = posixpath.join(folder, module)
        return not any(entry_below(self._base.folder, stem + end) for end in (b".py", b"/__init__.py"))


def _is_within(path: bytes, folder: bytes) -> bool:
    return not folder or path == folder or path.startswith(folder + b"/")
