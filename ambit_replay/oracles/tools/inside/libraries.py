"""Loads a shared library that the tools' own loader cannot find from where the machine's loader would.

The tools' copies always come first, so this only supplies a library that they lack.
"""

import os
import sys

from .places import is_answers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_machinery: "Any" = sys.modules["_frozen_importlib_external"]
_CACHE = "/etc/ld.so.cache"
_MAX_CACHE_BYTES = 2**24
_NOT_FOUND = ": cannot open shared object file"


def _machines_path(name: str) -> "str | None":
    paths = [each + "/" + name for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    if os.path.isfile(_CACHE):
        with open(_CACHE, "rb") as file:
            listed = os.fsdecode(file.read(_MAX_CACHE_BYTES)).split("\0")
        paths += [each for each in listed if each.startswith("/") and each.endswith("/" + name)]
    return next(filter(os.path.isfile, paths), None)


def _retry(load: "Callable[[], Any]", tried: "set[str]") -> "Any":
    """Call `load`, and load by its path each library that it misses. The loader then knows its name."""
    while True:
        try:
            return load()
        except (ImportError, OSError) as error:
            name, is_missing, _ = str(error).partition(_NOT_FOUND)
            path = _machines_path(name) if is_missing and name not in tried else None
            if path is None:
                raise
        tried.add(name)
        _open(path, os.RTLD_LOCAL, tried)


def _open(name: "Any", mode: int, tried: "set[str]") -> "Any":
    import _ctypes

    dlopen = getattr(_ctypes.dlopen, "__wrapped__", _ctypes.dlopen)
    return _retry(lambda: dlopen(name, mode), tried)


def serve_ctypes() -> None:
    """Do so for `ctypes`, which must not have been imported yet."""
    try:
        import _ctypes
    except ImportError:
        return

    def dlopen(name: "Any", mode: int = os.RTLD_LOCAL) -> "Any":
        try:
            return _open(name, mode, set())
        except OSError as error:
            # A name such as libfoo.so is a link, and the loader knows the library by another.
            is_missing = isinstance(name, str) and str(error).startswith(name + _NOT_FOUND)
            path = _machines_path(name) if is_missing else None
            if path is None:
                raise
        return _open(path, mode, set())

    dlopen.__wrapped__ = _ctypes.dlopen  # type: ignore[attr-defined]
    _ctypes.dlopen = dlopen


def serve_extensions() -> None:
    """Do so for the answer's compiled modules."""
    create = _machinery.ExtensionFileLoader.create_module

    def create_module(loader: "Any", spec: "Any") -> "Any":
        if not is_answers(spec.origin):
            return create(loader, spec)
        return _retry(lambda: create(loader, spec), set())

    _machinery.ExtensionFileLoader.create_module = create_module
