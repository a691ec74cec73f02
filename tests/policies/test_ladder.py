"""Policies do no I/O, so these tests need no server."""

from passgate import Check, Outcome, Task
from passgate.policies.ladder import Step, ladder
from passgate.policies.repair import repair
from passgate.policies.resample import resample

TASK = Task(messages=[{"role": "user", "content": "task"}], params={"temperature": 0})


def play(attempts, *failures, params=TASK.params):
    asked = [next(attempts)]
    for number, failure in enumerate(failures, 1):
        outcome = Outcome(
            attempt=asked[-1],
            check=Check(verdict="failed", failure=failure, reason=f"reason {number}"),
            params={**params, **asked[-1].params},
            reply=None if failure == "upstream" else f"<think>hm</think>reply {number}",
        )
        try:
            asked.append(attempts.send(outcome))
        except StopIteration:
            break
    return asked


def replies_shown(attempt):
    return [message["content"] for message in attempt.messages if message["role"] == "assistant"]


def test_attempts_counts_the_first():
    assert len(play(resample(TASK, "m", attempts=2), *["compile"] * 5)) == 2


def test_resample_leaves_a_temperature_that_already_varies():
    asked = play(resample(TASK, "m"), "compile", params={"temperature": 0.3, "seed": -1})
    assert [attempt.params for attempt in asked] == [{}, {}]


def test_a_set_temperature_is_for_retries():
    asked = play(resample(TASK, "m", temperature=0.4), "compile", "compile")
    assert [attempt.params for attempt in asked] == [{}, {"temperature": 0.4}, {"temperature": 0.4}]


def test_repair_keeps_the_whole_history_or_the_last_attempt():
    whole = play(repair(TASK, "m"), "compile", "compile")[-1]
    last = play(repair(TASK, "m", history="last"), "compile", "compile")[-1]
    assert (replies_shown(whole), replies_shown(last)) == (["reply 1", "reply 2"], ["reply 2"])


def test_a_failed_call_repeats_the_repair_and_is_not_shown():
    asked = play(repair(TASK, "m"), "compile", "upstream")
    assert asked[2].messages == asked[1].messages


def test_the_hint_to_optimise_can_be_turned_off():
    feedback = [play(repair(TASK, "m", timeout_hint=on), "timeout")[1].messages[-1]["content"] for on in (True, False)]
    assert ["optimise" in text for text in feedback] == [True, False]


def test_the_retry_kind_can_depend_on_the_failure():
    steps = [Step(model="m", attempts=9, retry={"compile": "repair", "timeout": "escalate"}), Step(model="big")]
    asked = play(ladder(TASK, steps), "compile", "wrong_answer", "timeout")
    assert [(a.model, replies_shown(a)) for a in asked] == [("m", []), ("m", ["reply 1"]), ("m", []), ("big", [])]


def test_an_escalation_may_start_from_the_failure():
    asked = play(ladder(TASK, [Step(model="m"), Step(model="big", start="repair")]), "compile")
    assert replies_shown(asked[1]) == ["reply 1"]


def test_a_step_repairs_only_its_own_replies():
    steps = [Step(model="m"), Step(model="big", attempts=2, retry="repair")]
    assert play(ladder(TASK, steps), "compile", "upstream")[2].messages == TASK.messages
