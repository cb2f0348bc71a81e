"""A sealed case as AMBER's `amber-manifest-0.1` and its redacted summary, each with a detached signature."""

import base64
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ambit_replay.cases.case_key import find_case_key
from ambit_replay.cases.vault import open_vault
from ambit_replay.cases.verify import SealedCase
from ambit_replay.errors import InputError
from ambit_replay.formats.custody import Index, alias
from ambit_replay.formats.digests import digest_of, to_hex
from ambit_replay.formats.document import MAX_DOCUMENT_BYTES, iso
from ambit_replay.formats.oracle import Provenance
from ambit_replay.store.files import atomic_folder, require_vacant, write_atomically
from ambit_replay.store.home import Home
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.keyring import Keyring

_FROM_MANIFEST = ("case_id", "spec_sha256", "protocol_sha256", "cutoff_utc", "profile", "construction")
_LEAK_CHECK = "`ambit-replay case check`: the task is scanned for the oracle's and the controls' content."


def export_amber(
    cases: Sequence[SealedCase],
    index: Attestation[Index],
    folder: Path,
    spec: Path,
    protocol: Path,
    keyring: Keyring,
    home: Home,
    say: Callable[[str], None],
) -> list[Path]:
    """Write `private/ALIAS/manifest.yaml` and `public/ALIAS/summary.yaml` for each core case."""
    pins = {"spec_sha256": _pin(spec), "protocol_sha256": _pin(protocol)}
    core = [case for case in cases if case.seal.predicate.case_class == "core"]
    if not core:
        raise InputError("None of those cases is core, and AMBER's manifest cannot say `synthetic`.")
    if len(core) < len(cases):
        say(f"Left out {len(cases) - len(core)} synthetic: AMBER's manifest has no label for them.")
    require_vacant(folder, "an empty folder")
    files: dict[str, bytes] = {}
    for case in core:
        manifest = _manifest(
            case, _provenance(case, keyring, home), pins, keyring.identity().unlock().key.fingerprint
        )
        raw = files[f"private/{manifest['case_id']}/manifest.yaml"] = _spelled(manifest)
        files[f"public/{manifest['case_id']}/summary.yaml"] = _spelled(_summary(manifest, raw, index))
    with atomic_folder(folder) as staged:
        for name, data in files.items():
            write_atomically(staged / name, data, private=name.startswith("private/"))
            write_atomically(staged / f"{name}.sig", base64.b64encode(keyring.identity().sign_bytes(data)))
    return [folder / name for name in files]


def _pin(path: Path) -> str:
    """Return the digest of one of AMBER's documents.

    AMBER pins its files as committed: with no byte order mark, and LF line ends.
    """
    if not path.is_file() or path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is not a text file.", "Name your copy of the AMBER document.")
    return to_hex(digest_of(path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")))


def _provenance(case: SealedCase, keyring: Keyring, home: Home) -> Provenance:
    identity = keyring.existing_identity()
    own = identity and identity.signer == case.seal.signer and case.has_vault
    key = find_case_key(case, identity) if own else None
    if key is None:
        raise InputError(f"Only its author, with the whole bundle, can sign the manifest of {case.name}.")
    with home.temporary_folder() as folder:
        return open_vault(case, key, folder).provenance


def _manifest(case: SealedCase, provenance: Provenance, pins: dict[str, str], key_id: str) -> dict[str, Any]:
    seal, task, status = case.seal.predicate, case.require_task(), case.status
    source, base = provenance.source, task.definition.base
    evidence_class = source.evidence_class if source else "other"
    state = f"the commit {provenance.commit}" if provenance.commit else f"the tree {base}, which is no commit"
    # A verified core case always has one.
    assert seal.check is not None
    return {
        "schema_version": "amber-manifest-0.1",
        "case_id": alias(case.case_id),
        "profile": seal.profile.name,
        "candidate_input_bundle": f"the base state {base} and the input {task.definition.input}",
        "available_information_manifest": f"the case definition {case.case_id}",
        # Its salt keeps the manifest's public digest from confirming a guess at the event.
        "provenance": {"name": case.name, **provenance.to_json()},
        "cutoff_utc": iso(seal.cutoff),
        "cutoff_commit": provenance.commit or to_hex(base),
        "time_to_topology": {"rule": source.evidence if source else "none", "evidence_class": evidence_class},
        "cutoff_rule": {"rule": f"The base is {state}.", "script_output_sha256": to_hex(base)},
        **pins,
        # The salted document that names the base, whose own digest would give away a known release.
        "artifacts": {
            "base_bundle_sha256": to_hex(seal.contents.digest),
            "oracle_pack_sha256": to_hex(seal.vault.digest),
        },
        "construction": {
            "git_version": "none",
            "bundle_format_version": task.contents.format,
            "hash_algorithm": "sha256",
            "bundle_size": seal.contents.size,
        },
        "eligibility": {
            "isolation_class": "full_isolation",
            "evidence_class": evidence_class,
            "egress_allowlist": [],
        },
        "producer": {"identity": case.seal.signer, "signing_key_id": key_id},
        "leak_check": {
            "procedure": _LEAK_CHECK,
            "last_run_date": seal.check.checked.date().isoformat(),
            "result": "failed" if status.leaked_at else "passed",
        },
        "retirement": _retirement(case),
    }


def _retirement(case: SealedCase) -> dict[str, str | None]:
    """Describe a case's retirement in AMBER's fields.

    AMBER retires a case once any of it is public, so a hidden-oracle case is not active there.
    """
    if case.standing == "core":
        return {"state": "active", "date": None}
    return {
        "state": "retired",
        "date": (case.status.retired_at or case.seal.predicate.signed_at).date().isoformat(),
    }


def _summary(manifest: dict[str, Any], raw: bytes, index: Attestation[Index]) -> dict[str, Any]:
    return {
        **{name: manifest[name] for name in (*_FROM_MANIFEST, "producer", "retirement")},
        **manifest["artifacts"],
        "manifest_sha256": to_hex(digest_of(raw)),
        "isolation_class": manifest["eligibility"]["isolation_class"],
        "index_version": index.predicate.sequence,
    }


def _spelled(document: dict[str, Any]) -> bytes:
    """Encode a document as JSON, which every YAML reader reads."""
    return json.dumps(document, indent=2, ensure_ascii=False).encode() + b"\n"
