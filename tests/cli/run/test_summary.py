from passgate.cli.run import summary, verdict_format


def test_a_total_with_an_unknown_part_is_a_floor():
    row = {"requests": 1, "prompt_tokens": 9, "completion_tokens": 1, "joules": None, "known_joules": None}
    rows = [row | {"usd": 0.5, "known_usd": None}, row | {"usd": None, "known_usd": 0.25}]
    total = summary.total_of(rows)
    assert (total["usd"], total["known_usd"], total["known_joules"]) == (None, 0.75, None)
    line = "in all: 2 requests, about 18+2 tokens, ≥$0.750000, energy unknown"
    assert summary.total_line(total, {"tokens_source"}) == line
    assert "$0.000000" in summary.total_line(summary.total_of([row | {"usd": 0.0, "known_usd": None}]))


def test_the_last_task_that_changed_something_decides_the_exit_status():
    failed, passed = {"failed": True, "reason_code": "wrong_answer"}, {"failed": False, "reason_code": None}
    thanks = {"failed": False, "reason_code": "no_change"}
    runs = [[], [failed], [failed, passed], [passed, failed, thanks]]
    assert [summary.exit_status(tasks, 0) for tasks in runs] == [0, 1, 0, 1]
    assert {summary.exit_status(tasks, 130) for tasks in runs} == {130}


def test_the_details_name_a_few_tests_and_cannot_steer_the_terminal():
    task = {"verdict": "failed", "reason_code": "tampered", "reason": "a test\nwas skipped"}
    tests = {"failing_tests": list("abcdefg"), "changed_tests": ["\x1b[2J"], "set_aside": ["old"] * 50, "fixed": None}
    assert verdict_format.details(task | tests) == [
        ("reason", "tampered: a test was skipped"),
        ("failing", "a"),
        *(("", name) for name in ("b", "c", "d", "e and 2 more")),
        ("tests changed", r"\x1b[2J"),
        ("set aside", "old and at least 49 more"),
    ]
