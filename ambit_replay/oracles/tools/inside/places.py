"""The judge's settings, and which files are out of the candidate's reach."""

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
with open(FOLDER + "/settings", "rb") as _file:
    SETTINGS: "dict[str, Any]" = marshal.loads(_file.read())
COPY: str = SETTINGS["copy"]
HOME: str = SETTINGS["home"]
SITE = "/lib/python{}.{}{}/site-packages".format(*sys.version_info[:2], "t" * ("t" in sys.abiflags))
# An environment that the oracle made in the machine has already run its own files.
_TOOLS = (COPY + "/", HOME + "/", sys.prefix + "/")
_PRIVATE = (*_TOOLS, *(each + "/" for each in SETTINGS["mounts"]))
_ANSWERS = ("/workspace/", "/output/")


def is_tool(path: str) -> bool:
    """Whether a file came with the oracle's tools, or the oracle installed it."""
    return (os.path.abspath(path) + "/").startswith(_TOOLS)


def is_private(path: str) -> bool:
    """Whether a file is one that the judge has checked, and that no process of the candidate's can reach."""
    return (os.path.abspath(path) + "/").startswith(_PRIVATE)


def is_answers(path: str) -> bool:
    """Whether the candidate could have put a file there."""
    return not is_private(path) or (os.path.abspath(path) + "/").startswith(_ANSWERS)
