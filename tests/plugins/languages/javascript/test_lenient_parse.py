"""Where statements begin and end, and what their trees say."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from passgate.checks import Unverifiable
from passgate.plugins.languages.javascript.lenient_parse import parse_statements

STATEMENTS = [
    "const s = 'é😀\ud800\0', long = '" + "😀" * 200 + "'",
    "const key = Symbol.for('k')",
    "const chain = [1]\n  // doubled\n  .map((x) => x * 2)",
    "if (s) {\n  f()\n}\nelse\n  g()",
    "function unindented()\n{\nreturn `\n}`\n}",
]


def codes(text, among_prose=False):
    return [statement.code for statement in parse_statements(text, among_prose)[0]]


def test_statements_are_the_same_alone_among_prose_and_before_an_error():
    code = "\n".join(STATEMENTS)
    assert codes(code) == STATEMENTS
    assert codes(f"{code}\nf(1,") == [*STATEMENTS, "f(1,"]
    assert codes(f"Voilà, it's `this:\n{code}\nThat's (all.", among_prose=True) == STATEMENTS


@pytest.mark.parametrize(
    ("code", "binds", "uses"),
    [
        ("const { a, b: [c = d], ...e } = f, g = { h: 1, i }", "a c e g", "d f i"),
        ("import a, { b as c, d } from 'm'", "a c d", "a b c d"),
        ("export default class A extends B { m(x = y) { return x.z + A } }", "A", "B y"),
        ("function f() { { let a; var b } return a + b + Math.PI }", "f", "a"),
        ("for (const x of xs) try { x() } catch (e) { log(e) }", "", "log xs"),
        ("for (x of xs);", "", "x xs"),
    ],
)
def test_bound_and_free_names(code, binds, uses):
    [statement] = parse_statements(code)[0]
    assert (sorted(statement.binds), sorted(statement.uses)) == (binds.split(), uses.split())


def test_deep_nesting_needs_no_recursion():
    [statement] = parse_statements("const f = " + "(x) => [" * 3000 + "y" + "]" * 3000)[0]
    assert (statement.uses, statement.is_definition) == ({"y"}, True)


@pytest.mark.parametrize("text", ["(a," * 30_000, "/* " * 30_000], ids=["depth", "comments"])
def test_text_that_is_costly_to_parse_is_refused(text):
    with pytest.raises(Unverifiable) as refusal:
        parse_statements(text)
    assert refusal.value.code == "too_large"


def test_threads_parse_side_by_side():
    texts = [[f"f({n}, {line})" for line in range(100)] for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(codes, map("\n".join, texts))) == texts


def test_a_flood_of_errors_is_one_broken_statement():
    """Unbounded, tree-sitter's recovery from these takes gigabytes, and ends the process."""
    text = "f(1);\n" + "x=;" * 60_000
    assert [code[:6] for code in codes(text)] == ["f(1);", "x=;x=;"]
