"""What the user's own words tell the gate."""

import re

SKIP_WORD = "passgate:skip"

_SKIP = re.compile(rf"(?<![\w-]){SKIP_WORD}\b", re.I)
# "Fix the tests" mostly means the code, so it is not among these.
_CHANGES_TESTS = re.compile(
    r"\b(?:(?P<denied>not|never|don.t|without|no)\W++(?:\w++\W++)??)?"
    r"(?:updat|chang|rewrit|remov|delet|drop|renam|refactor|skip|disabl|adjust|adapt|migrat|modif|edit|correct)\w*+"
    r"(?:\W++(?!so\b|until\b|to\b|because\b|pass)\w++){0,4}?\W++(?:test\w*+|specs?|assertions?)\b"
    r"|\btest\w*+(?:\W++\w++){0,3}?\W++(?:is|are)\W++(?:wrong|outdated|obsolete|stale|incorrect)\b",
    re.I,
)
_CALLS_OFF = re.compile(r"\b(?:stop|never ?mind|leave it|cancel|forget (?:it|that)|enough|hold on|wait)\b", re.I)
_MAX_CHARACTERS = 20_000


def skips_the_gate(prompt: str) -> bool:
    return bool(_SKIP.search(prompt))


def interrupts_task(prompt: str) -> bool:
    """Whether a message sets the task aside, so that its reply is no claim to have finished."""
    return prompt.rstrip().endswith("?") or bool(_CALLS_OFF.search(prompt[:200]))


def lets_tests_change(prompt: str) -> bool:
    return any(not match["denied"] for match in _CHANGES_TESTS.finditer(prompt[:_MAX_CHARACTERS]))
