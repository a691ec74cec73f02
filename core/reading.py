"""Reads a conversation for its visible tests, and a reply for its candidate, in any language.

A missed gate costs little and a needless retry costs much, so every rule here leans towards "no tests".
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from passgate.checks import Block, Candidate, Unverifiable, VisibleTests
from passgate.jobs import Extractor, Language

Message = Mapping[str, Any]

MAX_MESSAGE_CHARS = 100_000
MAX_REPLY_CHARS = 200_000
MAX_TESTS_CHARS = 1_000_000
MAX_MESSAGES = 20
_MAX_FOLLOW_UP_CHARS = 300
_INSTRUCTORS = ("system", "developer")


class Reader:
    """Finds tests and code by way of the language and extractor plugins. It never runs any of the text."""

    def __init__(self, languages: Mapping[str, Language], extractors: Sequence[Extractor]) -> None:
        self._languages = languages
        self._extractors = extractors

    def tests(
        self, messages: Sequence[Message], given: str | None = None, language: str | None = None
    ) -> VisibleTests | None:
        """The request's own tests, or else the user's tests for the code that is now asked for.

        Raises ValueError if `given` is not valid, and Unverifiable if `language` is not supported.
        """
        languages = list(self._languages.values()) if language is None else [self._language(language)]
        recent = [m for m in messages[-MAX_MESSAGES:] if m.get("role") not in _INSTRUCTORS]
        if given is None:
            return self._find(recent, languages) if recent and not _is_side_request(messages) else None
        if len(given) > MAX_TESTS_CHARS:
            raise ValueError(f"passgate.tests is longer than {MAX_TESTS_CHARS:,} characters")
        prompt = [block for text in _latest(recent, "user") for block in self._blocks(text, "user")]
        errors = []
        for each in languages:
            try:
                return each.read_tests(given, prompt)
            except ValueError as error:
                errors.append(error)
        raise errors[0] if errors else Unverifiable("no language plugin is installed")

    def candidate(self, reply_text: str, tests: VisibleTests) -> Candidate | None:
        """The program in a reply, or None if it has none. Raises Unverifiable if it cannot be judged."""
        if len(reply_text) > MAX_REPLY_CHARS:
            raise Unverifiable(f"the reply is longer than {MAX_REPLY_CHARS:,} characters")
        candidate = self._language(tests.language).assemble(self._blocks(reply_text, "assistant"), tests)
        if candidate is None and tests.tentative:
            raise Unverifiable("the reply has none of the tested code, and the request may not have asked for it")
        return candidate

    def _language(self, name: str) -> Language:
        if name.lower() not in self._languages:
            supported = ", ".join(self._languages)
            raise Unverifiable(f"the language {name[:40]!r} is not supported (supported: {supported})")
        return self._languages[name.lower()]

    def _blocks(self, text: str, role: Literal["user", "assistant"]) -> Sequence[Block]:
        for extractor in self._extractors:
            if (blocks := extractor(text, role)) is not None:
                return blocks
        return [Block(text=text, fenced=False)]

    def _find(self, messages: Sequence[Message], languages: Sequence[Language]) -> VisibleTests | None:
        if messages[-1].get("role") != "user":  # a tool's result, or a reply to continue
            return None
        for index in reversed(range(len(messages))):
            message, text = messages[index], _text(messages[index])
            if _is_tool_use(message) or len(text) > MAX_MESSAGE_CHARS:
                return None
            if message.get("role") != "user" or _asks_again(text):
                continue
            blocks = self._blocks(text, "user")
            found = next(filter(None, (language.find_tests(blocks) for language in languages)), None)
            found = _as_requested(found, blocks) if found and not _TOOL_RESULT.match(text) else None
            return self._in_conversation(found, messages, index) if found else None
        return None

    def _in_conversation(self, tests: VisibleTests, messages: Sequence[Message], index: int) -> VisibleTests | None:
        """Drop the tests that the model wrote first, and let the next reply lean on the last one."""
        copied = _model_lines(messages[:index])
        cases = [c for c in tests.cases if c.kind == "setup" or not _lines(c.code) <= copied]
        if all(case.kind == "setup" for case in cases):
            return None
        tests = replace(tests, cases=tuple(cases))
        try:
            replies = [self._blocks(text, "assistant") for text in _latest(messages[max(index - 1, 0) :], "assistant")]
        except Unverifiable:  # an agent at work: what follows its tool calls and edits are their results
            return None
        try:
            earlier = self._language(tests.language).assemble(replies[-1], tests) if replies else None
        except Unverifiable:
            earlier = None
        return replace(tests, context=f"{tests.context}\n{earlier.code}") if earlier else tests


def _text(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, Mapping))
        return "\n\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def _latest(messages: Sequence[Message], role: str) -> list[str]:
    """The last messages of a role, oldest first, as many as fit in the limit for one."""
    texts = []
    room = MAX_MESSAGE_CHARS
    for text in (_text(message) for message in reversed(messages) if message.get("role") == role):
        if len(text) <= room:
            texts.append(text)
            room -= len(text)
    return texts[::-1]


def _is_tool_use(message: Message) -> bool:
    return message.get("role") in ("tool", "function") or bool(
        message.get("tool_calls") or message.get("function_call")
    )


def _lines(text: str) -> set[str]:
    pieces = (piece.partition(" #")[0].replace(">>>", "") for piece in re.split(r"[\n`]", text))
    return {"".join(piece.replace('"', "'").split()) for piece in pieces} - {""}


def _model_lines(messages: Sequence[Message]) -> set[str]:
    """The lines that the model wrote before the user did."""
    first_writer: dict[str, object] = {}
    for message in messages:
        for line in _lines(_text(message)[:MAX_MESSAGE_CHARS]):
            first_writer.setdefault(line, message.get("role"))
    return {line for line, role in first_writer.items() if role == "assistant"}


_TOOL_RESULT = re.compile(
    r"\s*+(?:\[\w++[^\]\n]*+\] Result:|<(?:tool_re\w+|function_results?|returncode|output)\b"
    r"|(?:Observation|Tool (?:result|output)):)",
    re.I,
)
# Agents send the user's own words again, under a system prompt that asks for a title or the like.
_SIDE_REQUEST = re.compile(r"\b(?:titles?|commit messages?|summar\w+|classif\w+|reviewer|tutor)\b", re.I)
_DOCSTRING = re.compile(r"(\"{3}|'{3}).*?(?:\1|\Z)", re.S)
_NOT_PROSE = re.compile(
    r"`assert\b[^`\n]*+`|\"[^\"\n]*+\""
    r"|^[ \t]*+>>>[^\n]*+(?:\n(?![ \t]*+>>>)[^\n]++)?"
    r"|^[ \t]*+(?:(?:assert|def|class|import|from|return|async)\b|[#@)\]}]|[\w.]++(?:[(\[]| ?=))[^\n]*+"
    r"|^(?:    |\t)(?![ \t]*+[A-Z][a-z]++ )[^\n]*+",
    re.M,
)
_OPENS = r"(?:^[ \t*#>-]*+|[.!?:;,][ ]++|\b(?:please|you|now|just|then|and|me|do\ I|(?:job|task)\ is\ to)\ )"
_CODE = r"(?:functions?|methods?|class(?:es)?|code|solution|implementation|program|script|body|module|\w+\.py)\b"
_PLAIN_REQUEST = re.compile(
    rf"""{_OPENS}(?:fully\ )?(?:implement|complete|finish|fill|solve|(?:write|code)\ (?:it|this|that))\b
    |(?:{_OPENS}(?:write|create|define|build|generate|make|give|provide|add)|\b(?:I|we)\ (?:need|want))
        (?:\ (?!(?:of|on|to|for|about|with|th[ie]se?|my)\b)[\w,-]++){{0,5}}?\ {_CODE}
    |{_OPENS}(?:make|get)\ (?:[\w-]++\ ){{1,4}}(?:pass|green)\b
    |{_OPENS}(?:an?\ )?(?:\w++\ )?{_CODE}\ (?:that|which|to)\b""",
    re.I | re.M | re.X,
)
_LOOSE_REQUEST = re.compile(
    rf"""{_OPENS}(?:fix|debug|correct|repair|rewrite|refactor|optimi[sz]e|simplify|speed|extend|update|modify
        |change|returns?|given|task|(?:\w++\ )?{_CODE}|make\ \w++\ (?:faster|work))\b
    |\b(?:should|must|has\ to|needs\ to)(?:\ also|\ now)?\ (?:pass|satisfy|return|handle|hold)\b""",
    re.I | re.M | re.X,
)
_NAMED_REQUEST = re.compile(rf"{_OPENS}(?:write|create|define|build|code)(?: me| an?| the)* [`*]*+(\w++)", re.I | re.M)
_QUESTION = re.compile(
    rf"""{_OPENS}(?:explain|describe|review|summari[sz]e|critique|analy[sz]e|walk|tell\ me|why|what)\b
    |(?:^|[.!?]\ )(?:is|are|does|will|would\ (?:this|it)|should|which|how\ (?:does|come))\b""",
    re.I | re.M | re.X,
)
_OTHER_REQUEST = re.compile(
    r"""\b(?:write|add|generate|create|give|need|want|suggest|draft)
        (?:\ (?:me|us|an?|some|more|the|few|new|unit|pytest|unittest|additional|better|short|\d+)){0,4}
        \ (?:(?:doc)?tests?|asserts|assertions|readme|documentation|docs|summary|review|title|hint)\b
    |\b(?:fix|update|convert|rewrite|refactor|port|simplify|correct|complete|finish|extend|translate)
        \ (?:(?:this|these|my|the|our|following|unit)\ ){1,3}
        (?:(?:doc)?tests?|asserts?|assertions?|examples?|docstring|comments?|typos?|grammar|formatting)\b
    |\b(?:commit\ message|pull\ request|changelog|rename|pseudo-?code
        |(?:no|without|any)\ code(?!\ (?:comments|fences|blocks))
        |old\ (?:one|version|behavio\w+)
        |(?:don'?t|do\ not)\ (?:write|give|show|implement|solve)\ (?:it|the|me|this))\b""",
    re.I | re.X,
)
_LANGUAGES = (
    r"(python|javascript|typescript|java|rust|golang|ruby|php|swift|kotlin|scala|haskell|elixir|lua|perl"
    r"|julia|bash|sql|js|ts|ocaml|dart|zig|c\+\+|c#|(?-i:Go|C|R)|go(?=[.:,]|$))(?![\w+#])"
)
_TARGET_LANGUAGE = re.compile(
    rf"\b(?:in|to|into|using) {_LANGUAGES}|\ban? {_LANGUAGES} (?:version|port|{_CODE})", re.I | re.M
)

# A follow-up keeps the tests only if it is made of these words, none of which can ask for other behaviour.
_AGAIN_WORDS = """
    a add again algorithm all an and annotations another answer answers approach avoid be better bit broken
    bug buggy but can cases clean cleaner clearer code comments complexity concise correct could crashes did
    didn't different do docstring docstrings does doesn't dynamic efficient error errors fail failed failing
    fails fast faster first fix for function gives good great has have hints hmm idiomatic implementation
    imports improve in incorrect inputs instead is isn't it it's iteration iterative iteratively just large
    last less libraries line linear liner little loop loops make memoization memory more much n no nope not
    now o of ok okay on once one optimise optimize out pass passing performance please programming pythonic
    quicker quite readable recursion recursive recursively redo refactor regex result retry rewrite right
    run same second shorter simpler simplify slow so solution speed still test tests thanks that that's the
    there there's this time times too try type up use using version way with without work working works
    write wrong you your
"""
_AGAIN = re.compile(
    rf"{_OPENS}(?:make|try|retry|redo|fix|(?:re)?write|refactor|optimi[sz]e|simplify|speed|clean|improve|add"
    r"|use|avoid|do (?:it|that|this)|again|faster|shorter|simpler)\b"
    r"|(?<!no )(?<!not )\b(?:wrong|incorrect|broken|fail(?:s|ed|ing)|too slow)\b"
    r"|\b(?:not|doesn't|didn't|isn't) (?:work|pass|right|correct)"
)


def _is_side_request(messages: Sequence[Message]) -> bool:
    first = messages[0]
    return first.get("role") in _INSTRUCTORS and bool(_SIDE_REQUEST.search(_text(first)[:200]))


def _as_requested(tests: VisibleTests, blocks: Sequence[Block]) -> VisibleTests | None:
    """The tests, if the message that holds them asks for the code that they test."""
    unfenced = (_DOCSTRING.sub("", block.text) for block in blocks if not block.fenced)
    prose = "\n".join(_NOT_PROSE.sub(" ", text) for text in unfenced).strip()
    if not prose:  # a language finds tests in bare code only if something is left to be completed
        return tests
    languages = {(first or second).lower() for first, second in _TARGET_LANGUAGE.findall(prose)}
    if languages - {tests.language} or _OTHER_REQUEST.search(prose):
        return None
    question = _QUESTION.search(prose)  # "Explain how to write it" is no request, "Write it and explain" is
    prose = prose[: question.start()] if question else prose
    called = {name.lower() for case in tests.cases for name in re.findall(r"\b(\w++)[()]", case.code)}
    if _PLAIN_REQUEST.search(prose) or any(name.lower() in called for name in _NAMED_REQUEST.findall(prose)):
        return tests
    is_terse = prose.partition(" ")[0].lower() in called  # "add two numbers"
    return replace(tests, tentative=True) if is_terse or languages or _LOOSE_REQUEST.search(prose) else None


def _asks_again(text: str) -> bool:
    """Whether a message asks for the same behaviour once more, as "make it faster" does."""
    if len(text) > _MAX_FOLLOW_UP_CHARS:
        return False
    text = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip()
    is_question = "?" in text and not re.search(r"\b(?:can|could) you\b|try again", text)
    return (
        set(re.findall(r"[\w']+", text)) <= set(_AGAIN_WORDS.split())
        and bool(_AGAIN.search(text))
        and not is_question
        and not _OTHER_REQUEST.search(text)
    )
