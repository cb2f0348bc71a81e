"""The files by which a candidate could take over Python or pytest without touching the code under test."""

import functools
import glob
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path

from ambit_replay.store.trees.entries import Kind, Tree, entry_below, walk

PYTHON_HOOKS = (
    "conftest.py",
    "sitecustomize*",
    "usercustomize*",
    "*.pth",
    "__pycache__",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
)
# These have other uses too, so they are restored only where the oracle runs tests.
RUNNER_FILES = (
    *("pyproject.toml", "setup.cfg", "tox.ini", ".coveragerc", ".env"),
    # Python finds the entry points of plug-ins in these, whatever the case of their letters.
    *("*.[dD][iI][sS][tT]-[iI][nN][fF][oO]", "*.[eE][gG][gG]-[iI][nN][fF][oO]", "*.[eE][gG][gG]"),
    *("*.pyc", "site-packages", "node_modules"),
    # pytest runs whatever it collects.
    *("test_*.py", "*_test.py", "test*.txt", "tests", "/test"),
)
_TEST_FOLDERS = (b"test", b"tests", b"testing")
_LIBRARIES = ("opt/*/lib/python3*", "usr/lib/python3*", "usr/local/lib/python3*")
# Python and pytest try to import these, and carry on if they are missing.
_OPTIONAL_MODULES = (
    *("argcomplete", "colorama", "java", "msvcrt", "nt", "org", "py", "pygments", "readline", "winreg"),
    *("_overlapped", "_scproxy", "_winapi", "_winreg", "_wmi"),
)
_SETTINGS = re.compile(rb"\.(ini|toml|cfg)$")
_MAX_SOURCE_BYTES = 2**20
_PLUGIN_OPTION = re.compile(r"""(?<![\w-])-p[\s"',=]*([A-Za-z_][\w.]*)""")
_PLUGIN_LIST = re.compile(r"(?m)^pytest_plugins\b[^=\n]*=\s*(\[[^\]]*\]|\([^)]*\)|.*)")
_SETTING = r"(?m)^[ \t]*{}[ \t]*=[ \t]*(\[[^\]]*\]|.*(?:\n[ \t]+\S.*)*)"
_INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|perl|ruby")
_WRAPPER = re.compile(r"(?s)env|exec|-.*|\w+=.*")
_CHANGE_OF_FOLDER = re.compile(r"""(?:(?<![\w-])cd|--chdir)[\s=]+(?:"([^"]+)"|'([^']+)'|([^\s;&|)]+))""")
_PROJECT_FILES = (b"pyproject.toml", b"setup.py", b"setup.cfg", b"tox.ini", b"pytest.ini")


class RunnerFiles:
    """What one command's test runner reads in the workspace. `patterns` has all that can be named."""

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        root: Tree,
        base: Tree,
        overlay: Tree | None,
    ) -> None:
        self._root, self._base = root, base
        declared = [_declarations(tree) for tree in (base, overlay) if tree]
        options = " ".join([*command, variables.get("PYTEST_ADDOPTS", "")])
        plugins = [*_PLUGIN_OPTION.findall(options), *variables.get("PYTEST_PLUGINS", "").split(",")]
        working = _working_folders(command)
        self._working = [os.fsencode(folder) for folder in working]
        search_path = [*working, "src", *variables.get("PYTHONPATH", "").split(":")]
        collected = []
        for own_plugins, own_path, own_collected in declared:
            plugins += own_plugins
            search_path += own_path
            collected += own_collected
        self._folders = {os.fsencode(path) for path in map(_in_workspace, search_path) if path is not None}
        self.patterns = [*RUNNER_FILES, *collected, *_named_files(command, options, working, base)]
        for module in filter(None, (name.strip().replace(".", "/") for name in plugins)):
            for folder in map(os.fsdecode, self._folders):
                stem = "/" + glob.escape(posixpath.join(folder, module))
                self.patterns += [f"{stem}.py", f"{stem}/__init__.py"]

    def is_on_search_path(self, path: bytes) -> bool:
        """Whether Python looks for modules in this folder, or in one below it."""
        return any((folder + b"/").startswith(path + b"/") for folder in self._folders)

    def shadows_module(self, path: bytes) -> bool:
        """Whether a path is a new module that Python would import in place of one from outside."""
        folder, _, name = path.rpartition(b"/")
        if name == b"__init__.py" and any(
            (each + b"/").startswith(path[: -len(name)]) for each in self._working
        ):
            # This would make the whole project a package, which pytest imports before its tests.
            return not entry_below(self._base.folder, path)
        module, _, suffix = name.partition(b".")
        if suffix != b"py" and not suffix.endswith(b"so"):
            return False
        if module == b"__init__":
            folder, _, module = folder.rpartition(b"/")
        return self.is_foreign(folder, module)

    def is_foreign(self, folder: bytes, module: bytes) -> bool:
        if folder not in self._folders or module not in _outside_modules(self._root):
            return False
        stem = posixpath.join(folder, module)
        return not any(entry_below(self._base.folder, stem + end) for end in (b".py", b"/__init__.py"))


def oracle_test_folders(overlay: Mapping[bytes, bool]) -> list[str]:
    """The folders of tests that the oracle lays over the workspace. Their helpers are its own too."""
    return [
        "/" + glob.escape(os.fsdecode(path))
        for path, is_folder in overlay.items()
        if is_folder and path.rpartition(b"/")[2] in _TEST_FOLDERS
    ]


def _working_folders(command: Sequence[str]) -> list[str]:
    """The workspace, and the folders in it that the command changes to. `python -m` imports from them."""
    named = [word.removeprefix("--chdir=") for word in command if word.startswith("--chdir=")]
    named += ["".join(found) for found in _CHANGE_OF_FOLDER.findall(" ".join(command))]
    return list(dict.fromkeys(["", *filter(None, map(_in_workspace, named))]))


def _programs(command: Sequence[str]) -> list[str]:
    """The program that a command comes down to, and its script. Of a line of shell, that is its last."""
    programs: list[str] = []
    while command := list(dropwhile(_WRAPPER.fullmatch, command)):
        program, *arguments = command
        programs.append(program)
        if not (arguments and _INTERPRETER.fullmatch(posixpath.basename(program))):
            break
        script, *command = arguments
        if program.endswith("sh") and re.fullmatch(r"-\w*c", script) and command:
            last = re.split(r"&&|[;\n]", command[0].strip().rstrip(";"))[-1]
            command = [word.strip("\"'") for word in last.split()]
        elif not (script.startswith("/oracle/") and command and command[0] in ("env", "bash", "sh")):
            return [*programs, script]
    return programs


def _named_files(command: Sequence[str], options: str, working: Sequence[str], base: Tree) -> Iterator[str]:
    """The script that the command runs, and the files of settings and arguments that it gives pytest."""
    named = [*_programs(command), *re.findall(r"(?:\s-c\s*|\s--config-file[= ]|\s@)(\S+)", options)]
    places = (posixpath.join(folder, name) for folder in working for name in named)
    for path in filter(None, map(_in_workspace, places)):
        entry = entry_below(base.folder, os.fsencode(path))
        if entry and entry.kind is not Kind.FOLDER:
            yield "/" + glob.escape(path)


def _in_workspace(path: str) -> str | None:
    absolute = posixpath.normpath(posixpath.join("/workspace", path)) + "/"
    return absolute.removeprefix("/workspace/").rstrip("/") if absolute.startswith("/workspace/") else None


@functools.lru_cache(maxsize=64)
def _declarations(tree: Tree) -> tuple[list[str], list[str], list[str]]:
    """The plug-ins that a tree loads, the folders that it imports from, and the files that it collects."""
    plugins, folders, collected = [], [], []
    for entry in walk(
        tree.folder, skip=lambda path: path.endswith((b".git", b"site-packages", b"node_modules"))
    ):
        is_settings = _SETTINGS.search(entry.path)
        if entry.size > _MAX_SOURCE_BYTES or not (is_settings or entry.path.endswith(b".py")):
            continue
        content, folder = b"".join(entry.chunks), posixpath.dirname(os.fsdecode(entry.path))
        if posixpath.basename(entry.path) in _PROJECT_FILES and not _is_package(tree, folder):
            # A script may start the tests from any project's own folder.
            folders.append(folder)
        if is_settings:
            text = content.decode(errors="replace")
            plugins += _PLUGIN_OPTION.findall(" ".join(re.findall(_SETTING.format("addopts"), text)))
            folders += [posixpath.join(folder, word) for word in _words(text, "pythonpath")]
            # A project that collects every module has its own code among them.
            collected += [word for word in _words(text, "python_files") if "test" in word or "_*" in word]
        elif b"pytest_plugins" in content and (
            lists := _PLUGIN_LIST.findall(content.decode(errors="replace"))
        ):
            plugins += re.findall(r"""["']([\w.]+)["']""", " ".join(lists))
            folders += [] if _is_package(tree, folder) else [folder]
    return plugins, folders, collected


def _is_package(tree: Tree, folder: str) -> bool:
    return entry_below(tree.folder, os.fsencode(posixpath.join(folder, "__init__.py"))) is not None


def _words(text: str, key: str) -> list[str]:
    return re.findall(r"""[^\s"',\[\]]+""", " ".join(re.findall(_SETTING.format(key), text)))


@functools.lru_cache(maxsize=64)
def _outside_modules(root: Tree) -> frozenset[bytes]:
    top = root.folder.resolve()
    libraries = [library for pattern in _LIBRARIES for library in top.glob(pattern)]
    inner = ("", "lib-dynload", "site-packages", "dist-packages")
    folders: list[Path] = [library / name for library in libraries for name in inner]
    # A link in a stranger's root could lead to the host's own files.
    real = [folder for folder in folders if folder.resolve() == folder and folder.is_dir()]
    names = {name.partition(b".")[0] for folder in real for name in os.listdir(os.fsencode(folder))}
    # An environment may keep pytest where it is not looked for here.
    names.update(name.encode() for name in (*_OPTIONAL_MODULES, "pytest", "_pytest", "pluggy", "iniconfig"))
    return frozenset(names.difference(_TEST_FOLDERS, [b""]))
