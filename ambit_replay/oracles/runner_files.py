"""The files by which a candidate could take over Python or pytest without touching the code under test."""

import functools
import glob
import os
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path

from ambit_replay.store.trees import Tree, entry_below

PYTHON_HOOKS = (
    "conftest.py",
    "conftest.*.so",
    "sitecustomize*",
    "usercustomize*",
    "*.pth",
    "__pycache__",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
)
# These have other uses too, so they are restored only where the oracle runs pytest.
PYTEST_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", "*.dist-info", "*.egg-info", "*.egg", "*.pyc")
_TEST_FOLDERS = (b"test", b"tests", b"testing")
_LIBRARIES = ("opt/env/lib/python3*", "usr/lib/python3*", "usr/local/lib/python3*")


def oracle_test_folders(overlay: Mapping[bytes, bool]) -> list[str]:
    """The folders of tests that the oracle lays over the workspace. Their helpers are its own too."""
    return [
        "/" + glob.escape(os.fsdecode(path))
        for path, is_folder in overlay.items()
        if is_folder and path.rpartition(b"/")[2] in _TEST_FOLDERS
    ]


def shadows_installed_module(path: bytes, root: Tree, base: Tree, variables: Mapping[str, str]) -> bool:
    """Whether a path is, or is in, a new module that Python would import in place of an installed one."""
    for folder in _import_folders(variables):
        if path.startswith(folder):
            name = path[len(folder) :].partition(b"/")[0]
            module, _, suffix = name.partition(b".")
            importable = suffix in (b"", b"py") or suffix.endswith(b"so")
            if (
                importable
                and module in _installed_modules(root)
                and not entry_below(base.folder, folder + name)
            ):
                return True
    return False


def _import_folders(variables: Mapping[str, str]) -> Iterator[bytes]:
    yield b""
    for folder in variables.get("PYTHONPATH", "").split(":"):
        absolute = posixpath.normpath(posixpath.join("/workspace", folder))
        if absolute.startswith("/workspace/"):
            yield os.fsencode(absolute.removeprefix("/workspace/")) + b"/"


@functools.lru_cache(maxsize=64)
def _installed_modules(root: Tree) -> frozenset[bytes]:
    top = root.folder.resolve()
    libraries = [library for pattern in _LIBRARIES for library in top.glob(pattern)]
    inner = ("", "lib-dynload", "site-packages", "dist-packages")
    folders: list[Path] = [library / name for library in libraries for name in inner]
    # A link in a stranger's root could lead to the host's own files.
    real = [folder for folder in folders if folder.resolve() == folder and folder.is_dir()]
    names = {name.partition(b".")[0] for folder in real for name in os.listdir(os.fsencode(folder))}
    return frozenset(names.difference(_TEST_FOLDERS, [b""]))
