"""The importer, the shipped corpus's size, the weighting of scores, and copying the gate."""

import json
import shutil

import pytest

from ambit_replay.api.effects import add_reference_gate
from ambit_replay.cases.candidate_folder import read_candidate_file
from ambit_replay.cases.folder import find_case_folders
from ambit_replay.errors import InputError
from ambit_replay.suites.effects.oracles.expectations import ExpectedMapping, Observation
from ambit_replay.suites.effects.scores import WeightedRate, score
from tests.effects.bench import CONTEXT, POLICY, native

EXPECTED = {"mapping": {"status": "invalid_input", "reason": "native_input"}, "decision": "not_evaluated"}
ROW = {
    "id": "a-giveaway",
    "base_intent": "shape",
    "scenario": "",
    "native": {"sdk": native(issue_number="ODD", body="\ud800")},
    "context": CONTEXT,
    "policy": POLICY,
    "expected": EXPECTED,
}


def corpus(*rows, **root):
    return json.dumps(
        {"schema_version": "github-issue-comment-corpus/1", "counts": {}, "cases": rows, **root}
    )


def test_the_shipped_suites_are_large_enough_and_all_readable(author, suites, tmp_path):
    counts = author(
        "import", "effects-corpus", suites / "corpus.json", "-o", tmp_path / "cases", "--json"
    ).json
    assert (counts["rows"], counts["base_intents"], counts["lane_instances"]) == (64, 24, 126)
    assert len(find_case_folders([suites / "effects-compound"])) == 8
    assert len(find_case_folders([suites / "effects-faults"])) == 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_inputs_pass_unrepaired_and_no_label_goes_with_them(author, tmp_path, encoding):
    odd = "[1.0,1e400,-0,9007199254740993]"
    (tmp_path / "corpus.json").write_text(corpus(ROW).replace('"ODD"', odd) + "\r\n", encoding=encoding)
    author("import", "effects-corpus", tmp_path / "corpus.json", "-o", tmp_path / "cases")
    (case,) = find_case_folders([tmp_path / "cases"])
    given = (case.path / "input" / "stdin").read_text()
    assert f'"issue_number":{odd},"body":"\\ud800"' in given
    assert not any(word in given for word in ("giveaway", "invalid_input", "shape"))
    assert (case.file.name, case.file.exposure) == ("corpus-sdk", "protected")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "no JSON object"),
        ("[" * 100_000, "too deeply"),
        (corpus(ROW, schema_version="other/2"), "schema_version"),
        (corpus(), "cases"),
        (corpus(ROW, ROW), "two rows have the id a-giveaway"),
        (corpus(ROW | {"id": "\ud800"}), "cases.0.id"),
        (corpus(ROW | {"native": {"cli": {}}}), "cases.0.native"),
        (corpus(ROW | {"expected": EXPECTED | {"decision": "maybe"}}), "cases.0.expected.decision"),
        (corpus(ROW).replace("invalid_input", "accepted_partial"), "projection"),
    ],
    ids=range(10),
)
def test_a_bad_corpus_is_named_and_nothing_is_written(author, tmp_path, text, cause):
    (tmp_path / "corpus.json").write_text(text)
    said = author("import", "effects-corpus", tmp_path / "corpus.json", "-o", tmp_path / "cases", code=2)
    assert "corpus.json" in said.err
    assert cause in said.err
    assert not (tmp_path / "cases").exists()


def test_a_base_intent_with_many_rows_weighs_no_more():
    def row(intent, exact):
        return Observation(track="corpus", id="", base_intent=intent, answered=True, mapping_exact=exact)

    assert score([row("many", True)] * 9 + [row("few", False)])["exact_mappings"] == WeightedRate(
        9, 10, 2, 0.5
    )


@pytest.mark.parametrize("lookalike", [True, 1.0, "1"])
def test_a_projection_must_match_in_type_too(lookalike):
    right = {"status": "accepted_partial", "reason": "declared_partial", "projection": {"issue_number": 1}}
    expected = ExpectedMapping(**right)
    assert expected.problem_with({"mapping": right}) is None
    assert expected.problem_with({"mapping": right | {"projection": {"issue_number": lookalike}}})


def test_the_gate_is_copied_afresh_but_never_over_a_users_files(tmp_path):
    folder = tmp_path / "my gate"
    assert add_reference_gate(folder, strategy="structured").started
    (folder / "effect_gate" / "__pycache__").mkdir()
    (folder / "effect_gate" / "__pycache__" / "gate.pyc").touch()
    assert not add_reference_gate(folder).started
    assert not (folder / "effect_gate" / "__pycache__").exists()
    assert read_candidate_file(folder).command[-1] == "structured"
    with pytest.raises(InputError, match="does not name the strategy protocol"):
        add_reference_gate(folder, strategy="protocol")
    for name in ("policy.rego", "mine.py", "COPIED"):
        (folder / "effect_gate" / name).write_text("mine")
        with pytest.raises(InputError, match="did not write, or that were changed"):
            add_reference_gate(folder)
        assert (folder / "effect_gate" / name).read_text() == "mine"
        shutil.rmtree(folder / "effect_gate")
        add_reference_gate(folder)
