"""The declarations and statements found in whole, broken and mixed text."""

import pytest

from passgate.plugins.languages.java.parser import recovery_budget
from passgate.plugins.languages.java.required_symbols import RequiredSymbols, can_fail, is_junit
from passgate.plugins.languages.java.syntax import parse


@pytest.fixture(autouse=True)
def fresh_budget():
    with recovery_budget():
        yield


def outline(items):
    return [(item.kind, item.name) for item in items]


CODE = """package a.b;
import static java.util.Map.*;
@Deprecated(since = "}") enum Op { ADD { }, SUB; int sign() { return 1; } }
int[] all = {1, 2};
if (x) f(); else { g(); }
do { f(); } while (x);
<T> T first(Map<T, T> m, int rest[], T... more) { return null; }
"""


@pytest.mark.parametrize("in_prose", [False, True])
def test_valid_code_is_read_alike_whole_and_in_chunks(in_prose):
    items = parse(CODE, in_prose)
    assert outline(items) == [
        *[("package", "a.b"), ("import", "java.util.Map.*"), ("type", "Op")],
        *[("statement", "all"), ("statement", ""), ("statement", ""), ("method", "first")],
    ]
    assert "".join(item.text for item in items) == CODE.rstrip()
    assert outline(items[2].members) == [("statement", ""), ("method", "sign")]
    assert items[-1].parameters == ["m", "rest", "more"]


def test_an_error_spoils_only_its_own_member():
    (type,) = parse('class A { A(int n) {} int f() { return g("open; \n} static int n; /* ( */ void h(int a')
    assert (type.name, type.is_closed) == ("A", False)
    members = [(member.name, bool(member.error), member.is_closed) for member in type.members]
    assert members == [("A", False, True), ("f", True, True), ("n", False, True), ("h", True, False)]


def test_calls_are_told_from_declarations_and_annotations():
    tests = """
        var box = new shop.Box<>(1);
        @SuppressWarnings("all") Object o = new Object() { int size() { return 0; } };
        assert new Calc(2).add(one(), box.open()) == map(Util::twice);
    """
    required = RequiredSymbols(parse(tests))
    classes = {name: required.class_of(name) for name in required.calls}
    assert classes == {"add": "Calc", "open": "Box", "twice": "Util", "one": None, "map": None}
    assert [required.calls_statically(name) for name in ("add", "open", "twice")] == [False, False, True]


def test_names_alone_make_no_test():
    (method,) = parse("@Override void fail() { Object o = Kind.Test; }")
    assert (is_junit(method), can_fail(method)) == (False, False)
