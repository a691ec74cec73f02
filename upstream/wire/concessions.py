"""What to leave out of a conversation when a server refuses what another provider put there."""

import re
from collections.abc import Collection

# Nothing tells whose a signature is, or what a server takes, but its refusal. That costs nothing, so we ask.
_REFUSALS = {
    "budget": re.compile(r"adaptive|effort"),
    "length": re.compile(r"max_tokens"),
    "reasoning": re.compile(
        r"signature|encrypted|thinking[_ `']+block|redacted_thinking|reasoning_(?:content|items|details)"
        r"|extra_content|type 'reasoning'|item with id|input\[\d+\]\.(?:id|content)'",
        re.IGNORECASE,
    ),
    "ids": re.compile(r"(?:call|tool_use)[ _.]id|tool_calls\W+\d+\W+id", re.IGNORECASE),
}


def next_concession(refusal: str, made: Collection[str]) -> str | None:
    return next((name for name, words in _REFUSALS.items() if name not in made and words.search(refusal)), None)
