"""No shape of request makes a plugin raise."""

import json
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passgate import Agent, Turn
from passgate.verify.turns.turn import Ending
from tests.plugins.agents import shapes as s

AGENTS = [Agent(), *(agent for name, agent in s.AGENTS.items() if name != "aider")]
KEYS = "type text name function arguments command cmd commands input path parameters properties required timeout enum"
WORDS = st.sampled_from(["bash", "exec", "edit", "finish", "text", "number", "seconds", "<task>", "{", "", "cd", "sh"])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=6,
)
SCHEMA = st.fixed_dictionaries(
    {"properties": st.fixed_dictionaries({"command": ANYTHING, "timeout": ANYTHING}), "required": ANYTHING}
)
FUNCTION = st.fixed_dictionaries(
    {"name": WORDS, "arguments": ANYTHING | ANYTHING.map(json.dumps), "parameters": SCHEMA}
)
CALLS = ANYTHING | st.lists(st.fixed_dictionaries({"function": FUNCTION}), max_size=2)
MESSAGE = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"])},
    optional={"content": ANYTHING, "tool_calls": CALLS},
)


def read_all(agent, turn, reply):
    agent.recognises(turn), agent.session(turn), agent.folder(turn), agent.is_side_request(turn)
    agent.edits_in_text(turn), agent.shell_call(turn, "pytest", "call_1")
    assert all(prompt.text and 0 <= prompt.index < len(turn.messages) for prompt in agent.prompts(turn))
    assert agent.changes_files(turn, reply) in (True, False, None)
    assert agent.ending(turn, reply) in get_args(Ending)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(MESSAGE, max_size=4), CALLS, ANYTHING, MESSAGE)
def test_any_shape(messages, tools, other, reply):
    params = {"tools": tools, "metadata": other, "tool_choice": other}
    turn = Turn(messages=messages, params=params, headers={"x-codex-turn-metadata": json.dumps(other)})
    for agent in AGENTS:
        read_all(agent, turn, reply)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.sampled_from([*"'\"\\<>&|;()# \n-", "cd", "sed", "-i", "git", "-C", "sh", "-c", "rm", "<<", "E"])))
def test_any_command(pieces):
    read_all(s.AGENTS["mini"], s.MINI, s.calling("bash", command=" ".join(pieces)))
    read_all(s.AGENTS["mini"], s.MINI, s.calling("bash", command="".join(pieces)))


@pytest.mark.parametrize(
    "piece",
    [
        *("<task>", "<system-reminder>", "<a ", "<read_file>", "<function=a><parameter=b>", "# Current Mode\n"),
        *('"', "\\", "((", "[[ ", "<<E\n", "sh -c ", "-i", "open(", 'tools.a({cmd:"', "? ", " ", "\n", "a"),
    ],
)
def test_what_is_opened_and_never_closed(piece):
    text = piece * (20_000 // len(piece))
    turn = s.request(s.system("<attempt_completion> <tool_use_instructions>", text), s.user(text))
    for agent in AGENTS:
        read_all(agent, turn, s.assistant(text))
    read_all(s.AGENTS["codex"], s.CODEX, s.both(s.calling("bash", command=text), s.calling("exec", input=text)))
