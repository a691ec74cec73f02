"""How an agent's plugin tells `passgate run --hook` to gate that agent through its own hooks."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class HookContext:
    command: str
    """The shell command of every hook. It passes on the agent's JSON from stdin, and prints the answer."""
    temp_folder: Path
    """It is removed when the run ends."""

    def write_json(self, name: str, settings: Mapping[str, Any]) -> str:
        """Writes a settings file for this run alone, and returns its path."""
        (self.temp_folder / name).write_text(json.dumps(settings))
        return str(self.temp_folder / name)


@dataclass(frozen=True, kw_only=True)
class HookEvent:
    kind: Literal["prompt", "command", "stop"]
    session: str
    text: str = ""
    """The user's prompt, the shell command that is about to run, or the model's last message."""
    folder: str | None = None
    model: str | None = None
    is_waiting: bool = False
    """The agent stops only to wait for others that work for it."""
    is_read_only: bool = False
    """The model may not edit, as in a mode for planning."""


@dataclass(frozen=True, kw_only=True)
class HookAnswer:
    feedback: str | None = None
    """With this the agent must go on, and the model is shown it."""
    notice: str | None = None
    """For the user alone."""


@dataclass(frozen=True, kw_only=True)
class StopHook:
    """It should leave the user's settings files as they are, and the user's own hooks in force."""

    prepare: Callable[[HookContext, list[str]], tuple[list[str], dict[str, str]]]
    """Returns all of the agent's arguments and the variables to add, or raises LaunchError."""
    read: Callable[[Mapping[str, Any]], HookEvent | None]
    """None for what is no part of the user's task."""
    write: Callable[[HookAnswer], Mapping[str, Any]]
    refused_flags: Sequence[str] = ()
    """Flags with which the agent would not run the hooks."""
