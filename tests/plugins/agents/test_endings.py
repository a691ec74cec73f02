"""Whether a reply claims to be done."""

import pytest

from tests.plugins.agents import shapes as s
from tests.plugins.agents.shapes import (
    SUBMIT,
    agent_of,
    assistant,
    both,
    calling,
    reminder,
    result,
    system,
    then,
    user,
    xml,
)

DONE = assistant("Fixed.")
FINISH = xml("attempt_completion", result="Fixed.")
LAUNCHED = then(s.CLAUDE, calling("Agent"), result("Async agent launched successfully.\nagentId: a1 (internal)"))
PLANNING = user(reminder("Plan mode is active."), s.ASK)
APPROVED = [calling("ExitPlanMode"), result("User has approved your plan.")]


def mode(name):
    return system(f"<collaboration_mode># {name}\n…</collaboration_mode>")


def block(command):
    return assistant(f"THOUGHT: so.\n\n```mswea_bash_command\n{command}\n```")


ENDINGS = {
    "done": [
        *((turn, DONE) for turn in (s.GENERIC, s.CODEX, s.CLAUDE, s.OPENCODE, s.QWEN, s.CLINE, s.CONTINUE, s.GOOSE)),
        (s.MINI, calling("bash", command=SUBMIT)),
        (s.MINI, calling("bash", command=f"{SUBMIT} && git add -A && git diff --cached")),
        (s.MINI, calling("bash", command=f"{SUBMIT} && git commit -qam 'Fix the total'")),
        (s.MINI, both(calling("bash", command="python -m pytest -q"), calling("bash", command=SUBMIT))),
        (s.MINI_TEXT, block(SUBMIT)),
        (s.CLINE_XML, assistant(f"<thinking>Is it right?</thinking>\n{FINISH}")),
        (s.CLINE, calling("submit_and_exit", summary="Fixed.")),
        (s.ROO, calling("attempt_completion", result="Fixed.")),
        (s.OPENHANDS, both(calling("think"), calling("finish", message="Fixed."))),
        (s.OPENHANDS_TEXT, assistant("<function=finish>\n<parameter=message>Fixed.</parameter>\n")),
        (then(LAUNCHED, assistant("Waiting."), user(reminder("<task-id>a1</task-id>"))), DONE),
        (then(s.CLAUDE, PLANNING, *APPROVED), DONE),
        (then(s.QWEN, PLANNING, *APPROVED), DONE),
        (then(s.CODEX, mode("Plan Mode"), mode("Collaboration Mode: Default")), DONE),
    ],
    "working": [
        (s.GENERIC, calling("bash", command="ls") | {"content": "All done."}),
        (s.GENERIC, calling("mcp__board__finish")),
        (s.request(system("Call tools in <tool_call> tags."), user(s.ASK)), assistant('<tool_call>{"name": "ls"}')),
        *((turn, DONE) for turn in (s.MINI, s.MINI_TEXT, s.CLINE_XML, s.ROO, LAUNCHED)),
        (s.MINI, calling("bash", command=f"grep -r '{SUBMIT}' .")),
        (s.MINI_TEXT, assistant(block("ls")["content"] + block(SUBMIT)["content"])),
        (s.CLINE_XML, assistant(xml("write_to_file", path="notes.md", content=FINISH))),
        (s.CONTINUE_TEXT, assistant("```tool\nTOOL_NAME: ls\n```")),
    ],
    "done_with_edits": [
        (s.MINI, calling("bash", command=f"sed -i s/max/sum/ cart.py && {SUBMIT}")),
        (s.MINI, calling("bash", command=f"python fix.py && {SUBMIT}")),
        (s.ROO, both(calling("apply_diff", path="cart.py"), calling("attempt_completion"))),
        (s.CLINE_XML, assistant(xml("replace_in_file", path="cart.py") + FINISH)),
    ],
    "question": [
        (s.CLAUDE, calling("AskUserQuestion")),
        (s.CODEX, calling("message_user__request_user_input")),
        (s.CLINE_XML, assistant(xml("ask_followup_question", question="Which"))),
        (s.OPENHANDS, calling("finish", message="Which currency do you use?")),
        # Where the model may not edit, it can only hand the turn back.
        (then(s.CLAUDE, PLANNING), DONE),
        (then(s.QWEN, PLANNING), DONE),
        (then(s.OPENCODE, user(s.ASK, reminder("# Plan Mode - System Reminder"))), DONE),
        (then(s.CODEX, mode("Plan Mode")), DONE),
        (then(s.CLINE_XML, user(s.details("PLAN MODE"))), assistant(FINISH)),
        (then(s.ROO, user(s.details("<slug>ask</slug>"))), calling("attempt_completion")),
        (s.CONTINUE_CHAT, DONE),
        (s.request(user(s.ASK), tools=[s.tool("read_file"), s.tool("grep")]), DONE),
    ],
}


@pytest.mark.parametrize(("ending", "turn", "reply"), [(end, *case) for end in ENDINGS for case in ENDINGS[end]])
def test_endings(ending, turn, reply):
    assert agent_of(turn)[1].ending(turn, reply) == ending
