"""Requests that an agent makes for itself: titles, summaries, commit messages, autocomplete.

Only the opening words of an instruction count. Further down, a coding prompt may mention any of these.
"""

import re

from passgate.verify.turns.tool_calls import offered_natively
from passgate.verify.turns.turn import Turn, last_said

_OPENING = 300
_MAKE = r"(?:generat|writ|creat|provid|suggest|produc|giv|draft)(?:e|es|s|ing)?(?: me)?"
_SORT = (
    r"(?:(?:an?|the|very|short|brief|concise|clear|good|descriptive|detailed|comprehensive|structured|git|conventional"
    r"|one-line|single-line|\d-\d word),? ){0,6}"
)
_TALK = r"(?:(?:the|this|our|an?|following|provided|above|entire|internal|partial|coding) ){0,3}"
_TALK += r"(?:conversation|chat|thread|session|transcript)s?\b"
_ERRAND = (
    rf"(?:{_MAKE} {_SORT}(?:(?:titles?|summary|summaries) (?:for|of) {_TALK}"
    r"|commit messages?(?= (?:for|from|based|that|describing|summari[sz]ing)\b|[.:\n]|$))"
    rf"|summari[sz](?:e|es|ing) {_TALK})"
)
_ASKED = re.compile(rf"(?:(?:please|briefly|your (?:task|job) is to) )?{_ERRAND}")
_CAST = re.compile(
    r"you are (?:an?|the) (?:(?:title|commit message) generator|(?:context|conversation) summari[sz](?:er|ation))"
    rf"|you are (?:an?|the) (?:[\w-]+ ){{1,5}}(?:that|who|tasked with) {_ERRAND}"
    rf"|(?:you are a helpful (?:ai )?assistant\.\s+)?{_ASKED.pattern}"
)
_ALSO_CODES = re.compile(
    r"\b(?:fix|implement|refactor|function|solve|solution|then|after|before|when)\b|\band (?:wr|ed)it"
)
_SENTENCE_END = re.compile(r"[.:]\s|\n")
_TESTS = ("assert", ">>>", "Output:", "expect(", "==", "=>", "->")
_FILL_IN = ("<|fim_", "<fim_", "<PRE>", "[SUFFIX]", "<\uff5cfim\u2581begin", "<|repo_name|>", "<|file_sep|>")


def is_errand(turn: Turn) -> bool:
    if _opens_with(_CAST, turn.system):
        return True
    if offered_natively(turn):
        return False
    said = "\n\n".join(last_said(turn)).lstrip()
    if said.startswith(_FILL_IN):
        return True
    # "Write a summary of the chat" can open an exercise too. A diff holds tests without being one.
    prose = said.partition("diff --git ")[0].partition("\n@@ -")[0]
    return _opens_with(_ASKED, said) and not any(sign in prose for sign in _TESTS)


def _opens_with(pattern: re.Pattern[str], text: str) -> bool:
    opening = text[:_OPENING].lower().replace("*", "")
    found = pattern.match(opening)
    return found is not None and not _ALSO_CODES.search(_SENTENCE_END.split(opening[found.end() :])[0])
