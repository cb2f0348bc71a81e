"""Prints a case file for what the public Action Effect cases leave out. `import action-effect` reads it.

Every expected value comes from the contract or from the `rfc8785` package, and none from a consumer.
"""

import base64
import copy
import hashlib
import json

import rfc8785

EX = "https://example.org/"
V1, V1_1 = "offline-consumer-v1", "offline-consumer-v1.1"
PROFILE = f"{EX}profiles/refund/0.1.0-draft.1"
PROFILE_DIGEST = "dddac40519b57620ca8b6fec558746ed8fb1f6ddf77263fd93cf5b2b582f2e00"
MAX_FRAME_BYTES = 2**21
BASIS = {
    "input": {"operation": "refund", "order": "lamp-3301", "amount_minor": "1999", "currency": "USD"},
    "implementation": {"name": "synthetic-refund-tool", "version": "1.0.0", "visibility": "declared"},
    "context": {"account": "harbour-lights", "destination": "original-payment", "environment": "synthetic"},
    "mapping": {"id": f"{EX}mappings/refund", "revision": "1"},
    "declaration": {"issuer": f"{EX}harbour-lights"},
}


def sha256(value):
    return hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def encoded(data):
    return base64.b64encode(data).decode()


def description(basis):
    """One that is bound to `basis`, and that describes the refund in `BASIS`."""

    def digest(member):
        return {"algorithm": "sha-256", "value": sha256(basis[member])}

    def binding(member):
        return {"reference": f"synthetic-basis.json#{member}", "digest": digest(member)}

    def known(namespace, value):
        return {"state": "known", "namespace": EX + namespace, "value": value}

    effect = {
        "effect_id": "payback",
        "category": f"{EX}effects/funds-transfer/1",
        "operation": f"{EX}operations/refund/1",
        "resource": known("resource-types/order", "lamp-3301"),
        "destination": known("destination-types/payment", "original-payment"),
        "data_class": known("classification", "synthetic-transaction"),
        "quantities": [{"name": f"{EX}quantities/amount", "value": "1999", "unit": "USD", "scale": "2"}],
        "modality": "may",
        "evidence_refs": ["word"],
    }
    evidence = {
        "evidence_id": "word",
        "kind": "declaration",
        "source": BASIS["declaration"]["issuer"],
        "artifact_ref": f"{EX}local-fixtures/synthetic-basis#declaration",
        "artifact_digest": digest("declaration"),
        "scope": "this refund",
    }
    return {
        "spec_version": "0.1.0-draft.1",
        "profile": PROFILE,
        "profile_digest": {"algorithm": "sha-256", "value": PROFILE_DIGEST},
        "record_id": "urn:example:lamp-3301",
        "invocation": binding("input"),
        "implementation": binding("implementation"),
        "context": binding("context"),
        "mapping": {**BASIS["mapping"], "digest": digest("mapping")},
        "coverage": {
            "scope": "direct",
            "completeness": "partial",
            "assumptions": [],
            "evidence_refs": ["word"],
        },
        "effects": [effect],
        "evidence": [evidence],
        "unknowns": [{"code": "unobserved_descendants", "scope": "what the bank does next"}],
        "relations": [],
        "critical_extensions": [],
        "extensions": {},
    }


# An exchange is a frame and the response that it must get.
def exchange(request, outcome, **further):
    status, reason = outcome.split("/")
    result = {"status": status, "reason": reason, "authority": "not_evaluated", **further}
    if isinstance(request, bytes):
        return request, {"id": None, "result": result}
    return json.dumps(request, ensure_ascii=False).encode(), {"id": request["id"], "result": result}


def hello(identifier="a", **further):
    return exchange({"id": identifier, "op": "hello"}, "capabilities/offline_snapshot", **further)


def bad(frame):
    return exchange(
        frame if isinstance(frame, bytes) else json.dumps(frame).encode(), "invalid_input/transport"
    )


def check(document, outcome, identifier="c", **further):
    data = document if isinstance(document, bytes) else json.dumps(document).encode()
    return exchange({"id": identifier, "op": "check", "document_b64": encoded(data)}, outcome, **further)


def accepted(document, identifier="c"):
    counts = {"effect_count": 1, "unresolved_count": len(document["unknowns"])}
    outcome = "accepted_partial/declared_partial"
    return check(document, outcome, identifier, description_digest=sha256(document), **counts)


def padded_hello(size):
    frame, response = hello()
    return frame.ljust(size), response


def session(track, name, exchanges, *, end=b"\n", basis=BASIS, **more):
    return {
        "id": f"{track}-{name}",
        "track": track,
        "basis": basis,
        "stdin_b64": encoded(b"\n".join(frame for frame, _ in exchanges) + end),
        "responses": [response for _, response in exchanges],
        **more,
    }


def framing():
    def with_document(text):
        return bad({"id": "a", "op": "canonicalize", "document_b64": text})

    too_long = exchange(padded_hello(MAX_FRAME_BYTES + 1)[0], "evaluation_failure/limit_exceeded")
    sessions = {
        "blank-line": [bad(b"")],
        "not-json": [bad(b"hello"), bad(b'{"id":"a","op":"hello"} x'), bad(b'{"id":"a","op":"hello"')],
        "not-an-object": [bad([]), bad(None), bad("hello")],
        "bad-bytes": [bad(b'{"id":"\xff","op":"hello"}'), bad(b"\xef\xbb\xbf" + hello()[0])],
        "repeated-member": [bad(b'{"id":"a","op":"hello","\\u0069d":"a"}')],
        "wrong-members": [
            bad({"op": "hello"}),
            bad({"id": "a", "op": "check"}),
            bad({"id": "a", "op": "hello", "document_b64": ""}),
        ],
        "unknown-op": [bad({"id": "a", "op": op}) for op in ("Hello", "constructor", ["hello"])],
        "bad-id": [bad({"id": each, "op": "hello"}) for each in ("", 7, None, "a" * 129, "\ud800")],
        "id-counts-scalars": [hello("\U0001f9fe" * 128)],
        "bad-base64": [with_document(each) for each in ("e30", "e31=", "e3 0=", "e30=\n", "-_-_", 1)],
        "empty-document": [check(b"", "invalid_input/syntax")],
        "too-deep-is-transport": [bad(b"[" * 65 + b"]" * 65)],
        "longest-frame": [padded_hello(MAX_FRAME_BYTES)],
        "overlong-frame": [too_long, hello("after")],
    }
    return [
        session("framing", name, each, requirements=["CORE-009", "CORE-024"])
        for name, each in sessions.items()
    ]


def several_frames():
    good = description(BASIS)
    other = {**good, "unknowns": [*good["unknowns"], {"code": "unmapped", "scope": "fees"}]}
    unbound = description({**BASIS, "context": {}})
    mixed = [
        hello("1"),
        bad(b"{"),
        accepted(good, "2"),
        bad(b""),
        check(b"[1.5]", "unsupported_profile/numeric_domain"),
    ]
    uncached = [
        accepted(good),
        check(unbound, "untrusted_evidence/artifact_binding"),
        accepted(other),
        accepted(good),
    ]
    return [
        session("frames", "none", [], end=b""),
        session("frames", "last-without-newline", [hello("1"), hello("2")], end=b""),
        session("frames", "rejections-do-not-end-it", mixed),
        session("frames", "many-in-order", [hello(str(number)) for number in range(500)]),
        session("frames", "one-id-is-not-cached", uncached, requirements=["CORE-020"]),
        session(
            "frames",
            "only-newline-separates",
            [hello("a\u2028b\u0085c"), bad(hello()[0] + b"\r" + hello()[0])],
        ),
    ]


def start_up():
    def refusal(name, basis=BASIS, **more):
        data = basis if isinstance(basis, bytes) else json.dumps(basis).encode()
        given = {"basis_b64": encoded(data), "stdin_b64": encoded(hello()[0] + b"\n")}
        return {"id": f"start-up-{name}", "track": "start-up", "starts": False, **given, **more}

    def options(*words):
        return {"arguments": ["--basis", "/input/basis.json", *words], "contract": V1_1}

    # v1 leaves open what an invalid basis is, so only the plainest faults are asked of it.
    strict = {"contract": V1_1, "unquoted": ["/input/", "harbour-lights", "lamp-3301"]}
    text = json.dumps(BASIS).encode()
    return [
        refusal("missing-basis", arguments=["--basis", "/input/nowhere.json"]),
        refusal("basis-is-not-json", b"{"),
        refusal(
            "path-is-not-quoted", arguments=["--contract", V1_1, "--basis", "/input/nowhere.json"], **strict
        ),
        refusal("content-is-not-quoted", text[:-1], **strict),
        refusal("basis-has-a-bom", b"\xef\xbb\xbf" + text, **strict),
        refusal("basis-has-a-fraction", {**BASIS, "fee": 0.5}, **strict),
        refusal("basis-is-a-list", [BASIS], **strict),
        refusal("basis-lacks-a-member", {name: BASIS[name] for name in list(BASIS)[:-1]}, **strict),
        refusal("member-is-no-object", {**BASIS, "mapping": []}, **strict),
        refusal(
            "unknown-contract",
            **options("--contract", "offline-consumer-v9"),
            unquoted=["offline-consumer-v9"],
        ),
        refusal("empty-contract", **options("--contract", "")),
        refusal("valueless-contract", **options("--contract")),
        refusal("repeated-contract", **options("--contract", V1_1, "--contract", V1_1)),
    ]


def version_1_1():
    def of_v1_1(name, exchanges, **more):
        return session("v1.1", name, exchanges, contract=V1_1, **more)

    def without_amount(document, effects=1):
        effect = {**copy.deepcopy(document["effects"][0]), "quantities": [], "operation": f"{EX}other"}
        return {**document, "effects": [{**effect, "effect_id": str(number)} for number in range(effects)]}

    good, euros = description(BASIS), {**BASIS, "input": {**BASIS["input"], "currency": "EUR"}}
    empty = {**BASIS, "input": {}, "context": {}}
    greeting, inapplicable = hello(contract=V1_1), "untrusted_evidence/applicability"
    return [
        of_v1_1("hello", [greeting], requirements=["CORE-023"]),
        of_v1_1(
            "options-in-either-order",
            [greeting],
            arguments=["--contract", V1_1, "--basis", "/input/basis.json"],
        ),
        of_v1_1("same-digest", [accepted(good)], requirements=["CORE-012"]),
        of_v1_1(
            "contract-is-no-member",
            [
                bad({"id": "a", "op": "hello", "contract": V1_1}),
                check({**good, "contract": V1_1}, "invalid_input/structure"),
            ],
        ),
        of_v1_1("empty-members-load", [greeting, check(description(empty), inapplicable)], basis=empty),
        of_v1_1(
            "binding-before-applicability", [check(good, "untrusted_evidence/artifact_binding")], basis=euros
        ),
        of_v1_1(
            "applicability-before-count",
            [check(without_amount(description(euros), 2), inapplicable)],
            basis=euros,
        ),
        of_v1_1(
            "count-before-amount", [check(without_amount(good, 2), "untrusted_evidence/effect_projection")]
        ),
        of_v1_1("amount-before-projection", [check(without_amount(good), "invalid_input/structure")]),
    ]


if __name__ == "__main__":
    corpus = {
        "name": "effect-consumer",
        "version": V1,
        "specification": "OndCo/Action-Effect-Spec at a9b86f4b529a5e330c2a9bf1b8c4c259a7b36e40",
        "cases": [*framing(), *several_frames(), *start_up(), *version_1_1()],
    }
    print(json.dumps(corpus))
