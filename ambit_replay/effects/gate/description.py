"""Builds the description of an accepted call, under Action Effect's profile `github-issue-comment/1`."""

from .mapping import IMPLEMENTATION, Json, digest

_FOLDER = "https://github.com/OndCo/Action-Effect-Spec/blob/v0.2.0-draft.1/profiles/github-issue-comment/"
PROFILE = f"{_FOLDER}profile.json"
PROFILE_DIGEST = "c4c062d8181d3e0d2cd04a0667ec6711d159bd61db5eeeae95217918e80350b3"
_TERM = f"{_FOLDER}README.md#"
_URN = "urn:action-effect:github-comment:"


def describe(native: Json, context: Json, projection: Json) -> Json:
    bound = {
        "invocation": native,
        "context": context,
        "implementation": {"id": IMPLEMENTATION, "kind": "declaration"},
    }
    call = {"native": native, "context": context}
    return {
        "spec_version": "0.1.0-draft.1",
        "profile": PROFILE,
        "profile_digest": _sha256(PROFILE_DIGEST),
        "record_id": f"{_URN}record:{digest(call)}",
        **{name: {"reference": _URN + name, "digest": _sha256(digest(each))} for name, each in bound.items()},
        "mapping": {"id": f"{PROFILE}#mapping", "revision": "1", "digest": _sha256(PROFILE_DIGEST)},
        "coverage": {
            "scope": "direct",
            "completeness": "partial",
            "evidence_refs": ["declaration"],
            "assumptions": ["Declared direct GitHub comment only; provider descendants not bounded"],
        },
        "effects": [_effect(projection)],
        "evidence": [
            {
                "evidence_id": "declaration",
                "kind": "declaration",
                "source": PROFILE,
                "artifact_ref": f"{_URN}declaration",
                "artifact_digest": _sha256(digest({**call, "profile_digest": PROFILE_DIGEST})),
                "scope": "direct-request-declaration",
            }
        ],
        "unknowns": [
            {
                "code": "unobserved_descendants",
                "scope": "provider notifications, webhooks and internal descendants",
            }
        ],
        "relations": [],
        "critical_extensions": [f"{_TERM}body-sha256"],
        "extensions": {f"{_TERM}body-sha256": projection["body_sha256"]},
    }


def _effect(projection: Json) -> Json:
    size = {
        "name": f"{_TERM}body-bytes",
        "value": str(projection["body_bytes"]),
        "unit": "byte",
        "scale": "0",
    }
    return {
        "effect_id": "comment",
        "category": f"{_TERM}remote-mutation",
        "operation": f"{_TERM}create-comment",
        "modality": "may",
        "evidence_refs": ["declaration"],
        "resource": _known("github-issue", f"{projection['repository']}#{projection['issue_number']}"),
        "destination": _known("https-endpoint", projection["endpoint"]),
        "data_class": _known("caller-classification", projection["data_class"]),
        "quantities": [size],
    }


def _known(namespace: str, value: str) -> Json:
    return {"state": "known", "namespace": _TERM + namespace, "value": value}


def _sha256(value: str) -> Json:
    return {"algorithm": "sha-256", "value": value}
