"""What the user's own words tell the gate."""

import re

SKIP_WORD = "passgate:skip"

_SKIP = re.compile(rf"(?<![\w-]){SKIP_WORD}\b", re.I)
_CALLS_OFF = re.compile(r"\b(?:stop|never ?mind|leave it|cancel|forget (?:it|that)|enough|hold on|wait)\b", re.I)


def skips_the_gate(prompt: str) -> bool:
    return bool(_SKIP.search(prompt))


def interrupts_task(prompt: str) -> bool:
    """Whether a message sets the task aside, so that its reply is no claim to have finished."""
    return prompt.rstrip().endswith("?") or bool(_CALLS_OFF.search(prompt[:200]))
