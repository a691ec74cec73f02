"""The limits on tree-sitter."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from passgate.checks import Unverifiable
from passgate.plugins.languages.java import parser
from tests.plugins.languages.java.support import adding, assembled, fenced, visible

TESTS = "assert add(2, 3) == 5;"


@pytest.mark.parametrize(
    "text", ["(" * 5000, "class A {" * 5000 + "}" * 5000, "a<" * 5000, 'a</*;*/";"<' * 600], ids=range(4)
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(Unverifiable, match="nests") as raised:
        assembled(fenced(text), visible(TESTS))
    assert raised.value.code == "too_large"
    assert visible(prompt=f"Make this pass:\n{fenced(TESTS, text)}") is None


@pytest.mark.parametrize("error", ["x=;", "- & ", "if ? : "])
def test_a_long_text_is_read_only_up_to_its_hundredth_error(error):
    """This depends on the wording of tree-sitter's log."""
    with parser.recovery_budget():
        root = parser.parse_tree(error * 2500)
    assert root.has_error
    assert root.end_byte < 2000


def test_a_long_method_is_read_whole():
    reply = adding("a += 1;\n" * 600 + f"return a{'.b()' * 1500} + Helper.ZERO;") + "\n" + fenced("class Helper {}")
    assert "class Helper" in assembled(reply, visible(TESTS)).code


def test_only_errors_spend_the_budget(monkeypatch):
    monkeypatch.setattr(parser, "MAX_RECOVERY_SECONDS", 0)
    with pytest.raises(Unverifiable, match="too long") as raised:
        assembled(fenced("x=;" * 500), visible(TESTS))
    assert raised.value.code == "too_large"
    assert assembled(adding("return a + b;"), visible(TESTS))


def test_threads_parse_at_once():
    replies = [adding(f"/* {' ' * 4096} */ return {n};") for n in range(8)]
    tests = visible(TESTS)
    with ThreadPoolExecutor(4) as pool:
        codes = pool.map(lambda reply: assembled(reply, tests).code, replies)
    assert [f"return {n};" in code for n, code in enumerate(codes)] == [True] * 8


@pytest.mark.slow
def test_tree_sitter_is_not_loaded_at_start_up():
    script = "import sys, passgate.plugins.languages.java; print('tree_sitter' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
