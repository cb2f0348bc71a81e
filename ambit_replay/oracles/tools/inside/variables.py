"""Switches this process's variables, and so its children's, between the oracle's tools and the machine."""

import os
import sys

from .places import HOME, SETTINGS, SITE

# pip runs these two only to describe the system, so an installer finds programs that do nothing.
_STUBS = HOME + "/stubs"
_INSTALLED = HOME + "/installed"


def _switch(source: int, target: int) -> None:
    for name, values in SETTINGS["variables"].items():
        # What the oracle's script has set for itself stays.
        if os.environ.get(name) == values[source]:
            os.environ.pop(name, None)
            os.environ.update({} if values[target] is None else {name: values[target]})


def use_machine() -> bool:
    """Give children the machine's own programs and settings. Return whether they had the tools until now."""
    _switch(0, 1)
    folders = os.environ.get("PATH", "").split(":")
    kept = [each for each in folders if each not in (_STUBS, *SETTINGS["tool_folders"])]
    if kept != folders:
        os.environ["PATH"] = ":".join(kept)
    return kept != folders


def use_tools() -> None:
    _switch(1, 0)
    os.environ["PATH"] = ":".join([_STUBS, *SETTINGS["tool_folders"], os.environ.get("PATH", os.defpath)])


def share_installed() -> None:
    """Give children what the oracle's script installed, which they would have had without a private place."""
    if sys.prefix not in SETTINGS["pythons"] or not os.listdir(sys.prefix + SITE):
        return
    os.makedirs(_INSTALLED, exist_ok=True)
    for name in os.listdir(sys.prefix + "/bin"):
        if not name.startswith("python"):
            try:  # noqa: SIM105 - contextlib is not loaded
                os.symlink(f"{sys.prefix}/bin/{name}", f"{_INSTALLED}/{name}")
            except FileExistsError:
                pass
    os.environ["PATH"] += ":" + _INSTALLED
    os.environ["PYTHONPATH"] = ":".join(filter(None, [os.environ.get("PYTHONPATH"), sys.prefix + SITE]))
