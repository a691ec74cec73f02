"""Tool calls, and what they do, going by the names that agents commonly give their tools."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from passgate.policy import Message
from passgate.verify.turns import shell_commands
from passgate.verify.turns.turn import Turn, as_dict, dicts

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
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
COMMAND_KEYS = ("command", "cmd", "commands")
_PATH_KEYS = ("path", "file_path", "filePath", "filepath")
_IN_PROMPT = ("<tool_name>", "<tool_call>", "<function=", "<attempt_completion>", "TOOL_NAME:", "Action Input:")
_IN_REPLY = re.compile(r"<tool_call>|<function=|^TOOL_NAME:|^Action Input:|^<[a-z]++_\w++>", re.MULTILINE)


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str | None:
        return kind_of(self.name)

    @property
    def script(self) -> str | None:
        """What a call to a shell tool runs."""
        given = next((self.arguments[key] for key in COMMAND_KEYS if key in self.arguments), None)
        if isinstance(given, list) and all(isinstance(word, str) for word in given):
            return "\n".join(given) if "commands" in self.arguments else shlex.join(given)
        return given if isinstance(given, str) else None

    @property
    def writes(self) -> bool | None:
        if self.kind == "shell":
            return None if (script := self.script) is None else shell_commands.writes(script)
        if self.kind != "edit":
            return False if self.kind else None
        if self.arguments.get("command") == "view":
            return False
        path = next((self.arguments[key] for key in _PATH_KEYS if key in self.arguments), None)
        return shell_commands.writes_to(path) if isinstance(path, str) else True


def bare(name: str) -> str:
    """Without its namespace. An MCP server's `edit` or `shell` may act on anything, so it keeps its whole name."""
    return name if name.startswith("mcp_") else name.rpartition("__")[2].rpartition(".")[2]


def kind_of(name: str) -> str | None:
    return _KIND_OF.get(bare(name).replace("_", "").lower())


def native(message: Message) -> list[ToolCall]:
    made = [as_dict(call.get("function") or call.get("custom")) for call in dicts(message.get("tool_calls"))]
    made += dicts([message.get("function_call")])
    return [ToolCall(str(call.get("name")), as_dict(call.get("arguments")) or _free_text(call)) for call in made]


def _free_text(call: Mapping[str, Any]) -> Mapping[str, Any]:
    return {"input": call.get("input", call.get("arguments"))}


def offered_natively(turn: Turn) -> bool:
    return bool(turn.params.get("tools") or turn.params.get("functions"))


def offered_in_prompt(turn: Turn) -> bool:
    return not offered_natively(turn) and any(marker in turn.system for marker in _IN_PROMPT)


def seems_called_in(text: str) -> bool:
    return bool(_IN_REPLY.search(text))
