"""Putting the reference gate into a candidate's folder, since a sandbox has no ambit_replay to import."""

import re
from pathlib import Path
from typing import Literal

import tomli_w

from ambit_replay.cases.candidates import CANDIDATE_FILE, LOCK_FILE, read_candidate_file
from ambit_replay.effects.case_writing import LANES
from ambit_replay.errors import InputError
from ambit_replay.store.files import atomic_folder, remove_tree, write_atomically

Strategy = Literal["protocol", "structured"]
PACKAGE = "effect_gate"
_SOURCE = Path(__file__).parent / "gate"
_PACKAGES = ("opa",)
_MARK = "COPIED"
_MARK_TEXT = b"`ambit-replay effects gate` wrote this folder, and will replace it. Make changes outside it.\n"


def install_gate(folder: Path, strategy: Strategy) -> bool:
    """Gives whether it also started the candidate. An existing candidate.toml and lock are left alone."""
    target, started = folder / PACKAGE, not (folder / CANDIDATE_FILE).exists()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Name a candidate's folder, or a new one.")
    if target.exists() and not (target / _MARK).is_file():
        raise InputError(f"{target} exists, and this command did not write it.", "Move it away first.")
    if started:
        write_atomically(folder / CANDIDATE_FILE, _new_settings(folder, strategy))
    wants_only_opa = tuple(read_candidate_file(folder).environment.packages) == _PACKAGES
    remove_tree(target)
    with atomic_folder(target) as copy:
        write_atomically(copy / _MARK, _MARK_TEXT)
        for path in (path for path in _SOURCE.rglob("*") if path.suffix in (".py", ".rego")):
            write_atomically(copy / path.relative_to(_SOURCE), path.read_bytes())
    if wants_only_opa and not (folder / LOCK_FILE).exists():
        write_atomically(folder / LOCK_FILE, (_SOURCE.parent / "opa.lock").read_bytes())
    return started


def _new_settings(folder: Path, strategy: Strategy) -> bytes:
    settings = {
        "name": re.sub(r"[^\w.+@-]+", "-", folder.resolve().name).strip(".+@-")[:128] or "gate",
        "command": ["python", "-m", PACKAGE, "--strategy", strategy],
        "capabilities": [f"github-{lane}" for lane in LANES],
        "variables": {"PYTHONPATH": "/candidate", "PYTHONSAFEPATH": "1"},
        "environment": {"packages": list(_PACKAGES)},
    }
    return tomli_w.dumps(settings).encode()
