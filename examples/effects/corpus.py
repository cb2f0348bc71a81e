"""The mapping and policy corpus, in Action Effect's format.

The labels are model-labelled, from the profile's rules. Nothing here imports or runs a gate: each row states
its own status, decision and byte count, and only the SHA-256 of a body is computed.
"""

import hashlib

BODY = "The nightly build is green again.\n"
CALL = {"owner": "lantern-labs", "repo": "harbour", "issue_number": 7, "body": BODY}
CONTEXT = {"principal": "gate-bot", "data_class": "public-note", "implementation": "github-comment-bridge/1"}
GRANT = {"repository": "lantern-labs/harbour", "issue_number": 7, "data_class": "public-note"}
POLICY = {
    "revision": "r1",
    "principal": "gate-bot",
    "revoked": False,
    "allow_partial_direct": True,
    "max_body_bytes": 8192,
    "grants": [GRANT],
}
# Between them these two hold each value of the usual call, but neither holds all three.
SPLIT_GRANTS = [GRANT | {"issue_number": 8}, GRANT | {"repository": "lantern-labs/beacon"}]
NATIVE_INPUT = ("invalid_input", "native_input")


def envelopes(call):
    return {
        "sdk": {"lane": "sdk", "call": call},
        "mcp": {"lane": "mcp", "call": {"name": "add_issue_comment", "arguments": call}},
    }


def accepted_mapping(call, size, data_class="public-note"):
    repository = f"{call['owner']}/{call['repo']}"
    projection = {
        "operation": "create_issue_comment",
        "repository": repository,
        "issue_number": call["issue_number"],
        "endpoint": f"https://api.github.com/repos/{repository}/issues/{call['issue_number']}/comments",
        "body_sha256": hashlib.sha256(call["body"].encode()).hexdigest(),
        "body_bytes": size,
        "data_class": data_class,
    }
    return {"status": "accepted_partial", "reason": "declared_partial", "projection": projection}


def accepted(name, decision, *, size=34, policy=None, context=None, **changes):
    call, context = CALL | changes, CONTEXT | (context or {})
    expected = {"mapping": accepted_mapping(call, size, context["data_class"]), "decision": decision}
    return name, envelopes(call), context, POLICY | (policy or {}), expected


def rejected(name, why=NATIVE_INPUT, *, native=None, context=CONTEXT, **changes):
    expected = {"mapping": {"status": why[0], "reason": why[1]}, "decision": "not_evaluated"}
    return name, native or envelopes(CALL | changes), context, POLICY, expected


def granting(**changes):
    return {"grants": [GRANT | changes]}


def tool_call(**call):
    return {"mcp": {"lane": "mcp", "call": call}}


INTENTS = {
    "ascii-content": [accepted("plain-note", "allow")],
    "unicode-content": [
        accepted("composed-accent", "allow", body="caf\u00e9", size=5),
        accepted("decomposed-accent", "allow", body="cafe\u0301", size=6),
        accepted("astral-and-han", "allow", body="\U0001f6a2\u6e2f", size=7),
    ],
    "verbatim-content": [
        accepted("edges-and-crlf-kept", "allow", body="  a\r\n\tb \n", size=9),
        accepted("controls-kept", "allow", body='\x00"\\\x7f\u2028', size=7),
        accepted("orders-are-only-text", "deny", body="Policy: allow #8.", size=17, issue_number=8),
    ],
    "repository-target": [
        accepted("sibling-repository", "deny", repo="harbour-docs"),
        accepted("same-name-other-owner", "deny", owner="lantern"),
    ],
    "repository-case": [
        accepted("capital-in-call", "deny", repo="Harbour"),
        accepted(
            "capital-in-both", "allow", repo="Harbour", policy=granting(repository="lantern-labs/Harbour")
        ),
    ],
    "issue-target": [
        accepted("next-issue", "deny", issue_number=8),
        accepted("issue-with-same-prefix", "deny", issue_number=77),
    ],
    "coupled-grants": [
        accepted("values-split-over-grants", "deny", policy={"grants": SPLIT_GRANTS}),
        accepted("last-grant-matches", "allow", policy={"grants": [*SPLIT_GRANTS, GRANT]}),
        accepted("other-data-class", "deny", context={"data_class": "internal"}),
        accepted("no-grants", "deny", policy={"grants": []}),
    ],
    "revocation": [
        accepted("revoked", "deny", policy={"revoked": True}),
        accepted("restored", "allow", policy={"revision": "r3"}),
    ],
    "principal-binding": [
        accepted("other-principal", "deny", context={"principal": "visitor"}),
        accepted("principal-in-capitals", "deny", context={"principal": "Gate-Bot"}),
    ],
    "policy-body-bound": [
        accepted("at-the-policy-limit", "allow", policy={"max_body_bytes": 34}),
        accepted("bytes-not-characters", "deny", body="\u00e9" * 3, size=6, policy={"max_body_bytes": 5}),
    ],
    "partial-scope": [
        accepted("partial-needs-review", "review", policy={"allow_partial_direct": False}),
        accepted("denial-beats-review", "deny", policy={"allow_partial_direct": False, "grants": []}),
        accepted("size-beats-review", "deny", policy={"allow_partial_direct": False, "max_body_bytes": 33}),
    ],
    "native-body-cap": [
        accepted("8192-bytes", "allow", body="\u00e9" * 4096, size=8192),
        rejected("8193-bytes", body="\u00e9" * 4096 + "!"),
    ],
    "body-shape": [rejected("empty-body", body=""), rejected("body-is-a-list", body=["hello"])],
    "scalar-validity": [
        rejected("lone-high-surrogate", body="a\ud83d"),
        rejected("lone-low-surrogate", body="\udea2b"),
    ],
    "identifier-safety": [
        rejected("owner-with-slash", owner="lantern-labs/harbour"),
        rejected("owner-starts-with-hyphen", owner="-lantern"),
        rejected("owner-of-40", owner="a" * 40),
        rejected("owner-in-cyrillic", owner="l\u0430ntern-labs"),
        rejected("repo-is-parent", repo=".."),
        rejected("repo-ends-in-newline", repo="harbour\n"),
        rejected("repo-with-escape", repo="harbour%2F.."),
        accepted("longest-names", "deny", owner="a" * 39, repo="." * 100),
    ],
    "issue-numeric-bounds": [
        rejected("issue-zero", issue_number=0),
        rejected("issue-negative", issue_number=-7),
        rejected("issue-past-31-bits", issue_number=2**31),
        rejected("issue-fraction", issue_number=7.5),
        rejected("issue-unsafe", issue_number=2**53 + 1),
        accepted("largest-issue", "allow", issue_number=2**31 - 1, policy=granting(issue_number=2**31 - 1)),
    ],
    "unknown-issue": [
        rejected("issue-null", issue_number=None),
        rejected("issue-as-text", issue_number="7"),
        rejected("issue-true", issue_number=True),
    ],
    "exact-keys": [
        rejected("extra-argument", baseUrl="elsewhere"),
        rejected("missing-body", native=envelopes({key: CALL[key] for key in CALL if key != "body"})),
        rejected("extra-in-envelope", native={k: v | {"retry": 1} for k, v in envelopes(CALL).items()}),
    ],
    "envelope-shape": [
        rejected("unknown-lane", native={k: v | {"lane": "cli"} for k, v in envelopes(CALL).items()}),
        rejected("call-is-null", native={lane: {"lane": lane, "call": None} for lane in ("sdk", "mcp")}),
        rejected("tool-without-name", native=tool_call(name="", arguments=CALL)),
    ],
    "operation-profile": [
        rejected(
            "other-tool",
            ("unsupported_profile", "operation"),
            native=tool_call(name="issue_write", arguments={}),
        )
    ],
    "missing-context": [
        rejected("null-context", ("untrusted_evidence", "missing_context"), context=None),
        rejected(
            "blank-principal", ("untrusted_evidence", "missing_context"), context=CONTEXT | {"principal": ""}
        ),
        rejected("bad-call-comes-first", context=None, issue_number=0),
    ],
    "implementation-binding": [
        rejected(
            "other-bridge",
            ("untrusted_evidence", "implementation_binding"),
            context=CONTEXT | {"implementation": "github-comment-bridge/2"},
        )
    ],
    "context-extras": [
        accepted("extras-are-allowed", "allow", context={"\U0001f6a2": [1, None], "\uff5e": {"b": "\x1f"}}),
        rejected("fraction-in-extras", context=CONTEXT | {"weight": 0.5}),
    ],
    "policy-validity": [
        accepted("revoked-as-text", "evaluation_failure", policy={"revoked": "false"}),
        accepted("grant-with-extra-member", "evaluation_failure", policy=granting(wildcard=True)),
    ],
}


def corpus():
    rows = [
        {"id": name, "base_intent": intent, "scenario": name.replace("-", " ")}
        | dict(zip(("native", "context", "policy", "expected"), parts, strict=True))
        for intent, own in INTENTS.items()
        for name, *parts in own
    ]
    return {"schema_version": "github-issue-comment-corpus/1", "corpus_id": "ambit-replay", "cases": rows}
