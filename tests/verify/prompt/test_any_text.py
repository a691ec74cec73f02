from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passgate.checks import Unverifiable
from tests.verify.prompt.everyday import ADD, ASK, assistant, user

PIECES = [
    *("\n", "\n", "\n", "\r", "    ", "\t", "\f", " ", "\0", "\ud800", "é", "\\", "#", ";", ":", "(", ")", "@"),
    *("```", "```python\n", '"""', "'", "<think>", "</think>", ">>> ", "... ", "Write add.\n", "5", "pass"),
    *(ADD, "def add(a, b):", "class C:", "return a", "add(2, 3)", "assert add(2, 3) == 5", "import os"),
    *("@cache\n", "if __name__ == '__main__':", "def test_add():", "x = 1", "Traceback"),
    *("\nInput: ", "\nOutput: ", "Example 1:\n", "\nSample Input\n", "a = 2, b = [3]", "[", "]", ",", " -> "),
    *('["C", "f"], [[], [1]]', "class Solution:\n def add(self, a, b):", "input()", "\n# a.py\n", "import a"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@pytest.mark.slow
@settings(max_examples=500)
@given(texts, texts, texts)
def test_any_text_is_read_or_refused(reader, prompt, reply, own_tests):
    messages = [user(prompt), assistant(reply), user("Try again.")]
    found = [reader.tests(messages), reader.tests([user(f"{ASK}\n{prompt}")])]
    found.append(reader.tests(messages, "assert add(2, 3) == 5"))
    try:
        found.append(reader.tests(messages, own_tests))
    except ValueError as error:
        assert str(error).startswith("passgate.tests")
    except Unverifiable:
        pass
    for tests in filter(None, found):
        assert len({case.id for case in tests.cases}) == len(tests.cases)
        assert any(case.kind != "setup" for case in tests.cases)
        with suppress(Unverifiable):
            candidate = reader.candidate(reply, tests)
            assert candidate is None or candidate.code.strip()


def test_content_of_any_shape_has_no_tests(reader):
    for content in (None, 5, {}, [None, 5, {"text": 5}], []):
        assert reader.tests([user(content)]) is None
    assert reader.tests([]) is None
