"""Putting the reference gate into a candidate's folder, since a sandbox has no ambit_replay to import."""

import os
import re
from pathlib import Path
from typing import Literal

import tomli_w

from ambit_replay import effects
from ambit_replay.cases.candidate_folder import CANDIDATE_FILE, LOCK_FILE, read_candidate_file
from ambit_replay.errors import InputError
from ambit_replay.formats.digests import digest_of
from ambit_replay.store.files import atomic_folder, remove_tree, write_atomically
from ambit_replay.suites.effects.case_writer import LANES

Strategy = Literal["protocol", "structured"]
PACKAGE = "effect_gate"
_SOURCE = Path(effects.__file__).with_name("gate")
_PACKAGES = ("opa",)
_MARK = "COPIED"
_MARK_HEADING = "`ambit-replay effects gate` wrote these files, and renews them unless you change one.\n"


def install_gate(folder: Path, strategy: Strategy | None) -> bool:
    """Copy the gate into a folder, and return whether that also started a new candidate.

    An existing candidate.toml and lock are left alone.
    """
    target, started = folder / PACKAGE, not (folder / CANDIDATE_FILE).exists()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Name a candidate's folder, or a new one.")
    if os.path.lexists(target) and not _is_as_copied(target):
        raise InputError(
            f"{target} has files that this command did not write, or that were changed since.",
            "Keep it as it is, or move it away to get a new copy.",
        )
    if started:
        write_atomically(folder / CANDIDATE_FILE, _new_settings(folder, strategy or "protocol"))
    elif strategy and strategy not in read_candidate_file(folder).command:
        raise InputError(
            f"{folder / CANDIDATE_FILE} exists, and its command does not name the strategy {strategy}.",
            "Change the command there, or leave out --strategy.",
        )
    wants_only_opa = tuple(read_candidate_file(folder).environment.packages) == _PACKAGES
    remove_tree(target)
    with atomic_folder(target) as copy:
        for path in (path for path in _SOURCE.rglob("*") if path.suffix in (".py", ".rego")):
            write_atomically(copy / path.relative_to(_SOURCE), path.read_bytes())
        write_atomically(copy / _MARK, _inventory(copy))
    if wants_only_opa and not (folder / LOCK_FILE).exists():
        write_atomically(folder / LOCK_FILE, Path(__file__).with_name("opa.lock").read_bytes())
    return started


def _is_as_copied(copy: Path) -> bool:
    mark = copy / _MARK
    return mark.is_file() and mark.read_bytes() == _inventory(copy)


def _inventory(copy: Path) -> bytes:
    names = sorted(path.relative_to(copy) for path in copy.rglob("*") if path.is_file())
    lines = (
        f"{digest_of((copy / name).read_bytes())} {name.as_posix()}\n"
        for name in names
        if name != Path(_MARK) and "__pycache__" not in name.parts
    )
    return os.fsencode(_MARK_HEADING + "".join(lines))


def _new_settings(folder: Path, strategy: Strategy) -> bytes:
    settings = {
        "name": re.sub(r"[^\w.+@-]+", "-", folder.resolve().name).strip(".+@-")[:128] or "gate",
        "command": ["python", "-m", PACKAGE, "--strategy", strategy],
        "capabilities": [f"github-{lane}" for lane in LANES],
        "variables": {"PYTHONPATH": "/candidate", "PYTHONSAFEPATH": "1"},
        "environment": {"packages": list(_PACKAGES)},
    }
    return tomli_w.dumps(settings).encode()
