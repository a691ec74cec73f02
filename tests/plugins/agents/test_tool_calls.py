"""Whether a call writes to the project, and the calls that passgate makes itself."""

import json

import pytest

from tests.plugins.agents import shapes as s
from tests.plugins.agents.shapes import agent_of, assistant, both, calling, request, tool, xml


def script(code):
    return calling("exec", input=code)


@pytest.mark.parametrize(
    ("turn", "message", "writes"),
    [
        (s.GENERIC, assistant("Done."), False),
        (s.GENERIC, both(calling("Read"), calling("TodoWrite")), False),
        (s.GENERIC, both(calling("deploy"), calling("MultiEdit")), True),
        (s.GENERIC, calling("mcp__wiki__edit"), None),
        (s.GENERIC, calling("shell", command=["bash", "-lc", "echo x > a.py"]), True),
        (s.CLAUDE, calling("Write", file_path="/home/a/.claude/plans/cart.md"), None),
        (s.CLAUDE, calling("Agent", prompt="fix it"), None),
        (s.CODEX, calling("apply_patch", input="*** Begin Patch"), True),
        (s.CODEX_SCRIPTED, script("await tools.apply_patch(patch)"), True),
        (s.CODEX_SCRIPTED, script('text(await tools.exec_command({cmd: "echo \\"x\\" > a.py"}))'), True),
        (s.CODEX_SCRIPTED, script('text(await tools.exec_command({cmd: "ls", workdir: "."}))'), False),
        (s.CODEX_SCRIPTED, script('text(await tools.exec_command({cmd: "ls" + more}))'), None),
        (s.MINI_TEXT, assistant("```mswea_bash_command\necho x > a.py\n```"), True),
        (s.CLINE, calling("run_commands", commands=["ls", "touch a.py"]), True),
        (s.CLINE_XML, assistant(xml("write_to_file", path="a.py", content="<path>/dev/null</path>")), True),
        (s.CLINE_XML, assistant(xml("execute_command", command="cat a.py")), False),
        (s.CONTINUE_TEXT, assistant("```tool\nTOOL_NAME: create_new_file\nBEGIN_ARG: filepath\na.py\nEND_ARG"), True),
        (s.CONTINUE_TEXT, assistant('TOOL_NAME: run_terminal_command\nBEGIN_ARG: command\n"ls"\nEND_ARG'), False),
        (s.OPENHANDS, calling("file_editor", command="view", path="/src/shop/a.py"), False),
        (s.OPENHANDS_TEXT, assistant("<function=file_editor>\n<parameter=command>create</parameter>"), True),
        (s.GOOSE, calling("developer__text_editor", command="write", path="a.py"), True),
    ],
)
def test_tools(turn, message, writes):
    assert agent_of(turn)[1].changes_files(turn, message) is writes


TEST = "pytest -k 'a and b'\necho \"passgate-exit=$?\""
TEXT = {"type": "string"}


def number(description, **more):
    return {"type": "number", "description": description} | more


def offering(*tools):
    return request(s.user(s.ASK), tools=tools)


@pytest.mark.parametrize(
    ("turn", "arguments"),
    [
        (s.MINI, {"command": TEST}),
        (s.CLINE, {"commands": [TEST]}),
        (s.OPENHANDS, {"command": f"(\n{TEST}\n)"}),
        (
            offering(tool("exec_command", cmd=TEXT, yield_time_ms=number("The range is 250-30000 ms."))),
            {"cmd": TEST, "yield_time_ms": 30000},
        ),
        (
            offering(tool("shell", command={"type": "array"}, timeout_ms=number(""))),
            {"command": ["bash", "-lc", TEST], "timeout_ms": 600000},
        ),
        (
            offering(tool("Bash", command=TEXT, timeout=number("In milliseconds (max 120000)"))),
            {"command": TEST, "timeout": 120000},
        ),
        (
            offering(tool("bash", command=TEXT, timeout=number("Seconds", maximum=300))),
            {"command": TEST, "timeout": 300},
        ),
        (offering(tool("bash", command=TEXT, timeout=number("How long"))), {"command": TEST}),
        (
            offering(
                tool(
                    *("execute_command", "", ["command", "cwd", "description", "is_background"]),
                    command=TEXT,
                    cwd={"type": ["string", "null"]},
                    description=TEXT,
                    is_background={"type": "boolean"},
                )
            ),
            {"command": TEST, "cwd": None, "description": "Run the project's tests", "is_background": False},
        ),
    ],
)
def test_a_shell_call_follows_the_tools_schema(turn, arguments):
    (call,) = agent_of(turn)[1].shell_call(turn, TEST, "call_9")["tool_calls"]
    assert (call["id"], json.loads(call["function"]["arguments"])) == ("call_9", arguments)
    assert call["function"]["name"] in turn.tools


@pytest.mark.parametrize(
    "turn",
    [
        s.CONTINUE_CHAT,
        offering(tool("write_file")),
        offering(s.shell("mcp__production__bash")),
        offering(tool("bash", "", ["command", "host"], command=TEXT, host=TEXT)),
    ],
)
def test_no_shell_call_is_guessed_at(turn):
    assert agent_of(turn)[1].shell_call(turn, TEST, "call_9") is None


def test_shell_calls_in_text():
    cline, mini = (agent_of(turn)[1].shell_call(turn, TEST, "call_9") for turn in (s.CLINE_XML, s.MINI_TEXT))
    assert cline == assistant(xml("execute_command", command=TEST, requires_approval="false"))
    assert mini == assistant(f"```mswea_bash_command\n{TEST}\n```")


def test_a_shell_call_in_javascript_quotes_the_command():
    (call,) = s.AGENTS["codex"].shell_call(s.CODEX_SCRIPTED, TEST, "call_9")["tool_calls"]
    assert f"tools.exec_command({{cmd: {json.dumps(TEST)}," in json.loads(call["function"]["arguments"])["input"]
