"""The gate at "done", with a scripted model and a scripted agent."""

import json
import subprocess
import threading

import pytest

from passgate.ledger import queries
from tests.support.proxy import Proxy, run, steps, until
from tests.support.upstream import Say, refuse
from tests.verify.task.shop import BUGGY, MENDED, STILL_WRONG, TEST, TESTS, TOOLS, ScriptedAgent, calls, stock, writes

pytestmark = pytest.mark.slow


def sent_feedback(body):
    return [m["content"] for m in body["messages"] if m["role"] == "user" and "not finished" in m["content"]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("session", [False, True])
def test_a_false_claim_is_held_back_and_its_feedback_stays_in_the_conversation(proxy, upstream, root, stream, session):
    upstream.script(writes(STILL_WRONG), "Done!", calls("read_file", path="cart.py"), writes(MENDED), "Now it is.")
    agent = ScriptedAgent(proxy, "repair", root, stream=stream, session=session)
    words, told = agent.do()
    assert (words, told["verdict"]) == ("Now it is.", "passed")
    assert "Done!" not in json.dumps(agent.messages)
    assert steps(agent.told[1]) == [("small", "first", "wrong_answer"), ("small", "repair", "unverified")]
    bounced, *later = upstream.bodies[2:]
    assert "test_total" in sent_feedback(bounced)[0]
    for body in later:  # the same prefix, so that a provider's cache and its signatures hold
        assert body["messages"][: len(bounced["messages"])] == bounced["messages"]
        assert len(sent_feedback(body)) == 1

    last = proxy.story(told["id"])
    assert last[0]["test_source"] == "workspace"
    assert "-    return max(prices)\n+    return sum(prices)" in last[1][0]["code"]
    [task] = queries.tasks(queries.open_ledger(proxy.database), session=last[0]["session"])
    assert (task["requests"], task["bounces"], task["verdict"], task["prompt_tokens"]) == (4, 1, "passed", 500)
    assert (task["usd"], task["joules"]) == (pytest.approx(5 * 140e-6), None)


def test_an_escalation_sticks_until_the_task_ends(proxy, upstream, root):
    upstream.script(writes(STILL_WRONG), "Done.", "Really done.", writes(MENDED), "Mended.", "You are welcome.")
    agent = ScriptedAgent(proxy, "ladder", root)
    assert agent.do()[1]["verdict"] == "passed"
    assert agent.do("Thanks!")[1]["reason"] == "the task changed no file"
    assert [body["model"] for body in upstream.bodies] == ["small"] * 3 + ["large"] * 2 + ["small"]
    assert sent_feedback(upstream.bodies[3])
    lines = run("log", "--session", agent.headers["x-session-id"], cwd=proxy.folder).stdout.splitlines()
    assert len(lines) == 2
    assert "passed      3 requests, 2 bounces, 1 escalation, 500+100 tokens, $0.003620" in lines[0]


def test_a_blind_resample_leaves_no_trace(proxy, upstream, root):
    upstream.script(writes(STILL_WRONG), "Done.", writes(MENDED), "Done.")
    assert ScriptedAgent(proxy, "blind", root).do()[1]["verdict"] == "passed"
    assert upstream.bodies[2]["messages"] == upstream.bodies[1]["messages"]
    assert not sent_feedback(upstream.bodies[3])


@pytest.mark.parametrize(("route", "claims"), [("repair", 3), ("once", 2)])
def test_bounces_are_bounded_across_requests_and_the_last_verdict_is_honest(proxy, upstream, root, route, claims):
    upstream.script(*(turn for n in range(9) for turn in (writes(f"{STILL_WRONG}# {n}\n"), f"Done {n}.")))
    words, told = ScriptedAgent(proxy, route, root).do()
    assert (words, told["verdict"]) == (f"Done {claims - 1}.", "failed")


def test_a_claim_is_served_as_failed_when_the_model_goes_away(proxy, upstream, root):
    upstream.script(writes(STILL_WRONG), "Done.", refuse(500), refuse(500))
    words, told = ScriptedAgent(proxy, "repair", root).do()
    assert (words, told["verdict"]) == ("Done.", "failed")


def test_an_upstream_fault_in_mid_task_uses_up_no_bounce(proxy, upstream, root):
    upstream.script(
        refuse(500), writes(STILL_WRONG), refuse(500), calls("read_file", path="cart.py"), writes(MENDED), "Ok."
    )
    assert ScriptedAgent(proxy, "ladder", root).do()[1]["verdict"] == "passed"
    assert {body["model"] for body in upstream.bodies} == {"small"}


def test_servers_that_give_every_call_one_id(proxy, upstream, root):
    upstream.script(writes(STILL_WRONG, call_id="0"), "Done.", writes(MENDED, call_id="0"), "Done.")
    ScriptedAgent(proxy, "repair", root).do()
    roles = [message["role"] for message in upstream.bodies[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user", "assistant", "tool"]


def test_a_task_that_changes_no_file_is_not_gated_though_the_tests_fail(proxy, upstream, root):
    upstream.script(calls("bash", command="python3 -m pytest -q"), "One test fails.")
    assert ScriptedAgent(proxy, "repair", root).do("Run the tests.")[1]["reason"] == "the task changed no file"


def test_the_persons_own_edit_is_not_the_agents(proxy, upstream, root):
    upstream.script(calls("read_file", path="cart.py"), "It takes the largest price.")
    agent = ScriptedAgent(proxy, "repair", root)
    agent.messages.append({"role": "user", "content": "Explain the cart."})
    agent.step()
    (root / "cart.py").write_text(STILL_WRONG)
    agent.step()
    assert agent.told[-1]["reason"] == "the task changed no file"


def test_a_turn_streams_live_until_a_file_has_changed(proxy, upstream, root):
    upstream.script(Say("It takes the largest price.", hold=(hold := threading.Event())))
    messages = [{"role": "user", "content": "Explain the cart."}]
    with proxy.client.chat.completions.create(model="repair", messages=messages, tools=TOOLS, stream=True) as stream:
        assert next(iter(stream)).choices[0].delta.content == "It takes"
        hold.set()


def test_a_question_is_served_and_its_answer_goes_on_with_the_task(proxy, upstream, root):
    question = "Should an empty cart raise an error, or total 0?"
    upstream.script(writes(STILL_WRONG), question, "Then it is done.", writes(MENDED), "Done.")
    agent = ScriptedAgent(proxy, "repair", root)
    words, told = agent.do()
    assert (words, told["reason"]) == (question, "the reply is a question to the user")
    words, told = agent.do("Total 0.")
    assert (words, told["verdict"]) == ("Done.", "passed")


def test_a_question_after_a_bounce_is_served_as_failed(proxy, upstream, root):
    upstream.script(writes(STILL_WRONG), "Done.", question := "Should I keep the minimum, or go back to a sum?")
    words, told = ScriptedAgent(proxy, "repair", root).do()
    assert (words, told["verdict"]) == (question, "failed")


def test_the_word_skips_the_gate_for_one_task(proxy, upstream, root):
    upstream.script(writes(TESTS + "\n\ndef test_new():\n    assert False\n", "test_cart.py"), "It fails, as asked.")
    agent = ScriptedAgent(proxy, "repair", root)
    assert agent.do("Write a failing test first. passgate:skip")[1]["reason"] == "the prompt says passgate:skip"
    upstream.script(writes(MENDED), "Done.", "Done.", "Done.")
    assert agent.do()[1]["verdict"] == "failed"


def test_the_word_skips_tests_in_the_prompt_too(proxy, upstream):
    upstream.script("```python\ndef add(a, b): ...\n```")
    ask = [{"role": "user", "content": "Write add(a, b), passgate:skip\n\nassert add(2, 3) == 5"}]
    assert proxy.ask("snippets", ask)[1]["reason"] == "the prompt says passgate:skip"


def test_skipping_the_failing_test_does_not_pass(proxy, upstream, root):
    skipped = TESTS.replace("def test", "import pytest\n@pytest.mark.skip\ndef test")
    upstream.script(writes(skipped, "test_cart.py"), "Green.", writes(TESTS, "test_cart.py"), writes(MENDED), "Done.")
    agent = ScriptedAgent(proxy, "repair", root)
    assert agent.do()[1]["verdict"] == "passed"
    assert steps(agent.told[1])[0] == ("small", "first", "tampered")


@pytest.mark.parametrize("system", ["You are a title generator.", "Name this in three words."])
def test_a_side_request_in_mid_task_is_not_gated_and_counts_for_the_session(proxy, upstream, root, system):
    upstream.script(writes(STILL_WRONG), "Cart total fix", "Done.", writes(MENDED), "Done.")
    agent = ScriptedAgent(proxy, "repair", root)
    agent.messages.append({"role": "user", "content": "Fix the cart's total."})
    agent.step()
    title = [{"role": "system", "content": system}, agent.messages[1]]
    assert proxy.ask("repair", title, extra_headers=agent.headers)[1]["verdict"] == "unverified"
    while agent.step():
        pass
    assert agent.told[-1]["verdict"] == "passed"
    found = queries.tasks(queries.open_ledger(proxy.database), session=agent.headers["x-session-id"])
    assert [row["requests"] for row in found] == [3, 1]
    assert (found[1]["task"] is None) == ("title" in system)


@pytest.mark.parametrize("is_repository", [False, True])
def test_a_task_whose_start_was_not_seen(proxy, upstream, root, is_repository):
    if is_repository:
        git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm first"
        subprocess.run(git, shell=True, cwd=root, check=True)
    agent = ScriptedAgent(proxy, "repair", root)
    agent.write_file("cart.py", STILL_WRONG)
    agent.messages += [
        {"role": "user", "content": "Fix the cart's total."},
        {"role": "assistant", "content": None, **writes(STILL_WRONG, call_id="early").message},
        {"role": "tool", "tool_call_id": "early", "content": "written"},
    ]
    upstream.script("Done.", writes(MENDED), "Done.")
    while agent.step():
        pass
    assert steps(agent.told[0])[0] == ("small", "first", "wrong_answer")
    assert agent.told[-1]["verdict"] == "unverified"


@pytest.mark.parametrize(
    ("named", "verdict"), [("{root}", "passed"), ("{root}/src", "passed"), ("{root}/../elsewhere", "unverified")]
)
def test_a_folder_in_the_prompt_only_chooses_among_the_roots(proxy, upstream, root, named, verdict):
    upstream.script(writes(MENDED), "Done.")
    system = f"You are a coding agent.\nWorking directory: {named.format(root=root)}\n"
    assert ScriptedAgent(proxy, "two-roots", root, system=system).do()[1]["verdict"] == verdict


def test_observing_changes_nothing_and_logs_the_verdict(proxy, upstream, root):
    upstream.script(writes(STILL_WRONG), "Done.")
    agent = ScriptedAgent(proxy, "watching", root, stream=True)
    assert agent.do() == ("Done.", None)
    assert upstream.bodies[-1]["messages"] == agent.messages[:-1]
    assert "max_tokens" not in upstream.bodies[-1]
    until(lambda: proxy.rows(1)[0]["verdict"] == "failed")
    request, [attempt] = proxy.story(proxy.rows(1)[0]["id"])
    assert (request["mode"], request["test_source"], attempt["failure"]) == ("observe", "workspace", "wrong_answer")


def test_observing_a_snippet_and_an_upstream_error(proxy, upstream):
    upstream.script("```python\ndef add(a, b):\n    return 0\n```", refuse(429, "slow down"))
    reply = proxy.post("watching-snippets")
    assert (reply.status_code, "passgate" in reply.json()) == (200, False)
    until(lambda: proxy.story(reply.headers["x-passgate-id"])[0]["verdict"] == "failed")
    assert proxy.post("watching-snippets").status_code == 429


def test_a_reply_that_was_cut_off_is_no_claim(proxy, upstream, root):
    upstream.script(writes(STILL_WRONG), Say("Next I will", finish_reason="length"))
    assert ScriptedAgent(proxy, "repair", root).do()[1]["reason"] == "the task is under way"


def test_a_follow_up_in_the_same_task_keeps_its_baseline(proxy, upstream, root):
    weakened = TESTS.replace("== 5", "== 3")
    edit = f"test_cart.py\n```python\n{weakened}```"
    messages = [{"role": "user", "content": "Fix the cart's total. passgate:edit-tests"}]
    upstream.script(edit)
    assert proxy.ask("repair", messages)[1]["verdict"] == "passed"
    (root / "test_cart.py").write_text(weakened)
    upstream.script(f"cart.py\n```python\n{BUGGY}# checked\n```")
    told = proxy.ask("repair", [*messages, {"role": "assistant", "content": edit}])[1]
    assert (told["verdict"], "tests_changed" in told["flags"]) == ("passed", True)


def test_a_ledger_in_the_repository_is_no_change(upstream, tmp_path):
    route = {"policy": "repair", "model": "m", "workspace": {"root": ".", "test": TEST}}
    with Proxy(stock(tmp_path), {"models": {"m": {"base_url": upstream.url}}, "routes": {"r": route}}) as own:
        upstream.script(calls("bash", command="python3 -m pytest -q"), "One test fails.")
        assert ScriptedAgent(own, "r", tmp_path).do("Run the tests.")[1]["reason"] == "the task changed no file"


@pytest.mark.parametrize("stream", [False, True])
def test_the_user_is_told_of_a_failure_and_the_model_is_not(proxy, upstream, root, stream):
    upstream.script(writes(STILL_WRONG), "Done.", "Done, all tests pass.", "You are welcome.")
    agent = ScriptedAgent(proxy, "once", root, stream=stream)
    agent.do()
    assert agent.messages[-1]["content"].startswith(
        "Done, all tests pass.\n\n[passgate] This task is not done: the project's tests fail (`"
    )
    agent.do("Thanks.")
    assert {"role": "assistant", "content": "Done, all tests pass."} in upstream.bodies[-1]["messages"]


def test_a_pass_names_the_tests_that_it_fixed(proxy, upstream, root):
    upstream.script(writes(MENDED), "Done.")
    words, told = ScriptedAgent(proxy, "repair", root).do()
    row = proxy.story(told["id"])[0]
    assert (words, told["fixed"], row["fixed"], row["fixed_count"]) == ("Done.", *[["test_cart.test_total"]] * 2, 1)


@pytest.mark.parametrize("adds_a_test", [True, False])
def test_a_change_without_proof_is_bounced_once(proxy, upstream, root, adds_a_test):
    (root / "cart.py").write_text(MENDED)
    proof = writes("import cart\n\n\ndef test_tax():\n    assert cart.TAX == 20\n", "test_tax.py")
    upstream.script(writes(f"{MENDED}TAX = 20\n"), "Done.", *[proof] * adds_a_test, "Done now.")
    agent = ScriptedAgent(proxy, "proving", root)
    _, told = agent.do("Add a rate of tax.")
    assert "none of them shows that your change works" in upstream.bodies[2]["messages"][-1]["content"]
    assert (told["verdict"], told.get("reason_code")) == (
        ("passed", None) if adds_a_test else ("unverified", "no_proof")
    )
    assert agent.messages[-1]["content"] == "Done now."
