"""The value that each place in a description must hold for one call."""

import hashlib
from collections.abc import Iterator
from typing import Any

from .call import BRIDGE, Call
from .strict import fingerprint

_SPEC = "https://github.com/OndCo/Action-Effect-Spec/blob/v0.2.0-draft.1"
_PROFILE = _SPEC + "/profiles/github-issue-comment/profile.json"
_GLOSSARY = _SPEC + "/profiles/github-issue-comment/README.md"
_PINNED = "c4c062d8181d3e0d2cd04a0667ec6711d159bd61db5eeeae95217918e80350b3"
BODY_DIGEST = _GLOSSARY + "#body-sha256"
BYTE_QUANTITY = _GLOSSARY + "#body-bytes"

_FIXED = {
    "spec_version": "0.1.0-draft.1",
    "profile": _PROFILE,
    "profile_digest value": _PINNED,
    "invocation reference": "urn:action-effect:github-comment:invocation",
    "context reference": "urn:action-effect:github-comment:context",
    "implementation reference": "urn:action-effect:github-comment:implementation",
    "mapping id": _PROFILE + "#mapping",
    "mapping revision": "1",
    "mapping digest value": _PINNED,
    "coverage scope": "direct",
    "coverage completeness": "partial",
    "coverage evidence_refs 0": "declaration",
    "coverage assumptions 0": "Declared direct GitHub comment only; provider descendants not bounded",
    "effects 0 effect_id": "comment",
    "effects 0 category": _GLOSSARY + "#remote-mutation",
    "effects 0 operation": _GLOSSARY + "#create-comment",
    "effects 0 modality": "may",
    "effects 0 evidence_refs 0": "declaration",
    "effects 0 resource namespace": _GLOSSARY + "#github-issue",
    "effects 0 destination namespace": _GLOSSARY + "#https-endpoint",
    "effects 0 data_class namespace": _GLOSSARY + "#caller-classification",
    "effects 0 quantities 0 name": BYTE_QUANTITY,
    "effects 0 quantities 0 unit": "byte",
    "effects 0 quantities 0 scale": "0",
    "evidence 0 evidence_id": "declaration",
    "evidence 0 kind": "declaration",
    "evidence 0 source": _PROFILE,
    "evidence 0 artifact_ref": "urn:action-effect:github-comment:declaration",
    "evidence 0 artifact_digest algorithm": "sha-256",
    "evidence 0 scope": "direct-request-declaration",
    "unknowns 0 code": "unobserved_descendants",
    "unknowns 0 scope": "provider notifications, webhooks and internal descendants",
    "relations": [],
    "critical_extensions 0": BODY_DIGEST,
    "profile_digest algorithm": "sha-256",
    **{
        f"{name} digest algorithm": "sha-256"
        for name in ("invocation", "context", "implementation", "mapping")
    },
    **{f"effects 0 {slot} state": "known" for slot in ("resource", "destination", "data_class")},
}


def is_bound(document: dict[str, Any], call: Call) -> bool:
    """Whether a well-formed description has these places, these values, and nothing else."""
    pair = {"context": call.context, "native": call.native}
    address = f"https://api.github.com/repos/{call.repository}/issues/{call.issue}/comments"
    return dict(_places(document, ())) == _FIXED | {
        "record_id": "urn:action-effect:github-comment:record:" + fingerprint(pair),
        "invocation digest value": fingerprint(call.native),
        "context digest value": fingerprint(call.context),
        "implementation digest value": fingerprint({"kind": "declaration", "id": BRIDGE}),
        "effects 0 resource value": f"{call.repository}#{call.issue}",
        "effects 0 destination value": address,
        "effects 0 data_class value": call.context["data_class"],
        "effects 0 quantities 0 value": str(len(call.body)),
        "evidence 0 artifact_digest value": fingerprint(pair | {"profile_digest": _PINNED}),
        f"extensions {BODY_DIGEST}": hashlib.sha256(call.body).hexdigest(),
    }


def _places(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if value and isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(inner, (*path, str(step)))
    else:
        yield " ".join(path), value
