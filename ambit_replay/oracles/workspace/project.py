"""Finds a case's tests, pytest plug-ins and import folders, in its base and the oracle's files."""

import functools
import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path

from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.oracles.workspace.runner_command import text_of
from ambit_replay.store.trees.entries import Tree, entry_below, file_paths, order_key

PLUGIN_OPTION = re.compile(r"""(?<![\w-])-p[\s"',=]*([A-Za-z_][\w.]*)""")
TEST_FOLDER_NAMES = (b"test", b"tests", b"testing")
_COLLECTED = ("test_*.py", "*_test.py", "test*.txt")
_LIBRARIES = ("opt/*/lib/python3*", "usr/lib/python3*", "usr/local/lib/python3*")
_SETTINGS = (b".ini", b".toml", b".cfg")
_PLUGIN_LIST = re.compile(r"(?m)^pytest_plugins\b[^=\n]*=\s*(\[[^\]]*\]|\([^)]*\)|.*)")
_ENTRY_POINTS = re.compile(r"(?s)pytest11.{0,300}")
_SETTING = r"(?m)^[ \t]*{}[ \t]*=[ \t]*(\[[^\]]*\]|.*(?:\n[ \t]+\S.*)*)"
_PROJECT_FILES = (b"pyproject.toml", b"setup.py", b"setup.cfg", b"tox.ini", b"pytest.ini")
_TEST_FUNCTION = re.compile(r"(?m)^[ \t]*(?:async )?def test\w*\((\s*(?:self\s*)?\))?")
_TEST_CODE = re.compile(r"\bassert|\bpytest\b|\bunittest\b|\bclass Test")


@dataclass
class Project:
    """What a case's own files say about its tests. Paths are relative to the workspace.

    Attributes:
        plugins: The modules that pytest is told to load.
        entry_points: The text that declares the project's own pytest plug-ins.
        folders: The folders that Python may import from.
        collected: The patterns of the files that pytest collects.
        options: The options in pytest's settings.
        test_files: The files of the base that hold tests, or help the tests beside them.
        test_folders: The folders that exist for the tests' sake.
    """

    plugins: list[str] = field(default_factory=list)
    entry_points: str = ""
    folders: list[str] = field(default_factory=list)
    collected: list[str] = field(default_factory=lambda: list(_COLLECTED))
    options: str = ""
    test_files: set[bytes] = field(default_factory=set)
    test_folders: set[bytes] = field(default_factory=set)

    def ships_plugin(self, module: str) -> bool:
        """Whether a plug-in is the project's product, and so code under test, and not a part of its tests."""
        package = module.partition(".")[0]
        is_declared = re.search(rf"""=\s*["']?{re.escape(module)}(?![\w.])""", self.entry_points)
        return bool(is_declared) or package.startswith(("pytest_", "_pytest"))


@functools.lru_cache(maxsize=64)
def read_project(base: Tree, overlay: Tree | None) -> Project:
    """Read a case's files once for all of its runs. The result is shared, and must not be changed."""
    project = Project()
    sources = _read_declarations(base, project)
    laid_over = _read_declarations(overlay, project) if overlay else []
    is_named_as_test = Patterns([*project.collected, "test*.py"]).match
    texts = {path: _text_at(base, path) for path in sources if is_named_as_test(path)}
    tests = {path for path, text in texts.items() if holds_tests(path, text)}
    beside_tests = {posixpath.dirname(path) for path in (*tests, *filter(is_named_as_test, laid_over))}
    helpers = (
        path
        for path, text in texts.items()
        if posixpath.dirname(path) in beside_tests and _TEST_CODE.search(text)
    )
    project.test_files = {*tests, *helpers}
    if any(path.startswith(b"tests/") for path in sources):
        # It may hold only the helpers and data of tests that are elsewhere.
        project.test_folders.add(b"tests")
    for path in tests:
        project.test_folders.update(_test_folders_above(path, is_oracles=False))
    for path in laid_over:
        project.test_folders.update(_test_folders_above(path, is_oracles=True))
    return project


def holds_tests(path: bytes, text: str) -> bool:
    """Whether a file that is named like a test is one. A module on A/B tests or a list of results is not."""
    if not path.endswith(b".py"):
        return ">>>" in text
    without_arguments = _TEST_FUNCTION.findall(text)
    return any(without_arguments) or bool(without_arguments and _TEST_CODE.search(text))


def is_package(tree: Tree, folder: str) -> bool:
    """Whether a folder of a tree is a Python package."""
    return entry_below(tree.folder, os.fsencode(posixpath.join(folder, "__init__.py"))) is not None


@functools.lru_cache(maxsize=64)
def installed_modules(root: Tree) -> frozenset[bytes]:
    """Return the names of the top-level Python modules in an environment, the standard library's included."""
    top = root.folder.resolve()
    libraries = [library for pattern in _LIBRARIES for library in top.glob(pattern)]
    inner = ("", "lib-dynload", "site-packages", "dist-packages")
    folders: list[Path] = [library / name for library in libraries for name in inner]
    # A link in a stranger's root could lead to the host's own files.
    real = [folder for folder in folders if folder.resolve() == folder and folder.is_dir()]
    names = {name.partition(b".")[0] for folder in real for name in os.listdir(os.fsencode(folder))}
    return frozenset(names.difference(TEST_FOLDER_NAMES, [b""]))


def _read_declarations(tree: Tree, project: Project) -> list[bytes]:
    """Add what a tree's settings and modules declare, and return the paths of its files."""
    paths = file_paths(tree.folder, (b".git", b"site-packages", b"node_modules"))
    for path in sorted((each for each in paths if each.endswith((b".py", *_SETTINGS))), key=order_key):
        text, folder = _text_at(tree, path), posixpath.dirname(os.fsdecode(path))
        if posixpath.basename(path) in _PROJECT_FILES and not is_package(tree, folder):
            # A script may start the tests from any project's own folder.
            project.folders.append(folder)
            project.entry_points += " ".join(_ENTRY_POINTS.findall(text))
        if path.endswith(_SETTINGS):
            options = " ".join(re.findall(_SETTING.format("addopts"), text))
            project.options += f" {options}"
            project.plugins += PLUGIN_OPTION.findall(options)
            project.folders += [posixpath.join(folder, word) for word in _words(text, "pythonpath")]
            # A project that collects every module has its own code among them.
            project.collected += [
                word for word in _words(text, "python_files") if "test" in word or "_*" in word
            ]
        elif "pytest_plugins" in text and (lists := _PLUGIN_LIST.findall(text)):
            project.plugins += re.findall(r"""["']([\w.]+)["']""", " ".join(lists))
            project.folders += [] if is_package(tree, folder) else [folder]
    return paths


def _test_folders_above(path: bytes, *, is_oracles: bool) -> list[bytes]:
    """Return the folders of tests that hold a file. In numpy/testing/tests, only the last is one."""
    names = path.split(b"/")[:-1]
    depths = [depth for depth, name in enumerate(names) if name in TEST_FOLDER_NAMES]
    return [
        b"/".join(names[: depth + 1])
        for depth in depths
        if depth == 0 or names[depth] == b"tests" or (is_oracles and depth == depths[-1])
    ]


def _text_at(tree: Tree, path: bytes) -> str:
    entry = entry_below(tree.folder, path)
    return text_of(entry) if entry else ""


def _words(text: str, key: str) -> list[str]:
    return re.findall(r"""[^\s"',\[\]]+""", " ".join(re.findall(_SETTING.format(key), text)))
