import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from passgate.jobs import SandboxSettings
from passgate.sandbox.backend import BoxSpec
from passgate.sandbox.box import wire
from passgate.sandbox.verdicts import decide
from tests.sandbox.jobs import environment

ENDINGS = [wire.RETURNED, wire.RETURNED_AFTER_OOM, wire.CRASHED, wire.KILLED, wire.TIMEOUT, wire.MEMORY]
ENDINGS += [wire.STARVED, wire.OVERFLOW, wire.CANCELLED, "unheard of"]
EXPECT = {"expect": ["a", "b"]}


def result(id, outcome="passed", **fields):
    return {"result": {"id": id, "outcome": outcome, **fields}}


def check(*events, ending=wire.RETURNED, tail=""):
    lines = [ending, *map(json.dumps, events), tail]
    return decide("\n".join(lines).encode(), BoxSpec.of(environment(), SandboxSettings()))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_pass_needs_the_runner_to_return(ending):
    verdict = check(EXPECT, result("a"), result("b"), ending=ending).verdict
    assert (verdict == "passed") == (ending in (wire.RETURNED, wire.RETURNED_AFTER_OOM))


@pytest.mark.parametrize(
    ("events", "verdict", "failure", "reason"),
    [
        ([], "unverified", None, "there were no tests to run"),
        ([result("a")], "unverified", None, "there were no tests to run"),
        ([EXPECT, result("a")], "unverified", None, "1 of 2 tests gave no result: b was not run"),
        (
            [EXPECT, result("a"), result("b", "skipped")],
            "unverified",
            None,
            "1 of 2 tests gave no result: b was skipped",
        ),
        ([{"failure": "compile", "reason": "line 1:\n  bad\x1b"}], "failed", "compile", "line 1: bad"),
        (
            [EXPECT, result("a", "failed", input="f(1)", expected="2", actual="3")],
            "failed",
            "wrong_answer",
            "f(1): expected 2, got 3",
        ),
        (
            [EXPECT, result("a", "failed"), result("a"), result("b")],
            "failed",
            "wrong_answer",
            "a: wrong answer",
        ),
        (
            [EXPECT, result("a", "failed"), result("b", "failed", failure="tampered")],
            "failed",
            "tampered",
            "b: tampered",
        ),
        ([EXPECT, result("a", "failed"), {"unverified": "no numpy"}], "unverified", None, "no numpy"),
    ],
)
def test_verdicts(events, verdict, failure, reason):
    decided = check(*events)
    assert (decided.verdict, decided.failure, decided.reason) == (verdict, failure, reason)


@pytest.mark.parametrize(
    ("events", "ending", "code"),
    [
        ([{"unverified": "no numpy", "reason_code": "missing_dependency"}], wire.RETURNED, "missing_dependency"),
        ([{"unverified": "no numpy", "reason_code": ["any text"]}], wire.RETURNED, "other"),
        ([{"unverified": "no numpy"}], wire.RETURNED, "other"),
        ([], wire.RETURNED, "no_tests"),
        ([EXPECT, result("a")], wire.RETURNED, "tests_not_run"),
        ([EXPECT], wire.STARVED, "sandbox_busy"),
        ([EXPECT], wire.CRASHED, "internal_error"),
    ],
)
def test_an_unverified_check_has_a_code_from_the_closed_set(events, ending, code):
    assert check(*events, ending=ending).reason_code == code


def test_a_time_out_is_laid_to_the_test_that_had_started():
    events = [{"expect": ["a", "b", "c"]}, {"start": "a"}, result("a"), {"start": "b", "input": "f(9)"}]
    decided = check(*events, ending=wire.TIMEOUT, tail='{"result": {"id": "b", "outc')
    assert decided.reason == "f(9): timed out after 10 s"
    assert [(r.outcome, r.failure) for r in decided.results] == [
        ("passed", None),
        ("failed", "timeout"),
        ("not_run", None),
    ]


def test_a_candidate_killed_for_memory_is_not_called_a_cheat():
    decided = check(EXPECT, result("a", "failed", failure="tampered"), ending=wire.RETURNED_AFTER_OOM)
    assert (decided.failure, decided.results[0].failure) == ("memory", "memory")


@pytest.mark.parametrize(("timeout", "seconds"), [(1, 30), (6, 30), (10, 50)])
def test_a_short_time_limit_leaves_room_for_a_busy_machine(timeout, seconds):
    assert wire.wall_limit(timeout) == seconds


def test_a_starved_job_is_unverified_unless_it_had_failed():
    assert check(EXPECT, {"start": "a"}, ending=wire.STARVED).verdict == "unverified"
    assert check(EXPECT, result("a", "failed"), ending=wire.STARVED).verdict == "failed"


def test_text_is_bounded_and_can_be_stored():
    huge = "\ud800\0" + "x" * 100_000
    flags = [{"flag": str(n)} for n in range(100)]
    decided = check(EXPECT, result("a", "failed", expected=huge, actual=huge, trace=huge), *flags)
    first = decided.results[0]
    assert (len(first.actual), len(first.trace), len(decided.flags)) == (2000, 4000, 16)
    assert first.actual.startswith("??x")
    assert len(decided.reason) <= 500


@pytest.mark.parametrize(
    "event",
    [[], {"expect": "ab"}, {"expect": [[]]}, {"failure": "odd"}, result("a", "odd"), result("a", actual=1)],
)
def test_a_malformed_event_is_unverified(event):
    decided = check(EXPECT, result("a"), result("b"), event)
    assert decided.verdict == "unverified"
    assert "cannot be read" in decided.reason


IDS = st.sampled_from("ab")
EVENTS = st.one_of(
    st.builds(lambda ids: {"expect": ids}, st.lists(IDS)),
    st.builds(lambda id: {"start": id}, IDS),
    st.builds(result, IDS),
    st.builds(result, IDS, st.sampled_from(["failed", "skipped", "not_run"])),
)


@given(st.lists(EVENTS, max_size=6), st.sampled_from([wire.RETURNED] * 10 + ENDINGS))
def test_every_verdict_is_backed_by_its_events(events, ending):
    decided = check(*events, ending=ending)
    expected = {id for event in events for id in event.get("expect", ())}
    assert expected <= {r.id for r in decided.results}
    assert (decided.failure is not None) == (decided.verdict == "failed")
    assert (decided.reason is None) == (decided.verdict == "passed")
    if decided.verdict == "passed":
        assert expected
        assert all(result(id) in events and result(id, "failed") not in events for id in expected)


def test_memory_is_read_as_docker_reads_it():
    assert SandboxSettings(memory="512m").memory == SandboxSettings(memory="0.5GiB").memory == 2**29
    with pytest.raises(ValidationError, match="memory"):
        SandboxSettings(memory=512)
