"""Reading what runners write, with no sandbox."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passgate.toolchains import Output, reports
from tests.support.workspaces import TOOLCHAINS


def outcomes(report):
    return [(test.id, test.outcome) for test in report.tests], report.is_complete


@pytest.mark.parametrize("colour", ["\x1b[31m", "&#27;[31m", "&#x1B;[31m", "\x00", "&#0;"])
def test_junit_with_what_xml_forbids(colour):
    report = reports.read_junit(
        f'<testsuite><testcase name="a"><failure message="{colour}red"/></testcase></testsuite>'
    )
    assert [(test.outcome, test.trace.strip()) for test in report.tests] == [("failed", "red")]


def test_events_that_end_early_are_not_complete():
    assert outcomes(reports.read_events('{"id": "a", "outcome": "passed"}\n{"comp')) == ([("a", "passed")], False)


def go(*events):
    keys = ("Action", "Test", "Output")
    lines = (
        each if isinstance(each, str) else json.dumps({"Package": "p", **dict(zip(keys, each, strict=False))})
        for each in events
    )
    return outcomes(TOOLCHAINS["go"].read(Output(status=1, text="", reports={"go-1.json": "\n".join(lines)})))


def test_a_go_panic_leaves_the_rest_of_its_package_untested():
    assert go(("run", "TestA"), ("output", "TestA", "panic: no\n"), ("fail", "TestA"), ("fail",)) == (
        [("p.TestA", "failed")],
        False,
    )


def test_a_go_package_that_fails_with_no_failing_test_is_broken():
    assert go(("run", "TestA"), ("pass", "TestA"), ("fail",)) == ([("p.TestA", "passed"), ("p", "broken")], True)
    assert go("FAIL\tq [build failed]") == ([("q", "broken")], True)


CARGO = """     Running unittests src/lib.rs (target/debug/deps/shop-0123456789abcdef)

running 3 tests
test tests::panics - should panic ... ok
test tests::prints ... a child's output
ok
test tests::slow ... ignored, takes an hour

test result: ok. 2 passed; 0 failed; 1 ignored

   Doc-tests shop

running 1 test
test src/lib.rs - add (line 3) ... FAILED

test result: FAILED. 0 passed; 1 failed
"""


def test_cargos_lines():
    def read(text):
        return outcomes(TOOLCHAINS["rust"].read(Output(status=1, text="", reports={"cargo-1.txt": text})))

    names = ("shop::tests::panics", "shop::tests::prints", "shop::tests::slow", "src/lib.rs - add")
    assert read(CARGO) == (list(zip(names, ("passed", "passed", "skipped", "failed"), strict=True)), True)
    assert read(CARGO.partition("test tests::slow")[0])[1] is False


@given(
    st.lists(
        st.sampled_from([*CARGO.splitlines(), "TAP version 13", "ok 1", "{", '{"Action": "fail"}', "[ERROR]"])
        | st.text()
    )
)
def test_no_text_breaks_a_reader(lines):
    text = "\n".join(lines)
    for written in ({}, {"go-1.json": text, "cargo-1.txt": text}):
        read = [each.read(Output(status=1, text=text, reports=written)) for each in TOOLCHAINS.values()]
        for report in (*read, reports.read_junit(text), reports.read_events(text)):
            assert all(isinstance(test.id + test.trace + test.file, str) for test in report.tests)
