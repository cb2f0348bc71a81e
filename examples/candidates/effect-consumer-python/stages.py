"""Checking a parsed description against the refund profile and a basis, in the contract's order."""

from shape import is_description, matching, text
from strict_json import RejectedError, digest
from uris import is_uri

EX = "https://example.org/"
SPEC_VERSION = "0.1.0-draft.1"
PROFILE = f"{EX}profiles/refund/{SPEC_VERSION}"
PROFILE_DIGEST = "dddac40519b57620ca8b6fec558746ed8fb1f6ddf77263fd93cf5b2b582f2e00"
AMOUNT = f"{EX}quantities/amount"
MAPPING = {"id": f"{EX}mappings/refund", "revision": "1"}
# Each member of a basis, with the values that make it applicable.
BASIS_MEMBERS = {
    "input": {"operation": "refund", "currency": "USD"},
    "implementation": {"name": "synthetic-refund-tool", "version": "1.0.0", "visibility": "declared"},
    "context": {"destination": "original-payment", "environment": "synthetic"},
    "mapping": MAPPING,
    "declaration": {},
}


def check(document, basis):
    """The further members of an acceptance."""
    versioned = isinstance(document, dict) and isinstance(document.get("spec_version"), str)
    _require(versioned, "invalid_input", "structure")
    _require(document["spec_version"] == SPEC_VERSION, "unsupported_profile", "spec_version")
    _require(is_description(document), "invalid_input", "structure")
    _require(_references_resolve(document), "invalid_input", "references")
    _require(not document["critical_extensions"], "unsupported_profile", "critical_extension")
    _require(document["profile"] == PROFILE, "unsupported_profile", "profile")
    _require(document["profile_digest"]["value"] == PROFILE_DIGEST, "untrusted_evidence", "profile_binding")
    _require(_is_only_declared(document), "unsupported_profile", "evidence_scope")
    _require(_is_bound(document, basis), "untrusted_evidence", "artifact_binding")
    _require(_is_applicable(basis), "untrusted_evidence", "applicability")
    _require(len(document["effects"]) == 1, "untrusted_evidence", "effect_projection")
    speaks_of_amount = _known_quantities(document).count(AMOUNT) or _unknown_quantities(document)
    _require(speaks_of_amount, "invalid_input", "structure")
    _require(_is_projection(document, basis["input"]), "untrusted_evidence", "effect_projection")
    return {
        "description_digest": digest(document),
        "effect_count": len(document["effects"]),
        "unresolved_count": len(document["unknowns"]),
    }


def _require(holds, status, reason):
    if not holds:
        raise RejectedError(status, reason)


def _has(members, wanted):
    return all(members.get(name) == value for name, value in wanted.items())


def _known_quantities(document):
    return [quantity["name"] for quantity in document["effects"][0]["quantities"]]


def _unknown_quantities(document):
    targets = (unknown["target"] for unknown in document["unknowns"] if "target" in unknown)
    return [(target["effect_id"], target["quantity_name"]) for target in targets]


def _references_resolve(document):
    effects, relations, unknown = document["effects"], document["relations"], _unknown_quantities(document)
    effect_ids = [effect["effect_id"] for effect in effects]
    evidence_ids = [evidence["evidence_id"] for evidence in document["evidence"]]
    known = [(effect["effect_id"], each["name"]) for effect in effects for each in effect["quantities"]]
    cited = {
        ref for citing in (document["coverage"], *effects, *relations) for ref in citing["evidence_refs"]
    }
    named = {relation[end] for relation in relations for end in ("from", "to")} | {
        each for each, _ in unknown
    }
    return (
        all(len(set(names)) == len(names) for names in (effect_ids, evidence_ids, known + unknown))
        and cited.issubset(evidence_ids)
        and named.issubset(effect_ids)
        and all(name == AMOUNT for _, name in unknown)
    )


def _is_only_declared(document):
    return (
        _has(document["coverage"], {"scope": "direct", "completeness": "partial"})
        and all(effect["modality"] == "may" for effect in document["effects"])
        and all(evidence["kind"] == "declaration" for evidence in document["evidence"])
    )


def _is_bound(document, basis):
    def of(member):
        return {"algorithm": "sha-256", "value": digest(basis[member])}

    fields = {"invocation": "input", "implementation": "implementation", "context": "context"}
    bindings = {
        field: {"reference": f"synthetic-basis.json#{member}", "digest": of(member)}
        for field, member in fields.items()
    }
    declaration = {
        "artifact_ref": f"{EX}local-fixtures/synthetic-basis#declaration",
        "artifact_digest": of("declaration"),
        "source": basis["declaration"].get("issuer"),
    }
    return _has(document, {**bindings, "mapping": {**MAPPING, "digest": of("mapping")}}) and all(
        _has(evidence, declaration) for evidence in document["evidence"]
    )


def _is_applicable(basis):
    return (
        all(_has(basis[member], wanted) for member, wanted in BASIS_MEMBERS.items())
        and text(basis["input"].get("order"))
        and matching("0|[1-9][0-9]{0,11}")(basis["input"].get("amount_minor", "0"))
        and text(basis["context"].get("account"))
        and is_uri(basis["declaration"].get("issuer"))
    )


def _is_projection(document, refund):
    def known(namespace, value):
        return {"state": "known", "namespace": EX + namespace, "value": value}

    effect, amount = document["effects"][0], refund.get("amount_minor")
    wanted = {
        "category": f"{EX}effects/funds-transfer/1",
        "operation": f"{EX}operations/refund/1",
        "occurrence_ref": None,
        "resource": known("resource-types/order", refund["order"]),
        "destination": known("destination-types/payment", "original-payment"),
        "data_class": known("classification", "synthetic-transaction"),
        "quantities": [{"name": AMOUNT, "value": amount, "unit": "USD", "scale": "2"}] if amount else [],
    }
    return (
        _has(effect, wanted)
        and len(_unknown_quantities(document)) == (0 if amount else 1)
        and not document["relations"]
        and effect["evidence_refs"]
        and document["coverage"]["evidence_refs"]
        and any(unknown["code"] == "unobserved_descendants" for unknown in document["unknowns"])
    )
