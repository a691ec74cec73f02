"""The line by which passgate tells the user what the model's own "Done" does not."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from passgate import redaction
from passgate.checks import Check
from passgate.frozen_json import memoized
from passgate.upstream.wire.values import Json, objects

MARK = "[passgate] "
MAX_NAMED = 3
MAX_NAME_LENGTH = 120

_NOTE = re.compile(rf"(?:\n\n|\A){re.escape(MARK)}[^\n]*+\s*+\Z")
_FAILURES = {
    "tampered": "the tests were weakened",
    "compile": "the code does not compile",
    "timeout": "the tests ran out of time",
    "memory": "the tests ran out of memory",
    "no_change": "it changed no file",
    "no_code": "the reply's edits could not be applied",
}


def note_for(check: Check, remarks: Sequence[str] = (), *, names_tests: bool) -> str | None:
    """An agent that takes edits from the reply would take a file's name in it for a request to open that file."""
    sentences = filter(None, (_on_verdict(check, names_tests), *remarks))
    line = " ".join(redaction.scrub(" ".join(sentences)).split())
    return f"{MARK}{line}" if line else None


def on_stop(stop: Check) -> str:
    cause = f"the agent is in a loop. {stop.reason}" if stop.failure == "stuck" else f"{stop.reason}."
    return f"The task was stopped: {cause} A new prompt starts a new task."


def _on_verdict(check: Check, names_tests: bool) -> str | None:
    if check.failure in ("limit", "stuck"):
        return on_stop(check)
    if check.verdict == "failed":
        failed = [result.id for result in check.results if result.outcome == "failed"]
        cause = _FAILURES.get(check.cause or "") or _FAILURES.get(check.failure or "", "the project's tests fail")
        return f"This task is not done: {cause}{_listing(failed if names_tests else ())}."
    if check.changed_tests or "tests_changed" in check.flags:
        named = _listing(check.changed_tests if names_tests else ())
        return f"This task changed existing tests{named}. Check that you wanted that."
    return None


def _listing(tests: Sequence[str]) -> str:
    names = [" ".join(redaction.scrub(test)[:MAX_NAME_LENGTH].replace("`", "'").split()) for test in tests[:MAX_NAMED]]
    more = ", and more" if len(tests) > MAX_NAMED else ""
    return f" ({', '.join(f'`{name}`' for name in names)}{more})" if names else ""


def without_notes(conversation: Sequence[Any]) -> list[Any]:
    """The messages or items of a request in any API, as the model wrote them."""
    kept = [
        _without_note(each) if isinstance(each, dict) and each.get("role") == "assistant" and _is_noted(each) else each
        for each in conversation
    ]
    return [each for each in kept if each is not None]


@memoized
def _is_noted(message: Json) -> bool:
    content = message.get("content")
    return bool(_NOTE.search(content)) if isinstance(content, str) else any(map(_has_note, objects(content)))


def _without_note(message: Json) -> Json | None:
    content = message["content"]
    if isinstance(content, str):
        content = _NOTE.sub("", content) or None
    else:
        parts = (part | {"text": _NOTE.sub("", part["text"])} if _has_note(part) else part for part in objects(content))
        content = [part for part in parts if part.get("text") != ""] or None
    return message | {"content": content} if content or message.get("tool_calls") else None


def _has_note(part: Mapping[str, Any]) -> bool:
    return isinstance(part.get("text"), str) and bool(_NOTE.search(part["text"]))
