"""The format of command hooks that Claude Code defined, and Codex follows."""

from collections.abc import Mapping
from typing import Any

from passgate.verify.turns.stop_hook import HookAnswer, HookEvent
from passgate.verify.turns.turn import as_dict, as_dicts, first_session_id

# The tests have their own time limit, and the hook's command gives up by itself once passgate falls silent.
STOP_TIMEOUT = 24 * 3600
PROMPT_TIMEOUT = 120
COMMAND_TIMEOUT = 10
# A shell or a monitor may be a server that never ends, so only these are waited for.
_BACKGROUND_AGENTS = ("subagent", "workflow", "teammate")


def matcher_groups(command: str) -> dict[str, dict[str, Any]]:
    """One for each event, with one hook in it."""

    def group(timeout: int, **keys: str) -> dict[str, Any]:
        return {"hooks": [{"type": "command", "command": command, "timeout": timeout, **keys}]}

    return {
        "UserPromptSubmit": group(PROMPT_TIMEOUT, statusMessage="passgate is taking the baseline"),
        "PreToolUse": {"matcher": "Bash", **group(COMMAND_TIMEOUT)},
        "Stop": group(STOP_TIMEOUT, statusMessage="passgate is running the tests"),
    }


def read_event(payload: Mapping[str, Any]) -> HookEvent | None:
    name, session = payload.get("hook_event_name"), first_session_id(payload.get("session_id"))
    if session is None:
        return None
    if name == "PreToolUse":
        return HookEvent(kind="command", session=session, text=_text(as_dict(payload.get("tool_input")), "command"))
    if name not in ("UserPromptSubmit", "Stop") or payload.get("agent_id"):  # only a sub-agent has one
        return None
    return HookEvent(
        kind="stop" if name == "Stop" else "prompt",
        session=session,
        text=_text(payload, "last_assistant_message" if name == "Stop" else "prompt"),
        folder=_text(payload, "cwd") or None,
        model=_text(payload, "model") or None,
        is_waiting=any(task.get("type") in _BACKGROUND_AGENTS for task in as_dicts(payload.get("background_tasks"))),
        is_read_only=payload.get("permission_mode") == "plan",
    )


def write_answer(answer: HookAnswer) -> Mapping[str, Any]:
    block = {"decision": "block", "reason": answer.feedback} if answer.feedback else {}
    return block | ({"systemMessage": answer.notice} if answer.notice else {})


def _text(fields: Mapping[str, Any], key: str) -> str:
    return value if isinstance(value := fields.get(key), str) else ""
