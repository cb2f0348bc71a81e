"""Lets the tests import the answer's modules, and keeps those from standing in for any other.

The machine's folders of packages are not on `sys.path`, so that no installer counts what they hold.
"""

import os
import sys
import zipimport

from .packages import MachinePackages, archive_spec
from .places import COPY, SETTINGS, is_answers, is_tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

_machinery: "Any" = sys.modules["_frozen_importlib_external"]
_PathFinder = _machinery.PathFinder
_RUNNERS = ("pytest", "_pytest", "pluggy", "pip", "sitecustomize", "usercustomize")


def _callers() -> "Iterator[FrameType]":
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _asker() -> "str | None":
    """Return the file that wants an import, or None if a tool is only looking for an optional module."""
    import opcode

    for frame in _callers():
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if not (code.co_filename.startswith("<frozen ") or is_tool(code.co_filename)):
            return code.co_filename
        if module != "__main__":
            is_library = "-packages/" in code.co_filename and module.partition(".")[0] not in _RUNNERS
            is_statement = code.co_code[frame.f_lasti] == opcode.opmap["IMPORT_NAME"]
            if code.co_name == "<module>" or (is_statement and not is_library):
                return None
    # A runner was given the name, as with `python -m NAME`.
    return "<command>"


def _importer() -> str:
    """Return the top-level name of the library that is being imported, unless it is a runner."""
    loading = (frame.f_globals for frame in _callers() if frame.f_code.co_name == "<module>")
    name = str(next(loading, {}).get("__name__")).partition(".")[0]
    return "<runner>" if name in _RUNNERS else name


def _own_spec(name: str) -> "Any":
    return _PathFinder.find_spec(name, [each for each in sys.path if is_tool(each)])


def _may_be_answers(name: str) -> bool:
    return name in SETTINGS["project_modules"] or not (name in _RUNNERS or _own_spec(name) or not _asker())


class _AnswerFolder(_machinery.FileFinder):  # type: ignore[misc]
    """A folder on `sys.path` that the candidate could write, such as the working folder."""

    def find_spec(self, name: str, target: "Any" = None) -> "Any":
        spec = super().find_spec(name, target)
        return spec if spec and ("." in name or _may_be_answers(name)) else None


class _AnswerArchive(zipimport.zipimporter):
    """The same for an archive on `sys.path`, which may have been put in the place of a folder."""

    def find_spec(self, name: str, target: "Any" = None) -> "Any":
        spec = archive_spec(self, name)
        return spec if spec and ("." in name or _may_be_answers(name)) else None


def _answer_folder(path: str) -> "_AnswerFolder | _AnswerArchive":
    if not is_answers(path) or path.endswith((".zip", ".egg", ".whl")):
        raise ImportError(path)
    if not os.path.isdir(path):
        # Python also offers the script or the zipapp that it is to run.
        if path not in sys.path:
            raise ImportError(path)
        try:
            return _AnswerArchive(path)
        except zipimport.ZipImportError:
            pass
    return _AnswerFolder(path, *_machinery._get_supported_file_loaders())


class _Replaced:
    """Finds the machine's version of a package of the root's, where that version is the answer."""

    def __init__(self, packages: MachinePackages) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        is_unprotected = name in SETTINGS["unprotected_modules"]
        if not (is_unprotected or (name not in _RUNNERS and name in self._packages.replaced_modules())):
            return None
        own, asker = _own_spec(name), _asker()
        if not (own and str(own.origin).startswith(COPY + "/")):
            return None
        if is_unprotected or (asker and self._packages.is_named(self._packages.replaced_modules()[name])):
            spec = self._packages.find(name)
            if spec is None:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            return spec
        # The answer's own code gets the version that it was installed with.
        return self._packages.find(name) if asker and asker[0] == "/" and is_answers(asker) else None

    def find_distributions(self, context: "Any" = None) -> "Iterator[Any]":
        # Older Pythons call `next` on the result, so it cannot be a list.
        name = getattr(context, "name", None)
        if name and self._packages.is_named(name):
            yield from self._packages.distributions(name)


class _Added:
    """Finds what the candidate installed, after all else has been searched."""

    def __init__(self, packages: MachinePackages) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        parent = name.rpartition(".")[0]
        # Only a namespace package can gain a part from another folder.
        if name in _RUNNERS or (parent and getattr(sys.modules.get(parent), "__file__", None)):
            return None
        spec = self._packages.find(name)
        is_wanted = spec and (_asker() or self._packages.is_missing_requirement(name, _importer()))
        return spec if is_wanted else None

    def find_distributions(self, context: "Any" = None) -> "Iterator[Any]":
        if getattr(context, "path", sys.path) is sys.path:
            yield from self._packages.added(getattr(context, "name", None))


def guard_folders() -> None:
    """Check each module that would come from a folder of the candidate's."""
    sys.path_hooks.insert(0, _answer_folder)


def add_packages(packages: MachinePackages) -> None:
    sys.meta_path.insert(sys.meta_path.index(_PathFinder), _Replaced(packages))
    sys.meta_path.append(_Added(packages))
