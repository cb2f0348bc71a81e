"""Writing the case folders of a conformance suite."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tomli_w

from ambit_replay.cases.definition import draft_case
from ambit_replay.cases.folder import CASE_FILE, CaseFolder
from ambit_replay.formats.case import Exposure
from ambit_replay.formats.claim import Suite
from ambit_replay.formats.digests import derive_salt
from ambit_replay.runtime import Runtime
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.files import atomic_folder, require_vacant

# These cases stand for no event: the cutoff only fixes which Python they get.
_CUTOFF = datetime(2025, 1, 17, tzinfo=UTC)
_PUBLIC_SALT = "0" * 64


@dataclass(frozen=True)
class SuiteCase:
    """One case of a suite.

    `identifier` is the suite's own name for it, which nothing that the candidate sees may hold.
    """

    identifier: str
    files: Mapping[str, bytes]
    tags: Sequence[str]
    requires: Sequence[str]
    arguments: Sequence[str] = ()


@dataclass(frozen=True)
class ImportedSuite:
    """A suite that has been read, and is ready to write as case folders."""

    suite: Suite
    oracle: str
    budget: Mapping[str, Any]
    cases: Sequence[SuiteCase]


def json_bytes(value: Any) -> bytes:
    return f"{json.dumps(value, separators=(',', ':'), ensure_ascii=False)}\n".encode()


def write_suite(imported: ImportedSuite, output: Path, exposure: Exposure, runtime: Runtime) -> list[str]:
    """Write a folder for each case of a suite, and return their names."""
    require_vacant(output, "empty")
    names = _folder_names([case.identifier for case in imported.cases])
    with atomic_folder(output) as staged:
        for name, case in zip(names, imported.cases, strict=True):
            settings = {
                "name": name,
                "class": "synthetic_supplement",
                "exposure": exposure,
                "cutoff": _CUTOFF,
                "tags": [*imported.suite.tags(), *case.tags],
                "requires": case.requires,
                "arguments": case.arguments,
                "environment": {"packages": ["python=3.12"]},
                "budget": imported.budget,
                "oracle": {"kind": imported.oracle},
            }
            for path, content in {CASE_FILE: tomli_w.dumps(settings).encode(), **case.files}.items():
                (staged / name / path).parent.mkdir(parents=True, exist_ok=True)
                (staged / name / path).write_bytes(content)
        if exposure == "public":
            _lock_alike(staged, names, runtime)
    return names


def _lock_alike(folder: Path, names: Sequence[str], runtime: Runtime) -> None:
    """Lock the cases so that every import gives the same ids.

    A public case's salt hides nothing. Taken from its name, it gives every importer the same case id.
    """
    lock = draft_case(CaseFolder.read(folder / names[0]), Blobs(runtime.home.new_folder()), runtime).lock
    for name in names:
        lock.model_copy(update={"salt": derive_salt(_PUBLIC_SALT, name)}).write(folder / name)


def _folder_names(identifiers: Sequence[str]) -> list[str]:
    """Choose a folder name for each case.

    Each as it is, unless it is no name, or is another's on a disk that ignores letter case.
    """
    names: dict[str, str] = {}
    for identifier in identifiers:
        name = re.sub(r"[^A-Za-z0-9_.+@-]+", "-", identifier).lstrip(".+@-").rstrip(".")[:128]
        if name != identifier or name.lower() in names:
            name = f"{name[:100] or 'case'}-{hashlib.sha256(identifier.encode()).hexdigest()[:12]}"
        names[name.lower()] = name
    return list(names.values())
