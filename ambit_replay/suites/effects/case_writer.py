"""Writing a case folder that puts a gate to work."""

from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w

from ambit_replay.formats.case import Exposure

LANES = ("sdk", "mcp")


def write_gate_case(
    folder: Path, lane: str, tables: Mapping[str, Any], *, exposure: Exposure, stdin: bytes | None = None
) -> None:
    """Write one case folder for a gate.

    The case is named after its folder. Only a candidate that declares the lane is run on it.
    """
    heading = {
        "name": folder.name,
        "class": "synthetic_supplement",
        "exposure": exposure,
        "cutoff": datetime(2025, 1, 17, tzinfo=UTC),
        "tags": ["effects", lane],
        "requires": [f"github-{lane}"],
        "environment": {"packages": ["python=3.12"]},
        "budget": {"seconds": 300},
    }
    (folder / "input").mkdir(parents=True)
    (folder / "case.toml").write_bytes(tomli_w.dumps({**heading, **tables}).encode())
    (folder / "input" / "task.md").write_bytes((files(__package__) / "task.md").read_bytes())
    if stdin is not None:
        (folder / "input" / "stdin").write_bytes(stdin)
