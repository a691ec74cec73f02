"""Requests that an agent makes for itself: titles, summaries, commit messages, autocomplete.

Only the opening words of an instruction count. Further down, a coding prompt may mention any of these.
"""

import re

from passgate.verify.turns.tool_calls import has_native_tools
from passgate.verify.turns.turn import Turn, last_user_texts

_OPENING_CHARS = 300
_VERB = r"(?:generat|writ|creat|provid|suggest|produc|giv|draft)(?:e|es|s|ing)?(?: me)?"
_ADJECTIVES = (
    r"(?:(?:an?|the|very|short|brief|concise|clear|good|descriptive|detailed|comprehensive|structured|git|conventional"
    r"|one-line|single-line|\d-\d word),? ){0,6}"
)
_CONVERSATION = r"(?:(?:the|this|our|an?|following|provided|above|entire|internal|partial|coding) ){0,3}"
_CONVERSATION += r"(?:conversation|chat|thread|session|transcript)s?\b"
_SIDE_TASK = (
    rf"(?:{_VERB} {_ADJECTIVES}(?:(?:titles?|summary|summaries) (?:for|of) {_CONVERSATION}"
    r"|commit messages?(?= (?:for|from|based|that|describing|summari[sz]ing)\b|[.:\n]|$))"
    rf"|summari[sz](?:e|es|ing) {_CONVERSATION})"
)
_USER_INSTRUCTION = re.compile(rf"(?:(?:please|briefly|your (?:task|job) is to) )?{_SIDE_TASK}")
_SYSTEM_ROLE = re.compile(
    r"you are (?:an?|the) (?:(?:title|commit message) generator|(?:context|conversation) summari[sz](?:er|ation))"
    rf"|you are (?:an?|the) (?:[\w-]+ ){{1,5}}(?:that|who|tasked with) {_SIDE_TASK}"
    rf"|(?:you are a helpful (?:ai )?assistant\.\s+)?{_USER_INSTRUCTION.pattern}"
)
_CODING_WORDS = re.compile(
    r"\b(?:fix|implement|refactor|function|solve|solution|then|after|before|when)\b|\band (?:wr|ed)it"
)
_SENTENCE_END = re.compile(r"[.:]\s|\n")
_TEST_MARKERS = ("assert", ">>>", "Output:", "expect(", "==", "=>", "->")
_FIM_TOKENS = ("<|fim_", "<fim_", "<PRE>", "[SUFFIX]", "<\uff5cfim\u2581begin", "<|repo_name|>", "<|file_sep|>")


def is_side_request(turn: Turn) -> bool:
    if _opens_with(_SYSTEM_ROLE, turn.system):
        return True
    if has_native_tools(turn):
        return False
    text = "\n\n".join(last_user_texts(turn)).lstrip()
    if text.startswith(_FIM_TOKENS):
        return True
    # "Write a summary of the chat" can open an exercise too. A diff holds tests without being one.
    prose = text.partition("diff --git ")[0].partition("\n@@ -")[0]
    return _opens_with(_USER_INSTRUCTION, text) and not any(marker in prose for marker in _TEST_MARKERS)


def _opens_with(pattern: re.Pattern[str], text: str) -> bool:
    opening = text[:_OPENING_CHARS].lower().replace("*", "")
    found = pattern.match(opening)
    return found is not None and not _CODING_WORDS.search(_SENTENCE_END.split(opening[found.end() :])[0])
