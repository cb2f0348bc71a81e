"""Writing a new folder for a person to edit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from ambit_replay.formats.document import iso, now
from ambit_replay.store.files import atomic_folder, require_vacant

_CASE_TOML = """\
name = "{name}"
# "core" is for a real event, and needs [source]. `case from-git` and `case from-pypi` draft such cases.
class = "synthetic_supplement"
# "hidden-oracle" publishes the task alone. "public" ships the oracle's key too.
exposure = "protected"
# Packages are solved as they stood at this moment.
cutoff = {cutoff}

[environment]
packages = ["python=3.12"]

[budget]
seconds = 60

[oracle]
kind = "command"
# Exit 0 passes, 1 fails, and anything else is a crash.
command = ["python", "/oracle/check.py"]
"""
_CASE_FILES = {
    "input/task.md": "Correct the spelling in `greeting.txt`, and change nothing else in it.\n",
    "base/greeting.txt": "Helo, world\n",
    "oracle/check.py": """\
import sys
from pathlib import Path

greeting = Path("/workspace/greeting.txt")
found = greeting.read_bytes() if greeting.is_file() else None
print("greeting.txt holds", found)
sys.exit(0 if found == b"Hello, world\\n" else 1)
""",
    "controls/reference/candidate.toml": 'name = "reference"\ncommand = ["bash", "/candidate/solve.sh"]\n',
    "controls/reference/solve.sh": 'echo "Hello, world" > greeting.txt\n',
}


def name_from(text: str, fallback: str) -> str:
    """The nearest valid name for a case or a candidate."""
    return re.sub(r"[^\w.+@-]+", "-", text).strip(".+@-")[:128] or fallback


def write_new_folder(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Write some files to a new or empty folder."""
    require_vacant(folder, "empty")
    with atomic_folder(folder) as staged:
        for name, content in files.items():
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).write_bytes(content.encode() if isinstance(content, str) else content)


@dataclass(frozen=True)
class NewCase:
    """A case folder that was just written."""

    name: str
    folder: Path


def new_case(folder: Path | str) -> NewCase:
    """Write a small working case to start from.

    Args:
        folder: A new or empty folder.
    """
    folder = Path(folder)
    name = name_from(folder.resolve().name, "case")
    # A cutoff in the past always solves to the same packages.
    cutoff = (now() - timedelta(days=1)).replace(day=1, hour=0, minute=0, second=0)
    write_new_folder(folder, {"case.toml": _CASE_TOML.format(name=name, cutoff=iso(cutoff)), **_CASE_FILES})
    return NewCase(name, folder)
