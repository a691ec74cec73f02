"""Who sent a request, what it is for, and what the user asked."""

import pytest

from passgate import Prompt
from tests.plugins.agents import shapes as s
from tests.plugins.agents.shapes import (
    ASK,
    agent_of,
    assistant,
    calling,
    instead,
    reminder,
    request,
    result,
    system,
    then,
    user,
)
from tests.verify.prompt import gated

MAIN = [
    (None, s.GENERIC, "/src/shop"),
    ("codex", s.CODEX, "/src/shop"),
    ("codex", s.CODEX_SCRIPTED, "/src/shop"),
    ("claude", s.CLAUDE, "/src/shop"),
    ("opencode", s.OPENCODE, "/src/shop"),
    ("qwen", s.QWEN, "/src/shop"),
    ("mini", s.MINI, None),
    ("mini", s.MINI_TEXT, None),
    ("cline", s.CLINE, "/src/shop"),
    ("cline", s.CLINE_XML, "/src/shop"),
    ("cline", s.ROO, "/src/shop"),
    ("continue", s.CONTINUE, None),
    ("continue", s.CONTINUE_CHAT, None),
    ("continue", s.CONTINUE_TEXT, None),
    ("openhands", s.OPENHANDS, "/src/shop"),
    ("openhands", s.OPENHANDS_TEXT, None),
    ("goose", s.GOOSE, "/src/shop"),
]
RAN = [calling("bash", command="ls"), result("cart.py")]
DIFF = "diff --git a/t.py b/t.py\n@@ -1 +1 @@\n+assert add(2, 3) == 5"


def asked(turn):
    return [prompt.text for prompt in agent_of(turn)[1].prompts(turn)]


@pytest.mark.parametrize(("name", "turn", "folder"), MAIN)
def test_the_first_request_of_a_task(name, turn, folder):
    found, agent = agent_of(turn)
    assert (found, agent.folder(turn)) == (name, folder)
    assert agent.prompts(turn) == [Prompt(len(turn.messages) - 1, ASK)]
    assert not agent.is_side_request(turn)
    assert not agent.edits_in_text(turn)


SIDE = {
    "title": request(system("You are a title generator."), user(gated.ASK)),
    "title, asked": request(user("Generate a short title for this conversation:\nfix the cart")),
    "summary": request(user(gated.ASK), assistant("…"), user("Summarize the conversation so far.")),
    "summary, with tools": instead(
        s.ROO, system("You are a helpful AI assistant tasked with summarizing conversations."), **s.ROO.params
    ),
    "commit message": request(user(f"Write a concise commit message for this diff.\n\n{DIFF}")),
    "commit message, by role": request(system("You are an engineer that writes git commit messages."), user(DIFF)),
    "fill in the middle": request(user(f"<|fim_prefix|>{s.CODE}<|fim_suffix|><|fim_middle|>")),
    "codex compaction": then(s.CODEX, headers=s.codex_metadata(request_kind="compaction")),
    "codex compaction, by its words": then(s.CODEX, user("You are performing a CONTEXT CHECKPOINT COMPACTION.")),
    "codex review": then(s.CODEX, headers={"x-openai-subagent": "review"}),
    "codex memory": then(s.CODEX, headers=s.codex_metadata(thread_source="memory_consolidation")),
    "claude probe": instead(s.CLAUDE, user("quota"), max_tokens=1),
    "claude sub-agent": then(s.CLAUDE, headers={"x-claude-code-agent-id": "a1"}),
    "claude compaction": then(s.CLAUDE, *RAN, user("CRITICAL: Respond with TEXT ONLY. Sum it all up.")),
    "opencode child": then(s.OPENCODE, headers={"x-parent-session-id": "ses_1"}),
    "opencode summary": instead(s.OPENCODE, system("You shorten things."), user(ASK)),
    "qwen memory": instead(
        s.QWEN, system("You are now acting as the managed memory extraction subagent."), user(ASK), **s.QWEN.params
    ),
    "qwen sub-agent": instead(
        s.QWEN,
        system("Rules:\n - You operate in non-interactive mode: do not ask the user questions."),
        **s.QWEN.params,
    ),
    "qwen compaction": instead(s.QWEN, system("You shorten things."), *s.QWEN.messages[1:]),
    "cline summary": then(s.CLINE_XML, user("ok", '<explicit_instructions type="summarize_task">\nSum up.')),
    "continue apply": s.CONTINUE_APPLY,
    "continue edit": s.CONTINUE_EDIT,
    "continue autocomplete": s.CONTINUE_AUTOCOMPLETE,
    "openhands condenser": request(user("You are maintaining a context-aware state summary.", gated.ASK)),
    "goose sub-agent": request(system("You are a specialized subagent within the goose AI framework."), user(ASK)),
    "goose title": request(system("Reply with only a description in four words or less"), user(gated.ASK)),
}


@pytest.mark.parametrize("turn", SIDE.values(), ids=SIDE)
def test_side_requests(turn):
    assert agent_of(turn)[1].is_side_request(turn)


def test_no_request_for_code_is_a_side_request():
    look_alikes = [
        [user("Write a commit message parser.\nassert parse('fix: a') == 'fix'")],
        [user("Generate a title for the conversation in `messages`.\n>>> title(['hi'])\n'Hi'")],
        [user("Write a summary of the chat log as a function of its lines.")],
        [user("Summarize the ranges of a sorted list.")],
        [user(f"ORIGINAL CODE:\n```\n{s.CODE}\n```\nFix it.")],
        [system("You are an engineer who writes code and commit messages."), user(gated.ASK)],
        [system("You write code. Summarize the conversation when it grows long."), user(gated.ASK)],
        [system("Write a commit message for each change after you make it."), user(gated.ASK)],
    ]
    headers = {"agent-session-id": "1", "x-claude-code-session-id": "1", "user-agent": "OpenAI/Python 2"}
    for messages in [*look_alikes, *(messages for _, messages, _ in gated.REQUESTS)]:
        turn = request(*messages, headers=headers)
        name, agent = agent_of(turn)
        assert (name, agent.is_side_request(turn), agent.edits_in_text(turn)) == (None, False, True), messages


IMAGE = {"role": "user", "content": [{"type": "text", "text": "From the tool:"}, {"type": "image_url"}]}
READ = assistant(s.xml("read_file", path="jobs.xml"))
GOES_ON = {
    "an image": then(s.GENERIC, *RAN, IMAGE),
    "a reminder": then(s.GENERIC, *RAN, user(reminder("The list is empty."))),
    "continue": then(s.QWEN, assistant("Next, the tests."), user("Please continue.")),
    "codex compaction": then(s.CODEX, user("Another language model started to solve this problem. It said: …")),
    "codex abort": then(s.CODEX, user("<turn_aborted>\nStopped.\n</turn_aborted>")),
    "claude, after a tool": then(s.CLAUDE, *RAN, user("Tool loaded.")),
    "claude's hook": then(s.CLAUDE, assistant("Done."), user("Stop hook feedback:\nlint fails")),
    "mini's complaint": then(s.MINI, user("Tool call error: none was made.")),
    "mini's output": then(s.MINI_TEXT, assistant("…"), user("<returncode>0</returncode>")),
    "cline's result": then(s.CLINE_XML, READ, user("[read_file for 'jobs.xml'] Result:", "<task>Sweep</task>")),
    "cline's complaint": then(s.CLINE_XML, assistant("Hm."), user("[ERROR] No tool was used.", s.details())),
    "roo's answer": then(s.ROO, calling("ask_followup_question"), result("<user_message>\nYes\n</user_message>")),
    "continue's result": then(s.CONTINUE_TEXT, assistant("…"), user("Tool output for ls tool call:\n\ncart.py")),
    "openhands' result": then(s.OPENHANDS_TEXT, assistant("…"), user("EXECUTION RESULT of [terminal]:\ncart.py")),
    "goose's note": then(s.GOOSE, *RAN, user("<turn-context>\nnoon\n</turn-context>")),
    "goose compaction": instead(
        s.GOOSE, s.GOOSE.messages[0], user("So far…"), assistant("Your context was compacted."), user(ASK)
    ),
}


@pytest.mark.parametrize("turn", GOES_ON.values(), ids=GOES_ON)
def test_what_the_agent_says_in_the_users_name_begins_no_task(turn):
    assert asked(turn) == [ASK]


@pytest.mark.parametrize(
    "turn",
    [
        instead(s.CLAUDE, user("This session is being continued from a previous conversation. So far…")),
        instead(s.OPENCODE, user("What did we do so far?"), assistant("…"), user("Continue if you have next steps.")),
        instead(s.QWEN, user("<state_snapshot>So far…</state_snapshot>")),
        then(s.OPENHANDS, user("USER_CONTEXT: a later task")),
    ],
)
def test_a_summary_is_no_prompt(turn):
    assert asked(turn) == []


@pytest.mark.parametrize(
    "turn",
    [
        then(s.GENERIC, assistant("Done."), user("Now tax.")),
        then(s.CODEX, assistant("Done."), user("# Open tabs: a.py\n\n## My request for Codex:\nNow tax.")),
        then(s.CLAUDE, *RAN, user("[Request interrupted by user for tool use]", "Now tax.")),
        then(s.MINI, *RAN, user("The user added a new task: Now tax.")),
        then(s.CLINE_XML, assistant("…"), user("[attempt_completion] Result:", "<feedback>\nNow tax.\n</feedback>")),
        then(s.ROO, calling("attempt_completion"), result("<user_message>\nNow tax.\n</user_message>")),
    ],
)
def test_a_second_task(turn):
    assert asked(turn) == [ASK, "Now tax."]


def test_sessions():
    named = [s.CODEX, then(s.CLINE, headers={"x-task-id": "t1"}), request(user(ASK), metadata={"session_id": "t1"})]
    assert [agent_of(turn)[1].session(turn) for turn in [*named, s.QWEN]] == ["t1", "t1", "t1", None]


@pytest.mark.parametrize(("said", "folder"), [("/src/shop.", "/src/shop"), ("/src/shop.v2", "/src/shop.v2")])
def test_a_full_stop_is_no_part_of_the_folder(said, folder):
    turn = request(system(f"Your working directory is: {said}\nBe brief."), user(ASK))
    assert agent_of(turn)[1].folder(turn) == folder


def test_a_folder_in_the_users_words_is_not_the_agents():
    turn = then(s.CODEX, assistant("Done."), user("The log says <cwd>/etc</cwd>. Why?"))
    assert agent_of(turn)[1].folder(turn) == "/src/shop"
