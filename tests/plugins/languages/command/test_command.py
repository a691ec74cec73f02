"""A route's own test command: which block it takes for the code, and what its runner reports."""

import pytest

from passgate.checks import Candidate, Unverifiable
from passgate.plugins.extractors import markdown
from passgate.plugins.languages.command import Command
from passgate.plugins.languages.command.box import runner
from tests.support.sandboxes import make_sandbox

XML = """<testsuite>
<testcase classname="sum" name="adds"/>
<testcase classname="sum" name="adds"><failure message="6 is not 5">&#27;[31m6 is not 5
at line 3</failure></testcase>
<testcase name="divides"><error message="by zero"/></testcase>
<testcase name="later"><skipped/></testcase>
</testsuite>"""
COPY_REPORT = "cp sum.pl $PASSGATE_REPORT"


def job(command, code=""):
    language = Command(command, "sum.pl", "checks.pl")
    return language.job(Candidate(code=code), language.read_tests("ok", []))


def assembled(reply):
    language = Command("true", "sum.pl", "checks.pl")
    return language.assemble(markdown.extract(reply, "assistant"), language.read_tests("ok", []))


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command):
        reported = []
        runner.run(job(command).payload, reported.append)
        return reported

    return run


def test_the_code_is_the_named_block_or_else_the_longest_that_is_no_command():
    assert assembled("```perl\n1;\n```\n```perl\n22;\n```\n```sh\nperl checks.pl\n```").code == "22;"
    assert assembled("```perl sum.pl\n1;\n```\n```perl\n22;\n```").code == "1;"


def test_a_reply_with_no_fence_is_unverifiable():
    with pytest.raises(Unverifiable) as raised:
        assembled("sub add { 5 }")
    assert raised.value.code == "ambiguous_reply"


@pytest.mark.parametrize(("command", "code"), [("exit 127", "missing_dependency"), ("true", "tests_not_run")])
def test_a_command_that_reports_no_test_is_unverified(events, command, code):
    assert events(command)[-1]["reason_code"] == code


@pytest.mark.slow
@pytest.mark.anyio
async def test_each_test_in_the_report_has_a_result():
    sandbox = make_sandbox(pool=1)
    try:
        await sandbox.prepare(Command.environment, lambda _: None)
        check = await sandbox.run(job(COPY_REPORT, XML))
    finally:
        await sandbox.close()
    assert [(result.id, result.failure or result.outcome) for result in check.results[1:]] == [
        ("sum.adds", "passed"),
        ("sum.adds (2)", "wrong_answer"),
        ("divides", "runtime"),
        ("later", "skipped"),
    ]
    assert check.reason == "sum.adds (2): 6 is not 5"
