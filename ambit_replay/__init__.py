"""Evaluation results that a stranger can check. The names here are the public API; all else may move."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ambit_replay.api.replaying import export, replay
    from ambit_replay.api.running import judge, run
    from ambit_replay.api.sealing import grant, seal
    from ambit_replay.api.verifying import verify
    from ambit_replay.authoring.scaffold import new_case
    from ambit_replay.errors import AmbitReplayError, InputError, MachineError, VerificationError
    from ambit_replay.formats.states import State
    from ambit_replay.options import Options

# Each name is imported on first use, so that the command line starts quickly.
_MODULES = {
    "api.replaying": ("export", "replay"),
    "api.running": ("judge", "run"),
    "api.sealing": ("grant", "seal"),
    "api.verifying": ("verify",),
    "authoring.scaffold": ("new_case",),
    "errors": ("AmbitReplayError", "InputError", "MachineError", "VerificationError"),
    "formats.states": ("State",),
    "options": ("Options",),
}

__all__ = [
    "AmbitReplayError",
    "InputError",
    "MachineError",
    "Options",
    "State",
    "VerificationError",
    "export",
    "grant",
    "judge",
    "new_case",
    "replay",
    "run",
    "seal",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
