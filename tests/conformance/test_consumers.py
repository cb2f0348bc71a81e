"""The two consumers, against each other and against our own corpus."""

import base64
import json
from collections import Counter
from random import Random

import rfc8785

from ambit_replay.suites.action_effect.responses import REASONS
from tests.conformance.alterations import alter, places
from tests.conformance.suites import JAVASCRIPT, PYTHON, corpus, printed, scored, totals, write_case_file

EX, AMOUNT = corpus.EX, f"{corpus.EX}quantities/amount"
WORDS = [
    None,
    True,
    0,
    -1,
    2**53,
    0.5,
    "",
    "0",
    "-0",
    "19",
    [],
    {},
    [""],
    "__proto__",
    "\ud800",
    "\U0001f9fe",
]
WORDS += ["observed", "transitive", "bounded_claim", "review", "unmapped", "unknown_quantity", AMOUNT, [EX]]
WORDS += [
    {"state": "none"},
    {"state": "unknown", "reason": "r"},
    {EX: 1},
    {"no uri": 1},
    ["word"],
    ["payback"],
]
URI_PARTS = [
    "a:",
    "//",
    "/",
    "[",
    "]",
    "::",
    ":",
    "1",
    "ffff",
    "1.2.3.4",
    "01",
    "v1.",
    "%",
    "%2f",
    "%25e",
    "@",
    "#",
    "?",
    "x",
    " ",
    "é",
    "\n",
]
HOST_PARTS = ["::", ":", "1:", "ab:", "1:2:3:", "f", "12345", "1.2.3.4", "1.2.3.04", "V1.", "%25e"]
BYTES = [
    b"[",
    b"]",
    b"{",
    b'"',
    b"\\",
    b",",
    b"\xff",
    b"\xed\xa0\x80",
    b"\\u",
    b"e1",
    b"-",
    b"0",
    b"\t",
    b"\0",
    b"[" * 70,
]
CHARACTERS = '\0\x1f"\\/a1\x7f\x80é\u2028\ufb33\ufeff\uffff\U0001f600'
BASES_TRIED, FRAMES_EACH = 12, 500


def joined(random, parts, most):
    return "".join(random.choices(parts, k=random.randint(0, most)))


def any_json(random, depth=3):
    if depth and random.random() < 0.6:
        items = [any_json(random, depth - 1) for _ in range(random.randrange(5))]
        return items if random.random() < 0.3 else {joined(random, CHARACTERS, 2): each for each in items}
    return random.choice([None, False, 2**53 - 1, -7, joined(random, CHARACTERS, 6)])


def any_description(random, basis):
    document = json.loads(json.dumps(corpus.description(basis)))
    effect, target = document["effects"][0], {"effect_id": "payback", "quantity_name": AMOUNT}
    changes = [
        lambda: effect.update(quantities=[]),
        lambda: document["unknowns"].append({"code": "unknown_quantity", "scope": "s", "target": target}),
        lambda: effect.update(occurrence_ref="o", modality=random.choice(["may", "observed"])),
        lambda: document["effects"].append({**effect, "effect_id": "second"}),
        lambda: document["relations"].append(
            {"from": "payback", "to": "payback", "kind": EX, "evidence_refs": []}
        ),
        lambda: document.update(record_id=random.choice(["a:", "a://"]) + joined(random, URI_PARTS, 4)),
        lambda: document.update(record_id=f"a://[{joined(random, HOST_PARTS, 5)}]"),
        lambda: document.update(extensions={EX: any_json(random)}),
        lambda: document.update(critical_extensions=[EX]),
        lambda: document.update(profile=EX),
        lambda: document["profile_digest"].update(value="0" * 64),
    ]
    for change, chance in zip(
        changes, [0.2, 0.2, 0.05, 0.05, 0.05, 0.2, 0.15, 0.2, 0.02, 0.02, 0.02], strict=True
    ):
        if random.random() < chance:
            change()
    for _ in range(random.choice([0, 0, 1, 1, 2])):
        alter(document, random, WORDS)
    return document


def damaged(random, data):
    at = random.randrange(len(data) + 1)
    return data[:at] + random.choice([b"", *BYTES]) + data[at + random.randrange(2) :]


def any_frame(random, basis, number):
    op = random.choice(["check", "check", "check", "canonicalize"])
    value = any_description(random, basis) if op == "check" else any_json(random)
    data = json.dumps(value, ensure_ascii=random.random() < 0.5).encode(errors="surrogatepass")
    data = damaged(random, data) if random.random() < 0.15 else data
    request = {"id": str(number), "op": op, "document_b64": corpus.encoded(data)}
    if random.random() < 0.03:
        alter(request, random, [*WORDS, "hello"])
    frame = json.dumps(request).encode()
    return damaged(random, frame) if random.random() < 0.03 else frame


def any_basis(random, number):
    basis = json.loads(json.dumps(corpus.BASIS))
    if number % 3 == 1:
        del basis["input"]["amount_minor"]
    if number % 3 == 2:
        member, key = random.choice(list(places(basis[random.choice(list(basis))])))
        member[key] = random.choice([None, "", "007", 1999, "1" * 13])
    return basis


def test_no_disagreement_on_generated_documents(author, tmp_path):
    random, sent, rows = Random(5), {}, []
    for number in range(BASES_TRIED):
        basis = any_basis(random, number)
        sent[str(number)] = frames = [any_frame(random, basis, each) for each in range(FRAMES_EACH)]
        session = {"stdin_b64": corpus.encoded(b"\n".join(frames)), "responses": [], "basis": basis}
        rows.append({"id": str(number), "contract": [corpus.V1, corpus.V1_1][number % 2], **session})
    author("import", "action-effect", write_case_file(tmp_path, rows), "-o", tmp_path / "cases")
    scored(author, tmp_path / "cases", [PYTHON, JAVASCRIPT], tmp_path / "result")
    outputs = [printed(author, tmp_path / "result", each.name) for each in (PYTHON, JAVASCRIPT)]
    reasons = Counter()
    for name, frames in sent.items():
        answers = [map(json.loads, output[name].splitlines()) for output in outputs]
        for frame, one, other in zip(frames, *answers, strict=True):
            assert one == other, frame
            reasons[one["result"]["reason"]] += 1
            if canonical := one["result"].get("canonical_b64"):
                document = json.loads(base64.b64decode(json.loads(frame)["document_b64"]))
                assert base64.b64decode(canonical) == rfc8785.dumps(document)
    # The documents reach every stage, and fault neither consumer.
    assert reasons.keys() == {each for some in REASONS.values() for each in some} - {
        "offline_snapshot",
        "internal_error",
    }


def test_both_pass_our_own_corpus(author, tmp_path):
    rows = [*corpus.framing(), *corpus.several_frames(), *corpus.start_up(), *corpus.version_1_1()]
    author("import", "action-effect", write_case_file(tmp_path, rows), "-o", tmp_path / "cases")
    report = scored(author, tmp_path / "cases", [PYTHON, JAVASCRIPT], tmp_path / "result")
    assert totals(report) == {PYTHON.name: (42, 0, 0), JAVASCRIPT.name: (42, 0, 0)}
    assert report["agreements"][0]["agreed"] == 42
