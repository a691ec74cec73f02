"""A proxy that cannot see the files: through the agent's shell, or behind a passgate that can."""

import json

import pytest

from passgate.analysis.cost import Selection, cost_report
from passgate.ledger import queries
from tests.support.proxy import Proxy, steps
from tests.support.upstream import refuse
from tests.verify.task.shop import MENDED, STILL_WRONG, TEST, ScriptedAgent, calls, stock, writes

pytestmark = pytest.mark.slow


@pytest.fixture
def laptop(tmp_path):
    return stock(tmp_path / "shop")


@pytest.mark.parametrize("stream", [False, True])
def test_the_agents_shell_runs_the_tests(proxy, upstream, laptop, stream):
    upstream.script(writes(STILL_WRONG), "Done!", "Done!", writes(MENDED), "Now it is.")
    agent = ScriptedAgent(proxy, "central", laptop, stream=stream)
    words, told = agent.do()
    assert (words, told["verdict"], told["reported"]) == ("Now it is.", "unverified", "passed")
    assert (told["attempts"], told["usd"], told["joules"]) == ([], 0, None)
    assert [command.splitlines()[0] for command in agent.commands] == [TEST, TEST]
    assert steps(agent.told[2]) == [("small", "repair", "wrong_answer"), ("large", "escalate", "unverified")]
    assert "assert 2 == 5" in upstream.bodies[2]["messages"][-1]["content"]
    assert "passgate" not in json.dumps(upstream.bodies)
    [task] = queries.tasks(queries.open_ledger(proxy.database), session=agent.headers["x-session-id"])
    assert (task["bounces"], task["escalations"], task["reported"], task["prompt_tokens"]) == (2, 1, "passed", 500)


@pytest.mark.parametrize("fault", [refuse(400), refuse(500)])
def test_the_held_claim_is_served_if_no_other_reply_comes(proxy, upstream, laptop, fault):
    upstream.script(writes(STILL_WRONG), "Done!", fault, fault)
    words, told = ScriptedAgent(proxy, "central", laptop).do()
    assert (words, told["verdict"], told["reported"]) == ("Done!", "failed", "failed")


def test_the_last_claim_is_served_as_failed(proxy, upstream, laptop):
    upstream.script(*(turn for n in range(3) for turn in (writes(STILL_WRONG), f"Done {n}.")))
    words, told = ScriptedAgent(proxy, "central", laptop).do()
    assert (words, told["verdict"]) == ("Done 2.", "failed")


@pytest.mark.parametrize("output", ["The user declined.", "sh: python3: not found\npassgate-exit=127"])
def test_a_command_that_did_not_run_is_no_bounce(proxy, upstream, laptop, output):
    upstream.script(writes(STILL_WRONG), "Done!")
    agent = ScriptedAgent(proxy, "central", laptop)
    agent.bash = lambda command: output
    words, told = agent.do()
    assert (words, told["verdict"], "reported" in told) == ("Done!", "unverified", False)


def test_a_task_with_no_edit_runs_no_tests(proxy, upstream, laptop):
    upstream.script(calls("bash", command="python3 -V"), "It is Python 3.")
    agent = ScriptedAgent(proxy, "central", laptop)
    assert agent.do("Which Python is this?")[0] == "It is Python 3."
    assert agent.commands == ["python3 -V"]


def test_two_proxies_double_neither_retries_nor_costs(proxy, upstream, laptop, tmp_path):
    route = {"policy": "repair", "model": "up", "attempts": 2, "workspace": {"root": "shop", "test": TEST}}
    models = {"up": {"base_url": proxy.url, "model": "central"}}
    with Proxy(tmp_path, {"models": models, "routes": {"coder": route}, "database": proxy.database}) as near:
        upstream.script(writes(STILL_WRONG), "Done!", writes(MENDED), "Now it is.")
        agent = ScriptedAgent(near, "coder", laptop, stream=True)
        told = agent.do()[1]
        assert (told["verdict"], told["usd"], agent.commands) == ("passed", pytest.approx(140e-6), [])
        assert len(upstream.bodies) == 4
        report = cost_report(queries.open_ledger(proxy.database), ["session"], Selection(), None)
        [both] = [group for group in report.groups if group["session"] == agent.headers["x-session-id"]]
        assert both["usd"] == pytest.approx(4 * 140e-6)

        upstream.script(*[refuse(500)] * 9)
        assert near.post("coder").status_code == 502
        assert len(upstream.bodies) == 2
