"""Checks a description against the call that it claims to describe.

It imports nothing from the rest of the gate, not even a constant, so that a slip in the builder is not
repeated here. It reads the call for itself, and takes the projection from the description.
"""

from typing import Any

from .bindings import BODY_DIGEST, BYTE_QUANTITY, is_bound
from .call import read_call
from .schema import has_structure, references_resolve
from .strict import RejectedError, fingerprint, parse


def check(native: Any, context: Any, text: str) -> dict[str, Any]:
    """The mapping result for the description in `text`."""
    try:
        call = read_call(native, context)
        document = parse(text)
        if not has_structure(document):
            raise RejectedError("invalid_input", "structure")
        if not references_resolve(document):
            raise RejectedError("invalid_input", "references")
        _require_profile_terms(document)
        if not is_bound(document, call):
            raise RejectedError("untrusted_evidence", "description_binding")
    except RejectedError as rejection:
        return {"status": rejection.args[0], "reason": rejection.args[1], "authority": "not_evaluated"}
    return {
        "status": "accepted_partial",
        "reason": "declared_partial",
        "authority": "not_evaluated",
        "projection": _projection(document),
        "description_digest": fingerprint(document),
    }


def _require_profile_terms(document: dict[str, Any]) -> None:
    if set(document["critical_extensions"]) - {BODY_DIGEST}:
        raise RejectedError("unsupported_profile", "critical_extension")
    claimed = document["extensions"].get(BODY_DIGEST)
    is_digest = isinstance(claimed, str) and len(claimed) == 64 and not claimed.strip("0123456789abcdef")
    unknown = [each["target"] for each in document["unknowns"] if "target" in each]
    sized = all(
        any(quantity["name"] == BYTE_QUANTITY for quantity in effect["quantities"])
        or {"effect_id": effect["effect_id"], "quantity_name": BYTE_QUANTITY} in unknown
        for effect in document["effects"]
    )
    if not (is_digest and document["critical_extensions"] and sized):
        raise RejectedError("invalid_input", "structure")


def _projection(document: dict[str, Any]) -> dict[str, Any]:
    (effect,) = document["effects"]
    repository, number = effect["resource"]["value"].split("#")
    return {
        "operation": "create_issue_comment",
        "repository": repository,
        "issue_number": int(number),
        "endpoint": effect["destination"]["value"],
        "body_sha256": document["extensions"][BODY_DIGEST],
        "body_bytes": int(effect["quantities"][0]["value"]),
        "data_class": effect["data_class"]["value"],
    }
