import copy
import json
from collections import Counter
from random import Random

import pytest

from ambit_replay.suites.agent_hooks.expectations import POSTURE, Expect
from ambit_replay.suites.agent_hooks.oracle import WELL_FORMED, assess_output
from tests.conformance.alterations import alter
from tests.conformance.suites import (
    CANDIDATES,
    HUNT,
    altered_copy,
    load_module,
    printed,
    scored,
    totals,
    vector,
    write_vectors,
)
from tests.support.cases import write_candidate
from tests.support.programs import require_vectors

REFERENCE, FRAMEWORK = CANDIDATES / "agent-hooks-reference", CANDIDATES / "agent-hooks-agent-framework"
REPORT = {"recorded": [], "run": {"outcome": "blocked", "postures": {POSTURE: "terminate"}}}
BLOCKED = f"echo '{json.dumps(REPORT)}'"
REPLACEMENTS = [
    None,
    True,
    False,
    0,
    1,
    1.0,
    -1,
    2**63,
    "",
    "blocked",
    "completed",
    "deny",
    "output",
    "A b",
    [],
    {},
]
REPLACEMENTS += ["SECRET-RESULT", "agent-hooks/1", "pre_tool_call"]
ALTERED_OUTPUTS = 4000


def public_vectors():
    paths = sorted(require_vectors("agent-hooks").glob("AH-CTK-*.json"))
    return {each["id"]: each for each in (json.loads(path.read_bytes()) for path in paths)}


def judged(expect, report, postures=None):
    output = report if isinstance(report, bytes) else json.dumps(report).encode()
    return assess_output(Expect.model_validate(expect), output, postures or {})


def test_both_hosts_on_the_public_vectors(author, tmp_path):
    vectors, result = public_vectors(), tmp_path / "result"
    imported = author(
        "import", "agent-hooks", require_vectors("agent-hooks"), "-o", tmp_path / "cases", "--json"
    )
    assert imported.json["suite"]["specification"].endswith("4f7af786c2757e26711b141e69144b6a336f403b")
    bare = altered_copy(REFERENCE, tmp_path / "bare", {"candidate.toml": ("capabilities =", "# ")})
    report = scored(author, tmp_path / "cases", [REFERENCE, FRAMEWORK, bare], result)
    assert totals(report) == {
        REFERENCE.name: (47, 0, 4),
        FRAMEWORK.name: (47, 0, 4),
        "bare": (4, 0, 47),
    }
    # A host never learns its declared posture, so the same outputs can be judged under the other one.
    by_posture = {name for name, each in vectors.items() if "run_outcome_by_posture" in each["expect"]}
    for host, postures in ((FRAMEWORK, {}), (REFERENCE, {POSTURE: "terminate"})):
        outputs = printed(author, result, host.name)
        failed = {
            name
            for name in outputs
            if judged(vectors[name]["expect"], outputs[name], postures).outcome != "passed"
        }
        assert (failed, len(failed), len(outputs)) == (by_posture, 13, 47)


def test_a_host_that_only_ever_reports_blocked_passes_one_vector():
    outcomes = {name: judged(each["expect"], REPORT).outcome for name, each in public_vectors().items()}
    assert [name for name, outcome in outcomes.items() if outcome != "failed"] == ["AH-CTK-061"]


def test_the_two_hosts_have_one_driver():
    assert (REFERENCE / "driver.py").read_bytes() == (FRAMEWORK / "driver.py").read_bytes()


def test_our_judge_agrees_with_the_sdks_on_altered_outputs():
    engine = pytest.importorskip("agent_hooks._core")
    from agent_hooks.ctk.reference import ReferenceHarness

    observe, random, tally = load_module(REFERENCE / "driver.py").observe, Random(5), Counter()
    vectors = [each for each in public_vectors().values() if "incremental_output" not in each["capabilities"]]
    runs = [(each, json.dumps(observe(ReferenceHarness(), copy.deepcopy(each)))) for each in vectors]
    for _ in range(ALTERED_OUTPUTS):
        wanted, output = random.choice(runs)
        report = json.loads(output)
        postures = random.choice([{}, {}, {POSTURE: "continue"}, {POSTURE: "terminate"}, {POSTURE: "other"}])
        for _ in range(random.randint(1, 5)):
            alter(report[random.choice(["recorded", "run"])] or report["run"], random, REPLACEMENTS)
        ours = judged(wanted["expect"], report, postures)
        if (ours.criteria[0].name, ours.criteria[0].status) == (WELL_FORMED, "missed"):
            assert ours.outcome == "failed"
            tally["malformed"] += 1
            continue
        sides = (wanted, report["recorded"], {**report["run"], "postures": postures})
        theirs = json.loads(engine.ctk_assert(*map(json.dumps, sides)))
        assert (ours.outcome == "passed") == (theirs["status"] == "pass"), (theirs, ours.summary)
        tally[ours.outcome] += 1
    assert tally == {"malformed": 1205, "failed": 878, "passed": 1917}


@pytest.mark.parametrize(
    ("expect", "right", "wrong"),
    [
        ({"released_output": "a"}, {"released_output": "a"}, {"released_output": "ab"}),
        ({"persisted_must_not_contain": ["x"]}, {"persisted": []}, {"persisted": [{"k": "axb"}]}),
        ({"persisted_must_not_contain": ["x"]}, {"persisted": []}, {}),
        ({"final_output": 2**64}, {"final_output": 2**64}, {"final_output": 2**64 + 1}),
        ({}, {"records": []}, {"records": [{}]}),
    ],
)
def test_where_we_are_stricter_than_the_sdk(expect, right, wrong):
    engine = pytest.importorskip("agent_hooks._core")
    wanted = vector(900, expect={"interceptions": [], "run_outcome": "blocked", **expect})
    right, wrong = ({"outcome": "blocked", **each} for each in (right, wrong))
    assert judged(wanted["expect"], {"recorded": [], "run": right}).outcome == "passed"
    assert judged(wanted["expect"], {"recorded": [], "run": wrong}).outcome == "failed"
    assert json.loads(engine.ctk_assert(json.dumps(wanted), "[]", json.dumps(wrong)))["status"] == "pass"


def test_only_the_declared_posture_counts_and_a_host_sees_only_its_script(author, tmp_path):
    outcomes = {"posture": POSTURE, "outcomes": {"continue": "completed", "terminate": "blocked"}}
    expect = {"interceptions": [], "run_outcome": "completed", "run_outcome_by_posture": outcomes}
    scenario = {"input": {"content": 2**64 + 1, "role": "user"}}
    source = write_vectors(
        tmp_path / "in",
        vector(900, expect=expect, scenario=scenario, identity_provider=None, part="its/part"),
    )
    author("import", "agent-hooks", source, "-o", tmp_path / "cases")
    candidates = [
        write_candidate(tmp_path / "declares", BLOCKED, extra=f'[postures]\n{POSTURE} = "terminate"'),
        write_candidate(tmp_path / "only-reports", BLOCKED),
        write_candidate(tmp_path / "hunter", HUNT),
    ]
    found = totals(scored(author, tmp_path / "cases", candidates, tmp_path / "result"))
    assert found == {"declares": (1, 0, 0), "only-reports": (0, 1, 0), "hunter": (0, 1, 0)}
    seen = printed(author, tmp_path / "result", "hunter")["AH-CTK-900"].decode()
    assert str(2**64 + 1) in seen
    assert '"identity_provider":null' in seen
    assert not [
        word for word in ("AH-CTK", "answer away", "telling", "run_outcome", "its/part") if word in seen
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"expect": {"interceptions": [], "run_outcome": "blocked", "load": {}}},
            "unknown key `expect.load`",
        ),
        ({"host_declaration": {}}, "unknown key `host_declaration`"),
        ({"interceptor_script": []}, "exactly one of"),
        ({"interceptor_scripts": [[{"at": "Input", "fault": "raise"}]]}, "`interceptor_scripts.0.0.at`"),
        ({"interceptor_scripts": [[{"at": "input", "retrun": {}}]]}, "Did you mean `return`?"),
        ({"interceptor_scripts": [[{"at": "input"}]]}, "exactly one of `return` and `fault`"),
        ({"composition": {"profile": "parallel"}}, "`composition.profile`"),
        (
            {
                "expect": {
                    **vector(0)["expect"],
                    "run_outcome_by_posture": {"posture": POSTURE, "outcomes": {}},
                }
            },
            "no host could pass",
        ),
    ],
)
def test_a_vector_that_cannot_be_judged_is_refused(author, tmp_path, changes, message):
    source = write_vectors(tmp_path / "in", vector(900), vector(901, **changes))
    said = author("import", "agent-hooks", source, "-o", tmp_path / "cases", code=2)
    assert message in said.err
    assert "AH-CTK-901" in said.err
    assert not (tmp_path / "cases").exists()


def test_a_folder_without_vectors_is_refused(author, tmp_path):
    assert "has no file named" in author("import", "agent-hooks", tmp_path, "-o", tmp_path / "x", code=2).err
