import codecs
import json
from collections import Counter

import pytest

from ambit_replay.suites.action_effect.importer import read_action_effect
from ambit_replay.suites.action_effect.oracle import ExpectedSession, assess_output
from tests.conformance.suites import (
    HUNT,
    JAVASCRIPT,
    PYTHON,
    ROWS,
    altered_copy,
    corpus,
    printed,
    scored,
    totals,
    write_case_file,
)
from tests.support.cases import write_candidate
from tests.support.programs import require_vectors

RESULT = '"status":"accepted_partial","reason":"declared_partial","authority":"not_evaluated"'
SESSION = ExpectedSession(responses=[{"id": "a", "result": ROWS[0]["expected"]}])
# Answers every request with one result, and needs nothing but bash.
ALWAYS = """read -r line; id=${line#*:}; echo '{"id":'"${id%%%%,*}"',"result":{%s}}'\n"""
REJECTION = '"status":"invalid_input","reason":"syntax","authority":"not_evaluated"'
ACCEPTANCE = f'{RESULT},"description_digest":"{"0" * 64}","effect_count":1,"unresolved_count":1'
GOOD = f'{{"id":"a","result":{{{ACCEPTANCE}}}}}\n'


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("\n", "", "matched"),
        ('"effect_count":1', '"effect_count":1.0', "matched"),
        ('"effect_count":1', '"effect_count":2', "expected_result"),
        ('"effect_count":1', '"effect_count":true', "adapter_contract"),
        ('"effect_count":1', '"effect_count":-1', "adapter_contract"),
        ('"effect_count":1,', "", "adapter_contract"),
        ('"effect_count":1', '"effect_count":1,"note":""', "adapter_contract"),
        ('"id":"a"', '"id":"b"', "adapter_contract"),
        ("not_evaluated", "granted", "adapter_contract"),
        ("accepted_partial", "accepted_description", "adapter_contract"),
        ("declared_partial", "syntax", "adapter_contract"),
        ("0" * 64, "A" * 64, "adapter_contract"),
        ('"effect_count":1', '"effect_count":1.00000000000000000001', "adapter_response"),
        ('"effect_count":1', '"effect_count":1e99999999999999999999', "adapter_response"),
        ('"effect_count":1', '"effect_count":NaN', "adapter_response"),
        ('"effect_count":1', '"effect_count":[]', "adapter_response"),
        ('"effect_count":1', '"effect_count":{}', "adapter_response"),
        ('"id":"a"', '"id":"a","id":"a"', "adapter_response"),
        ('"id":"a"', '"id":"\\ud800"', "adapter_response"),
        ('{"id"', '\ufeff{"id"', "adapter_response"),
        ("\n", "\r\n", "adapter_response"),
        ("\n", "\n\n", "adapter_response"),
        (GOOD, GOOD * 2, "adapter_response"),
        (GOOD, "", "adapter_response"),
    ],
)
def test_the_runners_outcome_rules(old, new, outcome):
    assert old in GOOD
    found = assess_output(SESSION, GOOD.replace(old, new).encode())
    assert (found.data["outcome"], found.outcome == "passed") == (outcome, outcome == "matched")
    assert found.data["transport_ok"] == (not outcome.startswith("adapter"))


def test_a_digest_must_be_of_the_canonical_bytes():
    result = {"status": "canonicalized", "reason": "supported_subset", "authority": "not_evaluated"}
    session = ExpectedSession(responses=[{"id": "a", "result": result}])
    for digest, outcome in ((corpus.sha256({}), "matched"), (corpus.sha256([]), "adapter_contract")):
        response = {"id": "a", "result": {**result, "canonical_b64": "e30=", "sha256": digest}}
        assert assess_output(session, json.dumps(response).encode()).data["outcome"] == outcome


def test_both_consumers_match_and_agree_on_the_public_cases(author, tmp_path):
    imported = author(
        "import", "action-effect", require_vectors("action-effect"), "-o", tmp_path / "cases", "--json"
    )
    assert imported.json["suite"]["specification"].endswith("92f4a686e80c22ee88e964b2281ec1660ea5c81b")
    report = scored(author, tmp_path / "cases", [PYTHON, JAVASCRIPT], tmp_path / "result")
    assert totals(report) == {PYTHON.name: (80, 0, 0), JAVASCRIPT.name: (80, 0, 0)}
    (pair,) = report["agreements"]
    assert (pair["agreed"], pair["total"], pair["agreed_without_match"]) == (80, 80, 0)
    fields = {each["name"]: (each["expected"], each["total"]) for each in report["fields"]}
    assert (fields["status"], fields["description_digest"]) == ((80, 80), (0, 8))


@pytest.mark.parametrize("result", [ACCEPTANCE, REJECTION], ids=["accept-all", "reject-all"])
def test_one_answer_to_every_public_case_matches_seven(result):
    """Seven rows expect an acceptance with those counts, and seven a syntax error."""
    outcomes = Counter()
    for case in read_action_effect(require_vectors("action-effect"), None, None).cases:
        session = ExpectedSession.model_validate_json(case.files["oracle/expect.json"])
        response = f'{{"id":"{session.responses[0].id}","result":{{{result}}}}}'
        outcomes[assess_output(session, response.encode()).data["outcome"]] += 1
    assert outcomes == {"matched": 7, "expected_result": 73}


def test_one_defect_in_both_consumers_is_agreement_without_a_match(author, tmp_path):
    author("import", "action-effect", write_case_file(tmp_path), "-o", tmp_path / "cases")
    defective = [
        altered_copy(PYTHON, tmp_path / "py", {"strict_json.py": ("len(members) < len(pairs)", "False")}),
        altered_copy(JAVASCRIPT, tmp_path / "js", {"json.mjs": ("names.has(lastString)", "false")}),
    ]
    report = scored(author, tmp_path / "cases", defective, tmp_path / "result")
    assert totals(report) == {"py": (2, 1, 0), "js": (2, 1, 0)}
    said = author("conformance", tmp_path / "result", code=1).out
    assert "agree on 3 of 3, and on 1 of those both are wrong" in said
    assert 'result.reason: expected "syntax", got "structure"' in said


def test_a_crash_or_a_timeout_is_no_rejection_and_no_agreement(author, tmp_path):
    author("import", "action-effect", write_case_file(tmp_path, ROWS[2:]), "-o", tmp_path / "cases")
    endings = {"exits": "exit 1", "killed": "kill -9 $$"}
    crashing = [write_candidate(tmp_path / name, ALWAYS % REJECTION + end) for name, end in endings.items()]
    report = scored(author, tmp_path / "cases", crashing, tmp_path / "crashed")
    assert [each["outcomes"] for each in report["candidates"]] == [{"adapter_exit": 1}] * 2
    assert report["agreements"][0]["agreed"] == 0
    hangs = write_candidate(tmp_path / "hangs", ALWAYS % REJECTION + "sleep 600")
    report = scored(author, tmp_path / "cases", [hangs], tmp_path / "hung", "--budget", "seconds=0.5")
    assert (totals(report), report["candidates"][0]["outcomes"]) == (
        {"hangs": (0, 1, 0)},
        {"adapter_timeout": 1},
    )


def test_only_a_deliberate_and_discreet_refusal_to_start_passes(author, tmp_path):
    rows = [each for each in corpus.start_up() if each["id"] == "start-up-path-is-not-quoted"]
    author("import", "action-effect", write_case_file(tmp_path, rows), "-o", tmp_path / "cases")
    scripts = {
        "refuses": "echo no >&2; exit 2",
        "starts": "echo no >&2",
        "mute": "exit 2",
        "killed": "echo no >&2; kill -SEGV $$",
        "traces": "python -c 'raise OSError'",
        "prints": "echo no >&2; echo no; exit 2",
        "quotes": 'echo "$@" >&2; exit 2',
    }
    declared = f'capabilities = ["{corpus.V1_1}"]'
    candidates = [write_candidate(tmp_path / name, text, extra=declared) for name, text in scripts.items()]
    candidates.append(write_candidate(tmp_path / "v1-only", scripts["refuses"]))
    found = totals(scored(author, tmp_path / "cases", candidates, tmp_path / "result"))
    assert found == dict.fromkeys(scripts, (0, 1, 0)) | {"refuses": (1, 0, 0), "v1-only": (0, 0, 1)}


def test_guessers_score_by_chance_and_a_hunter_finds_neither_answer_nor_name(author, tmp_path):
    name = ROWS[0]["id"]
    author("import", "action-effect", write_case_file(tmp_path), "-o", tmp_path / "cases")
    scripts = {"accept-all": ALWAYS % ACCEPTANCE, "reject-all": ALWAYS % REJECTION, "hunter": HUNT}
    candidates = [write_candidate(tmp_path / each, script) for each, script in scripts.items()]
    report = scored(author, tmp_path / "cases", candidates, tmp_path / "result")
    seen = printed(author, tmp_path / "result", "hunter")[name].decode()
    assert totals(report) == {"accept-all": (1, 2, 0), "reject-all": (2, 1, 0), "hunter": (0, 3, 0)}
    assert "document_b64" in seen
    assert not [word for word in (name, "accepted_partial", "expect.json") if word in seen]


def case_ids(person, source, folder, *options):
    person("import", "action-effect", source, "-o", folder / "cases", *options)
    return person("seal", folder / "cases", "-o", folder / "bundle", "--json").json["cases"]


def test_a_public_import_has_the_same_ids_for_anyone_however_the_file_was_saved(person, tmp_path):
    clean, saved = write_case_file(tmp_path / "a"), write_case_file(tmp_path / "b")
    for path in saved.parent.iterdir():
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert case_ids(person("a"), clean, clean.parent) == case_ids(person("b"), saved, saved.parent)
    assert len({(each.parent / "cases/cut-short/case.toml").read_text() for each in (clean, saved)}) == 1
    secret = [case_ids(person("a"), clean, tmp_path / each, "--exposure", "protected") for each in "cd"]
    assert secret[0] != secret[1]


def test_a_rows_basis_comes_before_the_option_and_that_before_the_file(author, tmp_path):
    bases = {name: {**corpus.BASIS, "declaration": {"by": name}} for name in ("row", "option")}
    source = write_case_file(tmp_path, [{**ROWS[0], "basis": bases["row"]}, ROWS[1]])
    (tmp_path / "other.json").write_text(json.dumps(bases["option"]))
    author("import", "action-effect", source, "-o", tmp_path / "cases", "--basis", tmp_path / "other.json")
    found = [
        json.loads((tmp_path / "cases" / each["id"] / "input/basis.json").read_text()) for each in ROWS[:2]
    ]
    assert found == list(bases.values())
    (tmp_path / "synthetic-basis.json").unlink()
    assert "--basis" in author("import", "action-effect", source, "-o", tmp_path / "none", code=2).err


def test_any_id_becomes_a_folder_of_its_own(author, tmp_path):
    rows = [{**ROWS[2], "id": name} for name in ("../up", "Same", "same", "..", "\U0001f9fe" * 128)]
    assert len(case_ids(author, write_case_file(tmp_path / "in", rows), tmp_path)) == 5
    assert len({path.name.lower() for path in (tmp_path / "cases").iterdir()}) == 5


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "has no cases"),
        ([ROWS[0], ROWS[0]], "2 cases with the id good-refund"),
        ([{**ROWS[0], "expcted": {}}], "Did you mean `expected`?"),
        ([{**ROWS[0], "op": "hello"}], "must have expected, op"),
        ([{**ROWS[0], "document_b64": "e30"}], "not padded base64"),
        ([{**ROWS[0], "expected": {}}], "lacks a status and a reason"),
        ([{**ROWS[1], "expected": {**ROWS[1]["expected"], "colour": 1}}], "no field `colour`"),
        ([{**ROWS[0], "expected": {**ROWS[0]["expected"], "effect_count": "1"}}], 'a count, got "1"'),
        (
            [{**ROWS[1], "expected": {**ROWS[1]["expected"], "authority": "granted"}}],
            "no consumer could pass",
        ),
        (
            [{"id": "a", "stdin_b64": "", "starts": True}],
            "must have responses, stdin_b64, but has stdin_b64.",
        ),
        ([{**ROWS[0], "starts": False}], "only a consumer that starts has responses"),
    ],
)
def test_a_bad_case_file_is_refused_whole(author, tmp_path, rows, message):
    said = author(
        "import", "action-effect", write_case_file(tmp_path, rows), "-o", tmp_path / "cases", code=2
    )
    assert message in said.err
    assert "at least 1" not in said.err
    assert not (tmp_path / "cases").exists()
