import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passgate import json_codec

TEXT = st.text(st.characters() | st.sampled_from("\ud83d\u2028\0"))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=8,
)


@given(VALUES)
def test_values_are_those_of_the_standard_library(value):
    text = json.dumps(value)
    assert json.dumps(json_codec.decode(text.encode(), json.loads)) == text
    assert json.dumps(json.loads(json_codec.encode({"value": value}))["value"]) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (b'"cut \\ud83d"', "cut \ud83d"),
        ('"cut \ud83d"', "cut \ud83d"),
        (b"\xef\xbb\xbf[1]", [1]),
        (b'{"a": 1, "a": 2}', {"a": 2}),
        (b"123456789012345678901234567891", 123456789012345678901234567891),
    ],
)
def test_unusual_text_keeps_its_value(text, value):
    assert json_codec.decode(text, json.loads) == value
