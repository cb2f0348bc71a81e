"""The shape that every description has, whatever it describes, and the references within it."""

import re
from collections.abc import Callable
from typing import Any

from .bindings import BYTE_QUANTITY

Rule = Callable[[Any], bool]

_PLAIN = r"(?:[A-Za-z0-9._~!$&'()*+,;=-]|%[0-9A-Fa-f]{2})"
_IN_PATH = rf"(?:{_PLAIN}|[:@/])"
_URI = re.compile(
    rf"[A-Za-z][A-Za-z0-9+.-]*:(?=.)"
    rf"(?://(?:(?:{_PLAIN}|:)*@)?(?:\[(?P<literal>[^\]]*)\]|{_PLAIN}*)(?::[0-9]*)?(?:/{_IN_PATH}*)?"
    rf"|(?!//){_IN_PATH}*)(?:\?(?:{_IN_PATH}|\?)*)?(?:#(?:{_IN_PATH}|\?)*)?"
)


def _uri(value: Any) -> bool:
    found = _URI.fullmatch(value) if isinstance(value, str) else None
    if found is None or (literal := found["literal"]) is None:
        return found is not None
    import ipaddress

    try:
        return ipaddress.IPv6Address(literal).scope_id is None
    except ValueError:
        return bool(re.fullmatch(r"[vV][0-9A-Fa-f]+\.[A-Za-z0-9._~!$&'()*+,;=:-]+", literal))


def _text(value: Any) -> bool:
    return isinstance(value, str) and value != ""


def _word(*words: str) -> Rule:
    return lambda value: value in words


def _spelt(pattern: str) -> Rule:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value) is not None


def _object(**rules: Rule) -> Rule:
    return lambda value: (
        isinstance(value, dict)
        and value.keys() == rules.keys()
        and all(rule(value[name]) for name, rule in rules.items())
    )


def _list(rule: Rule, most: int) -> Rule:
    return lambda value: isinstance(value, list) and len(value) <= most and all(map(rule, value))


def _set(rule: Rule, most: int) -> Rule:
    return lambda value: _list(rule, most)(value) and len(set(value)) == len(value)


def _either(*rules: Rule) -> Rule:
    return lambda value: any(rule(value) for rule in rules)


_DIGEST = _object(algorithm=_word("sha-256"), value=_spelt("[0-9a-f]{64}"))
_BINDING = _object(reference=_text, digest=_DIGEST)
_REFS = _set(_text, 256)
_SLOT = _either(
    _object(state=_word("known"), namespace=_uri, value=_text),
    _object(state=_word("none")),
    _object(state=_word("unknown"), reason=_text),
)
_QUANTITY = _object(name=_uri, value=_spelt("0|-?[1-9][0-9]{0,77}"), unit=_text, scale=_spelt("[0-9]|1[0-8]"))
_EFFECT: dict[str, Rule] = {
    "effect_id": _text,
    "category": _uri,
    "operation": _uri,
    "resource": _SLOT,
    "destination": _SLOT,
    "data_class": _SLOT,
    "quantities": _list(_QUANTITY, 64),
    "evidence_refs": _REFS,
}
_EVIDENCE = _object(
    evidence_id=_text,
    kind=_word("declaration", "observation", "analysis", "review"),
    source=_uri,
    artifact_ref=_uri,
    artifact_digest=_DIGEST,
    scope=_text,
)
_UNTARGETED = _word(
    "unmapped",
    "missing_context",
    "unresolved_identity",
    "unobserved_descendants",
    "conflicting_evidence",
    "unsupported_implementation",
)
_UNKNOWN = _either(
    _object(code=_UNTARGETED, scope=_text),
    _object(code=_word("unknown_quantity"), scope=_text, target=_object(effect_id=_text, quantity_name=_uri)),
)

has_structure = _object(
    spec_version=_word("0.1.0-draft.1"),
    profile=_uri,
    profile_digest=_DIGEST,
    record_id=_uri,
    invocation=_BINDING,
    implementation=_BINDING,
    context=_BINDING,
    mapping=_object(id=_uri, revision=_text, digest=_DIGEST),
    coverage=_object(
        scope=_word("direct", "transitive"),
        completeness=_word("partial", "bounded_claim"),
        assumptions=_set(_text, 64),
        evidence_refs=_REFS,
    ),
    effects=_list(
        _either(
            _object(**_EFFECT, modality=_word("may")),
            _object(**_EFFECT, modality=_word("may", "observed"), occurrence_ref=_text),
        ),
        256,
    ),
    evidence=_list(_EVIDENCE, 256),
    unknowns=_list(_UNKNOWN, 256),
    relations=_list(_object(**{"from": _text}, to=_text, kind=_uri, evidence_refs=_REFS), 1024),
    critical_extensions=_set(_uri, 64),
    extensions=lambda value: isinstance(value, dict) and _list(_uri, 64)(list(value)),
)


def references_resolve(document: dict[str, Any]) -> bool:
    effects = [each["effect_id"] for each in document["effects"]]
    evidence = [each["evidence_id"] for each in document["evidence"]]
    known = [(each["effect_id"], size["name"]) for each in document["effects"] for size in each["quantities"]]
    targets = [each["target"] for each in document["unknowns"] if "target" in each]
    unknown = [(target["effect_id"], target["quantity_name"]) for target in targets]
    citing = [document["coverage"], *document["effects"], *document["relations"]]
    return (
        all(len(set(names)) == len(names) for names in (effects, evidence, known + unknown))
        and all(name in evidence for each in citing for name in each["evidence_refs"])
        and all(each["from"] in effects and each["to"] in effects for each in document["relations"])
        and all(effect in effects and name == BYTE_QUANTITY for effect, name in unknown)
    )
