"""Tool calls, and what they do, going by the names that agents commonly give their tools."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from passgate.frozen_json import memoized
from passgate.policy import Message
from passgate.verify.turns import shell_commands
from passgate.verify.turns.turn import Turn, as_dict, as_dicts

# In lower case and without underscores, so that `MultiEdit` and `multi_edit` are one.
_KINDS = {
    "edit": "edit editor editfile editexistingfile multiedit notebookedit write writefile writetofile createfile "
    "createnewfile deletefile replace replaceinfile replacestringinfile strreplace strreplaceeditor fileeditor "
    "strreplacebasededittool texteditor searchreplace searchandreplace singlefindandreplace insertcontent "
    "inserteditintofile applypatch applydiff patch",
    "shell": "bash shell shellcommand execcommand localshell runshellcommand executecommand executebash terminal "
    "runterminalcommand runterminalcmd runinterminal runcommand runcommands",
    "read": "read readfile readfiles readmanyfiles readfilerange readcurrentlyopenfile readcommandoutput view "
    "viewfile viewimage viewdiff ls list listdir listfiles listdirectory listcodedefinitionnames tree glob grep "
    "grepsearch search searchfiles searchfilecontent searchcodebase codebasesearch filesearch fileglobsearch "
    "webfetch websearch searchweb fetch fetchwebcontent fetchurlcontent toolsearch think todowrite todoread "
    "updateplan updatetodolist tasktracker taskcreate taskupdate tasklist focuschain actmoderespond",
    "finish": "attemptcompletion submitandexit finish submit taskcomplete taskdone finalanswer finaloutput",
    "ask": "askfollowupquestion askquestion askuser askuserquestion question requestuserinput planmoderespond "
    "exitplanmode planexit",
}
_DELEGATES = frozenset("task agent newtask spawnagent sendinput usesubagents subagent delegate workflow".split())  # noqa: SIM905
_READ_ONLY_SUB_AGENTS = ("explore", "plan")
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
COMMAND_KEYS = ("command", "cmd", "commands")
_PATH_KEYS = ("path", "file_path", "filePath", "filepath")
_TOOLS_IN_PROMPT = ("<tool_name>", "<tool_call>", "<function=", "<attempt_completion>", "TOOL_NAME:", "Action Input:")
_CALL_IN_TEXT = re.compile(r"<tool_call>|<function=|^TOOL_NAME:|^Action Input:|^<[a-z]++_\w++>", re.MULTILINE)


@dataclass(frozen=True)
class ToolCall:
    """One call, native or written as text. What it does is told from its name."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str | None:
        """`edit`, `shell`, `read`, `finish` or `ask`; None for a tool of an unknown name."""
        return kind_of(self.name)

    @property
    def script(self) -> str | None:
        """What a call to a shell tool runs."""
        command = next((self.arguments[key] for key in COMMAND_KEYS if key in self.arguments), None)
        if isinstance(command, list) and all(isinstance(word, str) for word in command):
            return "\n".join(command) if "commands" in self.arguments else shlex.join(command)
        return command if isinstance(command, str) else None

    @property
    def path(self) -> str | None:
        """The file that it is given by name."""
        path = next((self.arguments[key] for key in _PATH_KEYS if key in self.arguments), None)
        return path if isinstance(path, str) else None

    @property
    def delegates(self) -> bool:
        """Whether it hands work to a sub-agent that may edit or run tests."""
        is_reader = str(self.arguments.get("subagent_type")).lower() in _READ_ONLY_SUB_AGENTS
        return _plain(self.name) in _DELEGATES and not is_reader

    @property
    def writes(self) -> bool | None:
        """Whether it writes to the project, or None if that cannot be told."""
        if self.kind == "shell":
            return None if (script := self.script) is None else shell_commands.script_writes(script)
        if self.kind != "edit":
            return False if self.kind else None
        if self.arguments.get("command") == "view":
            return False
        return self.path is None or shell_commands.is_project_file(self.path)


def _without_namespace(name: str) -> str:
    """Without its namespace. An MCP server's `edit` or `shell` may act on anything, so it keeps its whole name."""
    return name if name.startswith("mcp_") else name.rpartition("__")[2].rpartition(".")[2]


def _plain(name: str) -> str:
    return _without_namespace(name).replace("_", "").lower()


def kind_of(name: str) -> str | None:
    return _KIND_OF.get(_plain(name))


def native_calls(message: Message) -> list[ToolCall]:
    return list(_read_calls(message))


@memoized
def _read_calls(message: Message) -> list[ToolCall]:
    calls = [as_dict(call.get("function") or call.get("custom")) for call in as_dicts(message.get("tool_calls"))]
    calls += as_dicts([message.get("function_call")])
    return [ToolCall(str(call.get("name")), as_dict(call.get("arguments")) or _free_text(call)) for call in calls]


def _free_text(call: Mapping[str, Any]) -> Mapping[str, Any]:
    return {"input": call.get("input", call.get("arguments"))}


def has_native_tools(turn: Turn) -> bool:
    return bool(turn.params.get("tools") or turn.params.get("functions"))


def has_tools_in_prompt(turn: Turn) -> bool:
    return not has_native_tools(turn) and any(marker in turn.system for marker in _TOOLS_IN_PROMPT)


def looks_like_call(text: str) -> bool:
    return bool(_CALL_IN_TEXT.search(text))
