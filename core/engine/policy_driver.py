"""A policy asks for one attempt, or for several at once. This lets them be answered one by one either way."""

from collections.abc import Sequence
from typing import Any

from passgate.policy import Attempt, Attempts, Outcome

MAX_AT_ONCE = 32


class PolicyDriver:
    """Making one and `answer` raise StopIteration when the policy has no more."""

    def __init__(self, attempts: Attempts) -> None:
        self._attempts = attempts
        self._take(next(attempts))

    def _take(self, asked: Attempt | Sequence[Attempt]) -> None:
        self._is_batch = not isinstance(asked, Attempt)
        self._outcomes: list[Outcome] = []
        self.pending = [asked] if isinstance(asked, Attempt) else list(asked)
        if not 0 < len(self.pending) <= MAX_AT_ONCE:
            raise ValueError(f"it asked for {len(self.pending)} attempts at once, and not 1 to {MAX_AT_ONCE}")

    @property
    def place(self) -> int:
        """Of the first pending attempt, in its batch."""
        return len(self._outcomes)

    def answer(self, outcome: Outcome) -> None:
        """With how the first pending attempt failed."""
        if len(self.pending) > 1:
            self._outcomes.append(outcome)
            del self.pending[0]
        else:
            answer: Any = [*self._outcomes, outcome] if self._is_batch else outcome
            self._take(self._attempts.send(answer))
