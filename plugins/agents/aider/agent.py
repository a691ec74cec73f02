"""aider calls no tools. It pastes files into the chat, and takes its edits from the text of each reply."""

import re
from collections.abc import Collection, Mapping, Sequence

from passgate.checks import Unverifiable
from passgate.plugins.agents.aider.chat import BACKTICKS, Chat, decode_as_aider
from passgate.plugins.agents.aider.edits import apply_as_aider
from passgate.plugins.agents.aider.launcher import LAUNCHER
from passgate.policy import Message
from passgate.think_tags import after_thinking
from passgate.verify.edits.draft import MAX_PATH_CHARS, parent_folders
from passgate.verify.edits.thinking import apply_despite_thinking
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.launcher import Launcher
from passgate.verify.turns.turn import Ending, Files, Prompt, Turn, text_of

_EDITING_PROMPT = "Act as an expert software developer"
# The rules of each edit format begin so. They end the system prompt, and may be repeated after the user's words.
_RULES = {
    "diff": "# *SEARCH/REPLACE block* Rules:\n",
    "udiff": "# File editing rules:\n\nReturn edits similar to unified diffs",
    "whole": "To suggest changes to a file you MUST return the entire content of the updated file.\n",
    "patch": "# V4A Diff Format Rules:\n",
}
_READ_ONLY_PROMPTS = (
    "Act as an expert code analyst.\nAnswer questions about the supplied code.",
    "Act as an expert code analyst.\nUnderstand the user's question or request",
    "Act as an expert architect engineer and provide direction to your editor engineer.",
    "You are an expert on the AI coding tool called Aider.",
    "You are an expert software engineer that generates concise, one-line Git commit messages",
    "*Briefly* summarize this partial conversation about programming.",
)
_EDITABLE = "I have *added these files to the chat* so you can go ahead and edit them.\n"
_EDITABLE_ENDS = "may contain outdated versions of the files' contents.\n"
_READ_ONLY = "Here are some READ ONLY files, provided for your reference.\n"
_READ_ONLY_ENDS = "Do not edit these files!\n"
_EXAMPLES_END = "I switched to a new code base. Please don't consider the above files"
# aider answers its own notes (files, the repository's map, commits, summaries) in the model's name.
_CANNED_REPLIES = (
    "Ok",
    "Ok.",
    "Ok, any changes I propose will be to those files.",
    "Ok, I won't try and edit those files without asking first.",
    "Ok, I will use these files as references.",
    "Ok, I will use these images as references.",
    "Ok, based on your requests I will suggest which files need to be edited and then stop and wait for your approval.",
)
_FOLLOW_UP = re.compile(
    r"I added these files to the chat: |# Fix any errors below|I ran this command:\n|I did `git reset --hard"
    r"|# \d+ SEARCH/REPLACE blocks? failed to match|UnifiedDiffNo(Match|tUnique): |No filename provided before "
    r"|\^C KeyboardInterrupt"
)
_MALFORMED_BLOCK = ("\n^^^ Expected `", "\n^^^ Bad/missing filename")
_OPENING_FENCE = re.compile(r"\n.+\n(````?|<(?:source|code|pre|codeblock|sourcecode)>)\n")


class Aider(Agent):
    def launcher(self, program: str) -> Launcher | None:
        return LAUNCHER if program == "aider" else None

    def recognises(self, turn: Turn) -> bool:
        return not turn.params.get("tools") and (_edit_format(turn) is not None or _has_read_only_prompt(turn))

    def is_side_request(self, turn: Turn) -> bool:
        keeps_cache_warm = 1 in (turn.params.get("max_tokens"), turn.params.get("max_completion_tokens"))
        return keeps_cache_warm or _edit_format(turn) is None

    def prompts(self, turn: Turn) -> Sequence[Prompt]:
        texts = [text_of(message) for message in turn.messages]
        edit_format = _edit_format(turn)
        rules = texts[0][texts[0].rindex(_RULES[edit_format]) :] if edit_format else ""
        start = next((index for index, text in enumerate(texts[:8]) if text.startswith(_EXAMPLES_END)), 0) + 1
        prompts = []
        for index in range(start, len(texts)):
            text = texts[index].removesuffix(rules).strip()
            is_note = index + 1 < len(texts) and texts[index + 1] in _CANNED_REPLIES
            is_follow_up = _FOLLOW_UP.match(text) or any(mark in text[-200:] for mark in _MALFORMED_BLOCK)
            if turn.messages[index].get("role") == "user" and text and not is_note and not is_follow_up:
                prompts.append(Prompt(index, text))
        return prompts

    def changes_files(self, turn: Turn, message: Message) -> bool | None:
        return False

    def ending(self, turn: Turn, reply: Message) -> Ending:
        return "done"

    def edits_in_text(self, turn: Turn) -> bool:
        return not self.is_side_request(turn)

    def edits(self, turn: Turn, reply: str, files: Files) -> Mapping[str, bytes | None]:
        edit_format = _edit_format(turn)
        if edit_format is None:
            return {}
        chat = _read_chat(turn, edit_format)
        repository = _Repository(files, chat)
        replies = [text_of(message) for message in turn.messages[:-1] if message.get("role") == "assistant"]
        # After a reply that was cut off, aider sends it back to be continued, and joins the two.
        prefill = text_of(turn.messages[-1]) if turn.messages[-1].get("role") == "assistant" else ""
        changes = apply_despite_thinking(
            prefill + reply,
            lambda text: apply_as_aider(text, chat, repository),
            client_keeps_thinking=any(text.startswith("<think>") and after_thinking(text) != text for text in replies),
        )
        if outside := [path for path in changes if not path.startswith(repository.folder)]:
            raise Unverifiable(
                f"the reply edits {outside[0]}, which is not a path in the workspace", code="unsupported_edit"
            )
        return {path.removeprefix(repository.folder): data for path, data in changes.items()}

    def shell_call(self, turn: Turn, command: str, call_id: str) -> Message | None:
        return None


def _system_prompt(turn: Turn) -> str:
    """For some models it is a user's message, and for some it comes after a line of their own."""
    return text_of(turn.messages[0]) if turn.messages else ""


def _edit_format(turn: Turn) -> str | None:
    """The `editor-`, `-fenced` and `-simple` formats have other wording but the same parsers."""
    system = _system_prompt(turn)
    if _EDITING_PROMPT not in system[:1000]:
        return None
    return next((name for name, rules in _RULES.items() if rules in system), None)


def _has_read_only_prompt(turn: Turn) -> bool:
    opening = _system_prompt(turn)[:1000]
    # The user may have set the prompt for commit messages.
    is_commit = len(turn.messages) == 2 and "\n# Diffs:\n" in "\n" + text_of(turn.messages[1])
    return is_commit or any(text in opening for text in _READ_ONLY_PROMPTS)


def _read_chat(turn: Turn, edit_format: str) -> Chat:
    texts = [text_of(message) for message in turn.messages if message.get("role") == "user"]
    editable, read_only = (
        next((text.partition(ends)[2] for text in texts if text.startswith(begins)), "")
        for begins, ends in ((_EDITABLE, _EDITABLE_ENDS), (_READ_ONLY, _READ_ONLY_ENDS))
    )
    opening = _OPENING_FENCE.match(editable or read_only)
    fence = (opening[1], opening[1].replace("<", "</")) if opening else (BACKTICKS, BACKTICKS)
    return Chat(
        edit_format=edit_format,
        fence=fence,
        editable=_pasted_files(editable, fence),
        read_only=_pasted_files(read_only, fence),
    )


def _pasted_files(text: str, fence: tuple[str, str]) -> dict[str, str]:
    """No line of any file begins with the fence. A file with no final newline has it close on its last line."""
    if not text:
        return {}
    before, *parts = re.split(rf"{fence[1]}\n\n(.+)\n{fence[0]}\n", f"{fence[1]}\n{text}".removesuffix(f"{fence[1]}\n"))
    if before:
        raise Unverifiable("the files that aider pasted cannot be read", code="unsupported_request")
    return dict(zip(parts[::2], parts[1::2], strict=True))


class _Repository:
    """The workspace by aider's paths, which start at its git root. The workspace may be a `folder` below that."""

    def __init__(self, files: Files, chat: Chat) -> None:
        self._files = files
        self._pasted = {**chat.read_only, **chat.editable}
        below = {f"{folder}/" for path in list(chat.editable)[:100] for folder in parent_folders(path[:MAX_PATH_CHARS])}
        likely = ["", *sorted(below, key=lambda folder: (len(folder), folder))[:100]]
        folder = next((folder for folder in likely if self._has_files(folder, chat.editable)), None)
        if folder is None:
            name = next(path for path, text in chat.editable.items() if not self._has_files("", {path: text}))
            raise Unverifiable(
                f"aider's {name} is not the workspace's, so aider is working somewhere else",
                code="workspace_unavailable",
            )
        self.folder = folder

    @property
    def paths(self) -> Collection[str]:
        return [self.folder + path for path in self._files.paths]

    def read(self, path: str) -> bytes | None:
        if path.startswith(self.folder):
            return self._files.read(path.removeprefix(self.folder))
        return self._pasted[path].encode(errors="replace") if path in self._pasted else None

    def _has_files(self, folder: str, pasted: Mapping[str, str]) -> bool:
        inside = {path.removeprefix(folder): text for path, text in pasted.items() if path.startswith(folder)}
        if folder and not any(inside.values()):
            return False  # empty files are alike everywhere
        try:
            return all(
                not {"", ".."}.intersection(path.split("/"))
                and (data := self._files.read(path)) is not None
                and decode_as_aider(data) == text
                for path, text in inside.items()
            )
        except UnicodeDecodeError:
            raise Unverifiable("a file in aider's chat is not UTF-8 text", code="unsupported_edit") from None
