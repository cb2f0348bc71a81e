"""Keeps the candidate's plug-ins, `conftest.py` files and settings from pytest.

A file that the root had is read from the private copy, and a copy of one of the oracle's from the original.
Any other in the machine counts as empty.
"""

import importlib
import os
import sys

from .places import COPY, is_private

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _wrap(holder: "Any", name: str, wrapper: "Callable[..., Any]") -> None:
    original = getattr(holder, name, None)
    if original:
        setattr(holder, name, lambda *arguments, **options: wrapper(original, *arguments, **options))


def _read(path: str, limit: int = -1) -> bytes:
    with open(path, "rb") as file:
        return file.read(limit)


def _original(path: str) -> "str | None":
    """Return the oracle's file that a file is a copy of. Anyone can guess an empty one."""
    name = os.path.basename(path)
    for folder, _, names in os.walk("/oracle") if os.path.isfile(path) else ():
        text = _read(folder + "/" + name) if name in names else b""
        if text.strip() and _read(path, len(text) + 1) == text:
            return folder + "/" + name
    return None


def _unchanged(path: "Any") -> "Any":
    if is_private(str(path)):
        return path
    return type(path)(_original(str(path)) or COPY + os.path.abspath(str(path)))


def _read_settings(original: "Any", path: "Any", *rest: "Any", **options: "Any") -> "Any":
    path = _unchanged(path)
    return original(path, *rest, **options) if os.path.isfile(str(path)) else None


def _import_conftest(original: "Any", path: "Any", *rest: "Any", **options: "Any") -> "Any":
    if os.path.isfile(str(_unchanged(path))):
        return original(path, *rest, **options)
    empty = type(sys)("conftest")
    empty.__file__ = str(path)
    return empty


def _compile(original: "Any", path: "Any", *rest: "Any") -> "Any":
    return original(_unchanged(path) if str(path).endswith("/conftest.py") else path, *rest)


def _load_code(original: "Any", loader: "Any", name: str) -> "Any":
    """Do as `_compile` does where pytest rewrites nothing, as under `--assert=plain`."""
    if is_private(loader.path) or not loader.path.endswith("/conftest.py"):
        return original(loader, name)
    return compile(_read(_unchanged(loader.path)), loader.path, "exec", dont_inherit=True)


def _read_bytecode(original: "Any", source: "Any", *rest: "Any") -> "Any":
    return original(source, *rest) if is_private(str(source)) else None


def _load_plugins(original: "Any", *arguments: "Any", **options: "Any") -> "Any":
    name = "importlib.metadata" if sys.version_info >= (3, 8) else "importlib_metadata"
    metadata: Any = importlib.import_module(name)
    everything = metadata.distributions
    metadata.distributions = lambda **search: [
        each for each in everything(**search) if is_private(str(each.locate_file("")))
    ]
    try:
        return original(*arguments, **options)
    finally:
        metadata.distributions = everything


def install() -> None:
    config = importlib.import_module("_pytest.config")
    rewrite = importlib.import_module("_pytest.assertion.rewrite")
    _wrap(sys.modules.get("_pytest.config.findpaths"), "load_config_dict_from_file", _read_settings)
    _wrap(config, "import_path", _import_conftest)
    _wrap(config.PytestPluginManager, "load_setuptools_entrypoints", _load_plugins)
    _wrap(rewrite, "_rewrite_test", _compile)
    _wrap(sys.modules["_frozen_importlib_external"].SourceFileLoader, "get_code", _load_code)
    _wrap(rewrite, "_read_pyc", _read_bytecode)
