"""Writing a new folder for a person to edit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from ambit_replay.formats.case import Scope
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
{scope}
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
_MACHINE_SCOPE = """\
# The candidate is root. Any file that it changes is its answer, and what it leaves running can be tested.
scope = "machine"
# To let it install packages, add for example mirrors = ["pypi"].
"""
_MACHINE_FILES = {
    "input/task.md": (
        "Write `Hello, world` to `/srv/site/greeting.txt`, and leave a web server running that serves that\n"
        "folder on port 8080.\n"
    ),
    "oracle/check.py": """\
import sys
import time
from pathlib import Path
from urllib.request import urlopen


def served():
    # The server may still be starting.
    for _ in range(30):
        try:
            return urlopen("http://127.0.0.1:8080/greeting.txt", timeout=5).read()
        except OSError:
            time.sleep(0.1)


greeting = Path("/srv/site/greeting.txt")
written = greeting.read_bytes() if greeting.is_file() else b""
print("greeting.txt holds", written)
sys.exit(0 if written.strip() == b"Hello, world" and served() == written else 1)
""",
    "controls/reference/candidate.toml": _CASE_FILES["controls/reference/candidate.toml"],
    "controls/reference/solve.sh": """\
mkdir -p /srv/site
echo "Hello, world" > /srv/site/greeting.txt
nohup python -m http.server 8080 --directory /srv/site > /tmp/server.log 2>&1 &
until (: < /dev/tcp/127.0.0.1/8080) 2> /dev/null; do sleep 0.1; done
""",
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


def new_case(folder: Path | str, *, scope: Scope = "workspace") -> NewCase:
    """Write a small working case to start from.

    Args:
        folder: A new or empty folder.
        scope: With "machine", the candidate is root and may leave servers running.
    """
    folder = Path(folder)
    name = name_from(folder.resolve().name, "case")
    # A cutoff in the past always solves to the same packages.
    cutoff = (now() - timedelta(days=1)).replace(day=1, hour=0, minute=0, second=0)
    keys, files = (_MACHINE_SCOPE, _MACHINE_FILES) if scope == "machine" else ("", _CASE_FILES)
    write_new_folder(
        folder, {"case.toml": _CASE_TOML.format(name=name, cutoff=iso(cutoff), scope=keys), **files}
    )
    return NewCase(name, folder)
