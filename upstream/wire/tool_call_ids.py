"""Tool-call ids that the next provider will accept."""

import hashlib
import re
from collections import defaultdict, deque

FOR_CHAT = re.compile(r".{1,40}")
FOR_RESPONSES = re.compile(r".{1,64}")
FOR_MESSAGES = re.compile(r"[a-zA-Z0-9_-]{1,64}")
FOR_ANY = re.compile(r"[a-zA-Z0-9]{9}")  # Mistral's rule, which is the strictest


class CallIdMapper:
    """Renames those that are invalid or used twice, the same way in every request so that prompt caches hold."""

    def __init__(self, valid: re.Pattern[str]) -> None:
        self._valid = valid
        self._uses: dict[str, int] = defaultdict(int)
        self._unanswered: dict[str, deque[str]] = defaultdict(deque)

    def of_call(self, old: str) -> str:
        self._uses[old] += 1
        new = old
        if self._uses[old] > 1 or not self._valid.fullmatch(old):
            new = hashlib.sha256(f"{self._uses[old]} {old}".encode(errors="replace")).hexdigest()[:9]
        self._unanswered[old].append(new)
        return new

    def of_result(self, old: str) -> str:
        """A result whose call the server has stored keeps its id."""
        return waiting.popleft() if (waiting := self._unanswered[old]) else old
