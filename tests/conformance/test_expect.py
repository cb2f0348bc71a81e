import json

import pytest

from ambit_replay.oracles.kinds.expect.assertions import Assertions, evaluate
from ambit_replay.oracles.kinds.expect.values import load
from tests.support.cases import candidate_flags, write_case

ANSWER = {
    "n": 1,
    "big": 2**64,
    "none": None,
    "a.b": {"list": [{"x": 1, "y": 2}]},
    "note": 'say "secret"',
    "log": [{"is": "open"}, {"is": "read", "size": 3}, {"is": "read", "size": 4}, {"is": "close"}],
}
MODES = {"mode": {"values": {"one": {"equals": {"n": 1}}, "two": {"equals": {"n": 2}}}}}


def events(*expected, **more):
    listed = [{"name": each} if isinstance(each, str) else each for each in expected]
    return {"events": {"log": {"key": "is", **({"expected": listed} if listed else {}), **more}}}


def faults(wanted, postures=None):
    criteria = list(evaluate(Assertions.model_validate(wanted), ANSWER, postures or {}))
    assert criteria
    return [each.detail for each in criteria if each.status != "met"]


@pytest.mark.parametrize(
    "wanted",
    [
        {"equals": {"": ANSWER, "big": 2**64, "none": None, '["a.b"].list[0].y': 2}},
        {"subset": {"": {"a.b": {"list": [{"x": 1}]}}}},
        {"present": ["none"], "absent": ["log.0", "log[4]", "n.x"]},
        {"must_contain": ['"size":3', 'say "secret"'], "must_not_contain": ["Secret"]},
        {"within": {"log": {"must_not_contain": ["secret"]}}},
        events("open", "read", "read", "close", never=["write"]),
        events({"name": "read", "equals": {"size": 3}}, "close", strict=False),
    ],
)
def test_what_holds_passes(wanted):
    assert faults(wanted) == []


@pytest.mark.parametrize(
    ("wanted", "fault"),
    [
        ({"equals": {"n": True}}, "n: expected true, got 1"),
        ({"equals": {"n": 1.0}}, "n: expected 1.0, got 1"),
        ({"equals": {"big": 2**64 + 1}}, f"big: expected {2**64 + 1}, got {2**64}"),
        ({"equals": {"gone": None}}, "gone: expected null, got nothing"),
        ({"equals": {'["a.b"]': {"list": [{"x": 1}]}}}, '["a.b"].list[0].y: expected nothing, got 2'),
        ({"subset": {"log[1]": {"size": 4}}}, "log[1].size: expected 4, got 3"),
        ({"absent": ["none"]}, "none: expected nothing, got null"),
        ({"must_not_contain": ['"secret"']}, "expected it to not contain"),
        ({"within": {"log": {"must_contain": ["secret"]}}}, 'log: expected it to contain "secret"'),
        ({"within": {"gone": {"must_not_contain": ["x"]}}}, "gone: expected a value, got nothing"),
        (events("open", "close"), 'log: expected ["open","close"], got ["open","read","read","close"]'),
        (events("close", "open", strict=False), "in that order"),
        (events({"name": "read", "equals": {"size": 4}}, strict=False), "log[1].size: expected 4, got 3"),
        (events(never=["read"]), 'log: expected no "read"'),
        ({"events": {"n": {"key": "is", "never": ["x"]}}}, "n: expected a list of events, got 1"),
    ],
)
def test_a_failure_shows_the_path_what_was_expected_and_what_came(wanted, fault):
    (found,) = faults(wanted)
    assert fault in found


def test_a_posture_picks_one_outcome():
    assert faults({"by_posture": MODES}, {"mode": "one"}) == []
    assert faults({"by_posture": MODES}, {"mode": "two"}) == ["n: expected 2, got 1"]
    assert faults({"by_posture": {"mode": {**MODES["mode"], "default": "two"}}}) == ["n: expected 2, got 1"]
    for undeclared in ({}, {"mode": "three"}):
        assert "the posture mode: expected one of" in faults({"by_posture": MODES}, undeclared)[0]


@pytest.mark.parametrize(
    "text", [b'{"a":1,"a":1}', b"NaN", b"1e999", b'"\\ud800"', b'"\xff"', b"[" * 100_000]
)
def test_ambiguous_json_is_refused(text):
    with pytest.raises(ValueError, match=r"repeats|finite|surrogate|UTF-8|nested"):
        load(text)


def expect_case(folder, wanted, settings=""):
    text = wanted if isinstance(wanted, bytes) else json.dumps(wanted).encode()
    return write_case(
        folder, tables=f'[oracle]\nkind = "expect"\n{settings}', files={"oracle/expect.json": text}
    )


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"must_contian": ["x"]}, "Did you mean `must_contain`?"),
        (events({"name": "open", "matches": "x"}), "unknown key"),
        ({}, "asserts nothing"),
        (events(), "needs `expected` or `never`"),
        ({"equals": {"a[-1]": 1}}, "is not a path"),
        (b"{", "is not valid JSON"),
        (b"\r\n", "it is empty"),
    ],
)
def test_expectations_that_cannot_be_used_stop_the_seal(author, tmp_path, wanted, message):
    said = author("seal", expect_case(tmp_path / "case", wanted), "-o", tmp_path / "bundle", code=2)
    assert message in said.err
    assert "expect.json" in said.err


def test_sealed_runs(author, tmp_path):
    wanted = b'\xef\xbb\xbf{"equals":\r\n{"[1].id": 9007199254740993}}'
    case = expect_case(
        tmp_path / "case", wanted, 'source = "/output/log"\nformat = "json-lines"\nexit_code = 3'
    )
    write = """printf '[]\\n{"id":%s}\\n' > /output/log; exit %d"""
    scripts = {
        "right": write % (2**53 + 1, 3),
        "rounds": write % (2**53, 3),
        "exits": write % (2**53 + 1, 0),
        "garbles": write % ("x", 3),
        "silent": "exit 3",
    }
    said = author(
        "run", case, *candidate_flags(tmp_path, scripts), "-o", tmp_path / "result", "--json", code=1
    )
    reasons = {run["candidate"]: run["reason"] for run in said.json["runs"]}
    assert [name for name, state in said.states.items() if state != "valid_task_failure"] == ["right"]
    assert said.states["right"] == "valid_task_success"
    assert "[1].id: expected 9007199254740993, got 9007199254740992" in reasons["rounds"]
    assert "exit status: expected 3, got 0" in reasons["exits"]
    assert "line 2" in reasons["garbles"]
    assert "no such file" in reasons["silent"]
