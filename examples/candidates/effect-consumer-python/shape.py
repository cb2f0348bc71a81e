"""The structure of a description. Each rule is a function from a value to whether it fits."""

import re

from uris import is_uri


def text(value):
    return isinstance(value, str) and value != ""


def one_of(*words):
    return lambda value: isinstance(value, str) and value in words


def matching(pattern):
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value) is not None


def list_of(fits, most):
    return lambda value: isinstance(value, list) and len(value) <= most and all(map(fits, value))


def set_of(fits, most):
    return lambda value: list_of(fits, most)(value) and len(set(value)) == len(value)


def record(**rules):
    """An object with exactly these members."""
    return lambda value: (
        isinstance(value, dict)
        and value.keys() == rules.keys()
        and all(fits(value[name]) for name, fits in rules.items())
    )


def either(*rules):
    return lambda value: any(fits(value) for fits in rules)


def _extensions(value):
    return isinstance(value, dict) and len(value) <= 64 and all(map(is_uri, value))


_digest = record(algorithm=one_of("sha-256"), value=matching("[0-9a-f]{64}"))
_binding = record(reference=text, digest=_digest)
_citations = set_of(text, 256)
_slot = either(
    record(state=one_of("known"), namespace=is_uri, value=text),
    record(state=one_of("none")),
    record(state=one_of("unknown"), reason=text),
)
_quantity = record(
    name=is_uri, value=matching("0|-?[1-9][0-9]{0,77}"), unit=text, scale=matching("[0-9]|1[0-8]")
)
_EFFECT = {
    "effect_id": text,
    "category": is_uri,
    "operation": is_uri,
    "resource": _slot,
    "destination": _slot,
    "data_class": _slot,
    "quantities": list_of(_quantity, 64),
    "evidence_refs": _citations,
}
_effect = either(
    record(**_EFFECT, modality=one_of("may")),
    record(**_EFFECT, modality=one_of("may", "observed"), occurrence_ref=text),
)
_evidence = record(
    evidence_id=text,
    kind=one_of("declaration", "observation", "analysis", "review"),
    source=is_uri,
    artifact_ref=is_uri,
    artifact_digest=_digest,
    scope=text,
)
_untargeted_code = one_of(
    "unmapped",
    "missing_context",
    "unresolved_identity",
    "unobserved_descendants",
    "conflicting_evidence",
    "unsupported_implementation",
)
_unknown = either(
    record(code=_untargeted_code, scope=text),
    record(code=one_of("unknown_quantity"), scope=text, target=record(effect_id=text, quantity_name=is_uri)),
)

is_description = record(
    spec_version=text,
    profile=is_uri,
    profile_digest=_digest,
    record_id=is_uri,
    invocation=_binding,
    implementation=_binding,
    context=_binding,
    mapping=record(id=is_uri, revision=text, digest=_digest),
    coverage=record(
        scope=one_of("direct", "transitive"),
        completeness=one_of("partial", "bounded_claim"),
        assumptions=set_of(text, 64),
        evidence_refs=_citations,
    ),
    effects=list_of(_effect, 256),
    evidence=list_of(_evidence, 256),
    unknowns=list_of(_unknown, 256),
    relations=list_of(record(**{"from": text}, to=text, kind=is_uri, evidence_refs=_citations), 1024),
    critical_extensions=set_of(is_uri, 64),
    extensions=_extensions,
)
