import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from ambit_replay.errors import VerificationError
from ambit_replay.formats.document import MAX_SAFE_INTEGER, Blob, canonical_json, parse_json

TEXT = st.text() | st.text('\x00\x1f\x7f\b\n"\\/\u2028\uffff\U00010000aB')
SCALARS = st.none() | st.booleans() | TEXT | st.integers(-MAX_SAFE_INTEGER, MAX_SAFE_INTEGER)
VALUES = st.recursive(
    SCALARS | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_the_quick_encoder_writes_what_rfc8785_does(value):
    assert canonical_json(value) == rfc8785.dumps(value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"a": 1, "a": 2}', 'repeats the field "a"'),
        (b"[NaN]", "not a finite number"),
        (b"[" * 200_000, "nested too deeply"),
        (b'"\xff"', "not valid JSON"),
        (b"\xef\xbb\xbf{}", "not valid JSON"),
    ],
    ids=["repeated member", "NaN", "deep", "not UTF-8", "BOM"],
)
def test_json_that_parsers_could_disagree_on_is_refused(data, cause):
    with pytest.raises(VerificationError, match=cause):
        parse_json(data, "The piece")


def test_an_unknown_field_is_refused():
    with pytest.raises(VerificationError, match="later"):
        Blob.from_json({"digest": f"sha256:{'0' * 64}", "size": 0, "later": True}, "The piece")
