"""Switches the guards on as Python starts, before any code of the answer or the oracle can run."""

import sys

from . import access, process
from .channel import FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any


def _watch_pytest(module: "ModuleType") -> None:
    from . import pytest_runner

    pytest_runner.install(module)


def _watch_unittest(module: "ModuleType") -> None:
    from . import unittest_runner

    unittest_runner.install(module)


_ON_IMPORT: "dict[str, Callable[[ModuleType], None]]" = {
    "_pytest.config": _watch_pytest,
    "unittest": _watch_unittest,
    "linecache": access.watch_source_lines,
}


class _ImportWatcher:
    """Calls back as soon as a runner has been imported, so that it makes no difference who starts it."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _ON_IMPORT:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec: Any = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec:
            spec.loader = _CallbackLoader(spec.loader, _ON_IMPORT[name])
        return spec


class _CallbackLoader:
    def __init__(self, loader: "Any", callback: "Callable[[ModuleType], None]") -> None:
        self._loader, self._callback = loader, callback

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._callback(module)


def run_next_sitecustomize() -> None:
    """Run the `sitecustomize` that the guards' own has hidden, if there is one."""
    own = sys.modules.pop("sitecustomize")
    sys.path[:] = [folder for folder in sys.path if folder != FOLDER]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


process.restart_if_oracle_program()
sys.meta_path.insert(0, _ImportWatcher())
for _name in sys.modules.keys() & _ON_IMPORT.keys():
    _ON_IMPORT[_name](sys.modules[_name])
access.install()
