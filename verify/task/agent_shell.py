"""Where the files cannot be seen, the agent runs the tests through its own shell tool."""

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from passgate.checks import Check
from passgate.policy import Message
from passgate.reasons import Reason, ReasonCode
from passgate.verify.turns.turn import text_of

OUTPUT_CHARACTERS = 4000
_ECHO = 'echo "passgate-exit=$?"'
_CALL_PREFIX = "call_passgate_"
_STATUS = re.compile(r"passgate-exit=(\d{1,3})\b")
_NO_TESTS = re.compile(r"\bno tests ran\b|\bRan 0 tests\b|No module named pytest\b|Missing script: ", re.I)
_CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not there, or not executable


@dataclass(frozen=True)
class ShellReport:
    check: Check
    """It is self-reported, and so never `passed`."""
    status: str | None
    """`passed` or `failed`, if the tests ran."""


def command(test: str) -> str:
    """Agents report an exit status each in their own way, or not at all."""
    return f"{test.strip()}\n{_ECHO}"


def call_id() -> str:
    return _CALL_PREFIX + secrets.token_hex(6)


def without_own_calls(messages: Sequence[Message], test: str) -> tuple[list[Message], str | None]:
    """The conversation as the model knows it, and the output of our call, if the conversation ends with that."""
    kept: list[Message] = []
    output: list[str] | None = None
    answered_by = ""
    for message in messages:
        if _is_own_call(message, test):
            output, answered_by = [], "tool" if message.get("tool_calls") else "user"
        elif output == [] and message["role"] == answered_by:
            output = [text_of(message)]
        else:
            kept.append(message)
            output = None if message["role"] == "assistant" else output
    return kept, output[0] if output else None


def _is_own_call(message: Message, test: str) -> bool:
    if message["role"] != "assistant":
        return False
    calls = message.get("tool_calls")
    if isinstance(calls, list) and calls:
        return all(isinstance(call, dict) and _CALL_PREFIX in str(call.get("id")) for call in calls)
    return command(test) in text_of(message)  # a tool call written as text has no id


def read(output: str, *, allows_old_failures: bool) -> ShellReport:
    output = "\n".join(_texts(output))
    ends = list(_STATUS.finditer(output))
    if not ends:
        return _unverified("tests_unfinished", "the agent did not run the test command to its end")
    status, printed = int(ends[-1][1]), output[: ends[-1].start()].strip()[-OUTPUT_CHARACTERS:]
    if status in _CANNOT_RUN or _NO_TESTS.search(printed[-300:]):
        last_line = printed.rpartition("\n")[2]
        return _unverified("tests_not_run", f"the agent's shell ran no tests: {last_line}")
    if status == 0:
        return _unverified("self_reported", "only the agent's own shell reports success", "passed")
    if allows_old_failures:
        detail = "the agent's shell reports failures, which may be older than the task"
        return _unverified("old_failures", detail, "failed")
    reason = f"The test command ended with status {status}:\n{printed}"
    return ShellReport(Check(verdict="failed", failure="wrong_answer", reason=reason), "failed")


def _unverified(code: ReasonCode, detail: str, status: str | None = None) -> ShellReport:
    return ShellReport(Check.unverified(Reason(code, detail)), status)


def _texts(output: str) -> Iterator[str]:
    """Some agents wrap a command's output in a JSON object."""
    try:
        wrapped = json.loads(output)
    except (ValueError, RecursionError):
        wrapped = None
    yield from (
        (value for value in wrapped.values() if isinstance(value, str)) if isinstance(wrapped, dict) else [output]
    )
