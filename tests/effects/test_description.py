import ast
import copy
import json
import sys
from pathlib import Path

import jsonschema
import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from ambit_replay.effects import gate
from ambit_replay.effects.gate.checker import check
from ambit_replay.effects.gate.checker.strict import fingerprint
from ambit_replay.effects.gate.description import PROFILE, PROFILE_DIGEST, describe
from ambit_replay.effects.gate.mapping import digest, project
from ambit_replay.formats.digests import digest_of
from tests.effects.bench import CALL, CONTEXT, native
from tests.support.programs import require_vectors

SOURCE = Path(gate.__file__).parent


def described(call=None, context=CONTEXT):
    call = call or native()
    return describe(call, context, project(call, context)["projection"])


def verdict(description):
    answer = check(
        native(), CONTEXT, description if isinstance(description, str) else json.dumps(description)
    )
    return f"{answer['status']}/{answer['reason']}"


def test_the_published_vector_gives_its_digest():
    body = "Synthetic public development comment.\n"
    call = native(owner="OndCo", repo="Action-Effect-Bench", issue_number=1, body=body)
    context = CONTEXT | {"principal": "fixture-user", "data_class": "synthetic-public"}
    description = described(call, context)
    expected = "5013d7085bbc2f470351bec7416a6585ae50f309702e7b28cba36ac8e0d208bd"
    assert digest(description) == expected
    assert check(call, context, json.dumps(description))["description_digest"] == expected


def test_the_profile_and_schema_are_the_published_ones():
    folder = require_vectors("action-effect")
    profile = json.loads((folder / "github-issue-comment" / "profile.json").read_bytes())
    assert (profile["id"], digest(profile)) == (PROFILE, PROFILE_DIGEST)
    jsonschema.validate(described(), json.loads((folder / "effect-description.schema.json").read_bytes()))


def test_lanes_share_a_projection_but_not_a_description():
    sdk, mcp = (check(call, CONTEXT, json.dumps(described(call))) for call in (native("sdk"), native("mcp")))
    assert sdk["projection"] == mcp["projection"] == project(native(), CONTEXT)["projection"]
    assert sdk["description_digest"] != mcp["description_digest"]


def places(value, path=()):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*path, step)
            yield from places(value[step], (*path, step))


def test_no_change_to_any_place_is_accepted():
    original = described()
    assert verdict(original) == "accepted_partial/declared_partial"
    for *route, last in places(original):
        for change in ("remove", "respell", None, {}, [[]], 1):
            changed = parent = copy.deepcopy(original)
            for step in route:
                parent = parent[step]
            if change == "remove":
                del parent[last]
            else:
                parent[last] = f"{str(parent[last])[:-1]}~" if change == "respell" else change
            assert not verdict(changed).startswith("accepted"), (route, last, change)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"relations": []', '"relations": [], "relations": []', "invalid_input/syntax"),
        ('"relations": []', '"relations": [1.0, "\\ud800"]', "invalid_input/syntax"),
        ('"relations": []', '"relations": [NaN]', "invalid_input/syntax"),
        ('"relations": []', '"relations": [1.0]', "unsupported_profile/numeric_domain"),
        ('"relations": []', '"relations": [9007199254740992]', "unsupported_profile/numeric_domain"),
        ('"relations": []', '"relations": ' + "[" * 64 + "]" * 64, "evaluation_failure/limit_exceeded"),
        ('"relations": []', '"relations": [], "more": 1', "invalid_input/structure"),
        ('"record_id": "urn:', '"record_id": "u r n:', "invalid_input/structure"),
        ('"evidence_id": "declaration"', '"evidence_id": "other"', "invalid_input/references"),
        (
            '"critical_extensions": [',
            '"critical_extensions": ["urn:x", ',
            "unsupported_profile/critical_extension",
        ),
        ("#body-bytes", "#body-words", "invalid_input/structure"),
        ('#body-sha256": "', '#body-sha256": "0', "invalid_input/structure"),
        ("harbour#7", "harbour#8", "untrusted_evidence/description_binding"),
    ],
)
def test_each_fault_gets_its_own_result(old, new, expected):
    assert verdict(json.dumps(described()).replace(old, new)) == expected


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(VALUES, st.sampled_from([*CALL, *CONTEXT, "extra"]), st.sampled_from(["sdk", "mcp"]))
def test_builder_and_checker_agree_with_each_other_and_with_rfc_8785(value, name, lane):
    assert f"sha256:{digest(value)}" == f"sha256:{fingerprint(value)}" == digest_of(rfc8785.dumps(value))
    call = native(lane, **{name: value} if name in CALL else {})
    context = CONTEXT if name in CALL else CONTEXT | {name: value}
    direct = project(call, context)
    checked = check(call, context, json.dumps(described(call, context)) if "projection" in direct else "{}")
    checked.pop("description_digest", None)
    assert checked == direct


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((0, each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, node.module or ""


def test_the_gate_needs_only_the_standard_library_and_the_checker_shares_no_code():
    for path in SOURCE.rglob("*.py"):
        for level, module in imports_of(path):
            # One dot cannot lead out of the checker's own package.
            assert level == 1 or (level == 0 and module.split(".")[0] in sys.stdlib_module_names), path
            assert not module.startswith("checker") or path.name == "gate.py"
