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
MAX_REPLY_CHARS = 500_000
MAX_TESTS_CHARS = 1_000_000
MAX_MESSAGES = 20
_MAX_FOLLOW_UP_CHARS = 300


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
        recent = [m for m in messages[-MAX_MESSAGES:] if m.get("role") not in ("system", "developer")]
        if given is None:
            return self._find(recent, languages)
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
        return self._language(tests.language).assemble(self._blocks(reply_text, "assistant"), tests)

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
        if not messages or messages[-1].get("role") != "user":  # a tool's result, or a reply to continue
            return None
        for index in reversed(range(len(messages))):
            message, text = messages[index], _text(messages[index])
            if _is_tool_use(message) or len(text) > MAX_MESSAGE_CHARS:
                return None
            if message.get("role") != "user" or _asks_again(text):
                continue
            blocks = self._blocks(text, "user")
            found = next(filter(None, (language.find_tests(blocks) for language in languages)), None)
            if (
                found is None
                or _TOOL_RESULT.match(text)
                or not _asks_for_code(_prose(blocks), found.language)
            ):
                return None
            return self._in_conversation(found, messages, index)
        return None

    def _in_conversation(
        self, tests: VisibleTests, messages: Sequence[Message], index: int
    ) -> VisibleTests | None:
        """Drop the tests that the model wrote first, and let the next reply lean on the last one."""
        copied = _model_lines(messages[:index])
        cases = [c for c in tests.cases if c.kind == "setup" or not _lines(c.code) <= copied]
        if all(case.kind == "setup" for case in cases):
            return None
        tests = replace(tests, cases=tuple(cases))
        try:
            replies = [
                self._blocks(text, "assistant")
                for text in _latest(messages[max(index - 1, 0) :], "assistant")
            ]
        except Unverifiable:  # an agent at work: what follows its tool calls and edits are their results
            return None
        try:
            earlier = self._language(tests.language).assemble(replies[-1], tests) if replies else None
        except Unverifiable:
            return None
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
    r"\s*+(?:\[\w++[^\]\n]*+\] Result:|<(?:tool_re\w+|function_results?|returncode|output)\b|(?:Observation|Tool (?:result|output)):)",
    re.I,
)
_NOT_PROSE = re.compile(
    r"\"\"\".*?(?:\"\"\"|\Z)|'''.*?(?:'''|\Z)|`[^`\n]*+`|\"[^\"\n]*+\"|^[ \t]*+>>>[^\n]*+(?:\n[^\n]++)?"
    r"|^[ \t]*+(?:(?:assert|def|class|import|from|return|async)\b|[#@)\]}]|[\w.]++ ?[=(\[])[^\n]*+"
    r"|^(?:    |\t)(?![ \t]*+[A-Z][a-z]++ )[^\n]*+",
    re.M | re.S,
)
_SENTENCE = r"(?:^|[.!?:;,] |\b(?:please|you|and|then|just|also|me) )[ \t]*+"
_OTHER_REQUEST = re.compile(
    _SENTENCE + r"(?:explain|describe|review|summari[sz]e|critique|document|compare|analy[sz]e|rate|grade"
    r"|walk|tell me|comment on|proofread|reformat|format (?:this|these)|rename)\b(?! (?:two|a|an)\b)"
    r"|\b(?:why|what(?:'s| is| are| does| do| would| will)|how (?:does|come|many)|which|(?:is|are|does|do|will"
    r"|would|should) (?:this|that|these|it|my|I|the))\b[^.?\n]{0,200}+\?"
    r"|^\W*+(?:why|what)\b"
    r"|\b(?:write|add|generate|create|give|need|want|suggest|make|draft)(?: (?:me|us|a|an|some|more|the|few|new"
    r"|unit|pytest|unittest|additional|better|short|good|two|three|\d+|edge.case|similar|another|one)){0,4}"
    r" (?:(?:doc)?tests?\b(?! (?:below |above )?(?:pass|green))|test cases?|asserts\b(?! pass)|assertions\b(?! pass)|readme|documentation|docs|summary"
    r"|explanation|review|title|description|hints?\b|pseudo-?code|blog|email|issue|bug report|exercise|quiz|plan|outline)"
    r"|\b(?:fix|update|convert|rewrite|refactor|port|improve|parametri[sz]e|simplify|clean up|correct|turn|migrate)"
    r" (?:(?:this|these|my|the|our|following|failing|unit) ){1,3}(?:(?:doc)?tests?|asserts?|assertions?|examples?|docstring)\b"
    r"|\b(?:commit message|pull request|changelog|release notes|rename|(?:no|without|any) code"
    r"|(?:don'?t|do not|not to) (?:write|give|show|implement|solve) (?:it|the|me|this))\b",
    re.I | re.M,
)
_CODE_REQUEST = re.compile(
    r"\b(?:write|implement\w*|complete|finish|fill|create|define|build|code|solve|generate|fix|debug|correct|repair"
    r"|make|rewrite|refactor|optimi[sz]e|simplify|speed|extend|update|modify|change|translate|port|convert|give me"
    r"|(?:need|want) (?:an?|the|some)|(?:function|method|class) (?:that|which|to)|(?:should|must|has to)(?: also| now)?"
    r" (?:pass|satisfy|return|handle|hold|work)|(?:such|so) that)\b",
    re.I,
)
_LANGUAGES = (
    r"(python|javascript|typescript|java|rust|golang|ruby|php|swift|kotlin|scala|haskell|elixir|lua|perl|julia"
    r"|bash|sql|js|ts|node|ocaml|dart|zig|c\+\+|c#|(?-i:Go|C|R)|go(?=[.:,]|$))(?![\w+#])"
)
_TARGET_LANGUAGE = re.compile(
    rf"\b(?:in|to|into|using) {_LANGUAGES}|\ban? {_LANGUAGES} (?:function|version|program|class|script|query|port)",
    re.I | re.M,
)

# A follow-up keeps the tests only if it is made of these words, none of which can ask for other behaviour.
_AGAIN_WORDS = frozenset(
    """a add again algorithm all an and annotations another answer answers approach avoid be better bit broken bug
    buggy but can cases clean cleaner clearer code comments complexity comprehension concise correct could crashes
    did didn't different do docstring docstrings does doesn't don't dynamic efficient error errors fail failed failing
    fails fast faster first fix for function get gives good great has have hints hmm i idiomatic implementation
    imports improve in incorrect inputs instead is isn't it it's iteration iterative iteratively just large last less
    libraries line linear liner little loop loops make me memoization memory more much n no nope not now o of ok okay
    on once one only optimise optimize out pass passing performance please programming pythonic quicker quite
    readable recursion recursive recursively redo refactor regex result retry rewrite right run same second shorter
    simpler simplify slow so solution sorry speed still test tests thank thanks that that's the there there's this
    time times too try type up use using version way with without work working works write wrong you your""".split()  # noqa: SIM905
)
_AGAIN = re.compile(
    r"(?:^|[.,!;:] ?|\b(?:please|you|now|and|just) )(?:make|try|retry|redo|fix|(?:re)?write|refactor|optimi[sz]e"
    r"|simplify|speed|clean|improve|add|use|avoid|do (?:it|that|this)|again|faster|shorter|simpler)\b"
    r"|\b(?:wrong|incorrect|broken|fail(?:s|ed|ing)|too slow|(?:not|doesn't|didn't) (?:work|pass|right|correct))"
)


def _prose(blocks: Sequence[Block]) -> str:
    """What the user says, without the code that they show."""
    return "\n".join(_NOT_PROSE.sub(" ", block.text) for block in blocks if not block.fenced).strip()


def _asks_for_code(prose: str, language: str) -> bool:
    if not prose:  # a language finds tests in bare code only if something is left to be completed
        return True
    named = {(first or second).lower() for first, second in _TARGET_LANGUAGE.findall(prose)}
    return named <= {language} and bool(_CODE_REQUEST.search(prose)) and not _OTHER_REQUEST.search(prose)


def _asks_again(text: str) -> bool:
    """Whether a message asks for the same behaviour once more, as "make it faster" does."""
    if len(text) > _MAX_FOLLOW_UP_CHARS:
        return False
    text = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip()
    is_question = "?" in text and not re.search(r"\b(?:can|could) you\b|try again", text)
    return (
        _AGAIN_WORDS.issuperset(re.findall(r"[\w']+", text))
        and bool(_AGAIN.search(text))
        and not is_question
        and not _OTHER_REQUEST.search(text)
    )
