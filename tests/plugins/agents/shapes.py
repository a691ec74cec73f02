"""Requests in the shape of each agent's own. Beyond the markers that a plugin looks for, the words are ours."""

import json

from passgate import Agent, Turn
from passgate.plugins.agents import passgate_agents

ASK = "Fix the cart's total."
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
AGENTS = passgate_agents()


def agent_of(turn):
    return next(((name, agent) for name, agent in AGENTS.items() if agent.recognises(turn)), (None, Agent()))


def said(role, *texts):
    return {"role": role, "content": texts[0] if len(texts) == 1 else [{"type": "text", "text": t} for t in texts]}


def system(*texts):
    return said("system", *texts)


def user(*texts):
    return said("user", *texts)


def assistant(*texts):
    return said("assistant", *texts)


def result(text):
    return {"role": "tool", "tool_call_id": "call_1", "content": text}


def calling(name, /, **arguments):
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def both(first, second):
    return first | {"tool_calls": first["tool_calls"] + second["tool_calls"]}


def tool(name, about="", required=(), /, **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "description": about, "parameters": schema}}


def shell(name, key="command", about=""):
    return tool(name, about, [key], **{key: {"type": "string"}})


def request(*messages, tools=(), headers=None, **params):
    return Turn(messages=messages, params=params | ({"tools": list(tools)} if tools else {}), headers=headers or {})


def then(turn, *messages, headers=None):
    return Turn(messages=[*turn.messages, *messages], params=turn.params, headers={**turn.headers, **(headers or {})})


def instead(turn, *messages, **changes):
    """Another request of the same agent."""
    return request(*messages, **{"headers": turn.headers, **changes})


def reminder(text):
    return f"<system-reminder>\n{text}\n</system-reminder>"


def details(mode="ACT MODE"):
    return f"<environment_details>\n# Current Time\nnoon\n\n# Current Mode\n{mode}\n</environment_details>"


def xml(name, **parameters):
    inner = "".join(f"<{key}>{value}</{key}>\n" for key, value in parameters.items())
    return f"<{name}>\n{inner}</{name}>"


def codex_metadata(**fields):
    return {"x-codex-turn-metadata": json.dumps({"request_kind": "turn", "thread_source": "user"} | fields)}


def cline_xml(folder="/src/shop"):
    usage = [xml("execute_command", command="…", requires_approval="true or false"), xml("attempt_completion")]
    prompt = "\n\n".join(["You are Cline, an engineer. Call tools in XML.", *usage])
    return request(
        system(f"{prompt}\n\nCurrent Working Directory: {folder}"), user(f"<task>\n{ASK}\n</task>", details())
    )


def continue_rules(mode):
    return system(
        f"<important_rules>\n  You are in {mode} mode.\n  Name the file above each block.\n</important_rules>"
    )


GENERIC = request(
    system("You write code.\nWorking directory: /src/shop"), user(ASK), tools=[shell("bash"), tool("write_file")]
)
CODEX = request(
    system("You work in a terminal."),
    user(
        "# AGENTS.md instructions for /src/shop\n\n<INSTRUCTIONS>\nBe tidy.\n</INSTRUCTIONS>",
        "<environment_context>\n  <cwd>/src/shop</cwd>\n  <shell>bash</shell>\n</environment_context>",
    ),
    user(ASK),
    tools=[shell("exec_command", "cmd"), tool("apply_patch")],
    headers={"user-agent": "codex_exec/0.177.3", "thread-id": "t1", **codex_metadata()},
)
CODEX_SCRIPTED = instead(CODEX, *CODEX.messages, tools=[shell("exec", "input", "Runs JS: tools.exec_command(...)")])
CLAUDE = request(
    system("x-anthropic-billing-header: cc_version=2;", "You help with code."),
    user(reminder("# Environment\n - Primary working directory: /src/shop"), reminder("Be tidy."), ASK),
    tools=[shell("Bash"), tool("Edit"), tool("Agent")],
    headers={"user-agent": "claude-cli/2.1.358 (external, cli)"},
)
OPENCODE = request(
    system("You are opencode, a tool.\n<env>\n  Working directory: /src/shop\n</env>"),
    user(ASK),
    tools=[shell("bash"), tool("edit"), tool("task")],
    headers={"user-agent": "opencode/1.19.5"},
)
QWEN = request(
    system("You are Qwen Code, a tool."),
    user("This is the Qwen Code. We are setting up the context.\nI'm currently working in the directory: /src/shop\n"),
    assistant("Got it."),
    user(ASK),
    tools=[shell("run_shell_command"), tool("edit")],
    headers={"user-agent": "QwenCode/0.15.10 (linux; x64)"},
)
MINI_ASKS = user(f"Please solve this issue: {ASK}\n\nYou can execute bash commands. At the end, run `{SUBMIT}`.")
MINI = request(system("You use a computer."), MINI_ASKS, tools=[shell("bash")])
MINI_TEXT = request(system("Answer with one block:\n```mswea_bash_command\nls\n```"), MINI_ASKS)
CLINE_XML = cline_xml()
CLINE = request(
    system("You are Cline, an agent.\n4. Working Directory: /src/shop"),
    user(f'<user_input mode="act">{ASK}</user_input>'),
    tools=[tool("run_commands", "", ["commands"], commands={"type": "array"}), tool("editor")],
)
ROO = request(
    system("You are Roo, an engineer.\nCurrent Workspace Directory: /src/shop"),
    user(f"<user_message>\n{ASK}\n</user_message>", details("<slug>code</slug>")),
    tools=[shell("execute_command"), tool("apply_diff"), tool("attempt_completion")],
)
CONTINUE = request(continue_rules("agent"), user(ASK), tools=[shell("run_terminal_command"), tool("multi_edit")])
CONTINUE_CHAT = request(continue_rules("chat"), user(ASK))
CONTINUE_TEXT = request(system(continue_rules("agent")["content"], "<tool_use_instructions>\nTOOL_NAME: ls"), user(ASK))
OPENHANDS = request(
    system("<SOUL>\nYou are OpenHands agent, a helper.\n</SOUL>"),
    user(ASK, "<EXTRA_INFO>\nA note on git.\n</EXTRA_INFO>"),
    tools=[shell("terminal"), tool("file_editor", "Your current working directory is: /src/shop\n"), tool("finish")],
)
OPENHANDS_TEXT = request(system("You are OpenHands agent.\n<function=example_function_name>"), user(ASK))
GOOSE = request(
    system("You are a general-purpose AI agent called goose."),
    user(f"{ASK}\n<info-msg>\nIt is noon.\nWorking directory: /src/shop\n</info-msg>"),
    tools=[shell("developer__shell"), tool("developer__text_editor")],
)

CODE = "def add(a, b):\n    return a - b\n\nassert add(2, 3) == 5"
CONTINUE_APPLY = request(
    user(
        f"ORIGINAL CODE:\n```\n{CODE}\n```\n\nSUGGESTED EDIT:\n```\n    return a + b\n```\n\n"
        "Apply the SUGGESTED EDIT to the ORIGINAL CODE. Give the whole file."
    ),
    assistant("```\n"),
)
CONTINUE_EDIT = request(
    user(f"```python\n{CODE}\n```\n\nPlease rewrite the above file to address the following request:\n\nfix")
)
CONTINUE_AUTOCOMPLETE = request(user(f"You are a HOLE FILLER. Fill it.\n<QUERY>\n{CODE}\n{{{{FILL_HERE}}}}\n</QUERY>"))
