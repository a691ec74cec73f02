"""What a person's words ask for. These are patterns of English, and each leans towards "no tests"."""

import re
from collections.abc import Sequence
from dataclasses import replace

from passgate.checks import Block, VisibleTests
from passgate.verify.prompt.language_hints import canonical_name

_MAX_FOLLOW_UP_CHARS = 300

TOOL_RESULT = re.compile(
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
_CLAUSE_START = r"(?:^[ \t*#>-]*+|[.!?:;,][ ]++|\b(?:please|you|now|just|then|and|me|do\ I|(?:job|task)\ is\ to)\ )"
_CODE = (
    r"(?:functions?|methods?|class(?:es)?|code|solution|implementation|program|script|body|module"
    r"|\w+\.(?:py|js|java))\b"
)
_EXPLICIT_REQUEST = re.compile(
    rf"""{_CLAUSE_START}(?:fully\ )?(?:implement|complete|finish|fill|solve|(?:write|code)\ (?:it|this|that))\b
    |(?:{_CLAUSE_START}(?:write|create|define|build|generate|make|give|provide|add)|\b(?:I|we)\ (?:need|want))
        (?:\ (?!(?:of|on|to|for|about|with|th[ie]se?|my)\b)[\w,-]++){{0,5}}?\ {_CODE}
    |{_CLAUSE_START}(?:make|get)\ (?:[\w-]++\ ){{1,4}}(?:pass|green)\b
    |{_CLAUSE_START}(?:an?\ )?(?:\w++\ )?{_CODE}\ (?:that|which|to)\b""",
    re.I | re.M | re.X,
)
_IMPLIED_REQUEST = re.compile(
    rf"""{_CLAUSE_START}(?:fix|debug|correct|repair|rewrite|refactor|optimi[sz]e|simplify|speed|extend|update|modify
        |change|returns?|given|task|(?:\w++\ )?{_CODE}|make\ \w++\ (?:faster|work))\b
    |\b(?:should|must|has\ to|needs\ to)(?:\ also|\ now)?\ (?:pass|satisfy|return|handle|hold)\b""",
    re.I | re.M | re.X,
)
_NAMED_REQUEST = re.compile(
    rf"{_CLAUSE_START}(?:write|create|define|build|code)(?: me| an?| the)* [`*]*+(\w++)", re.I | re.M
)
_QUESTION = re.compile(
    rf"""{_CLAUSE_START}(?:explain|describe|review|summari[sz]e|critique|analy[sz]e|walk|tell\ me|why|what)\b
    |(?:^|[.!?]\ )(?:is|are|does|will|would\ (?:this|it)|should|which|how\ (?:does|come))\b""",
    re.I | re.M | re.X,
)
# A pasted problem statement asks for code without saying so, and any "What is...?" in it is part of the story.
_LABELLED_INPUT = re.compile(r"[\W\d_]*+(?:(?:sample|example|test) ++)?input", re.I)
_EXPLAIN = re.compile(
    rf"{_CLAUSE_START}(?:explain|describe|review|summari[sz]e|walk|why|what(?: does|'s wrong))\b", re.I | re.M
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
    r"(python3?|javascript|typescript|java|rust|golang|ruby|php|swift|kotlin|scala|haskell|elixir|lua|perl"
    r"|julia|bash|sql|js|ts|node\.?js|ocaml|dart|zig|c\+\+|c#|(?-i:Go|C|R)|go(?=[.:,]|$))(?![\w+#])"
)
_TARGET_LANGUAGE = re.compile(
    rf"\b(?:in|to|into|using) (?:(?:plain|vanilla|modern|pure) )?{_LANGUAGES}"
    rf"|\b(?:an?|write) {_LANGUAGES} (?:version|port|{_CODE})",
    re.I | re.M,
)

# A follow-up keeps the tests only if it is made of these words, none of which can ask for other behaviour.
_RETRY_WORDS = """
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
_RETRY = re.compile(
    rf"{_CLAUSE_START}(?:make|try|retry|redo|fix|(?:re)?write|refactor|optimi[sz]e|simplify|speed|clean|improve|add"
    r"|use|avoid|do (?:it|that|this)|again|faster|shorter|simpler)\b"
    r"|(?<!no )(?<!not )\b(?:wrong|incorrect|broken|fail(?:s|ed|ing)|too slow)\b"
    r"|\b(?:not|doesn't|didn't|isn't) (?:work|pass|right|correct)"
)


def is_side_request(instructions: str) -> bool:
    return bool(_SIDE_REQUEST.search(instructions[:200]))


def prose_of(blocks: Sequence[Block]) -> str:
    unfenced = (_DOCSTRING.sub("", block.text) for block in blocks if not block.fenced)
    return "\n".join(_NOT_PROSE.sub(" ", text) for text in unfenced).strip()


def languages_asked_for(prose: str) -> list[str]:
    """In the order of their mention."""
    return [canonical_name(first or second) for first, second in _TARGET_LANGUAGE.findall(prose)]


def tests_if_requested(tests: VisibleTests, prose: str) -> VisibleTests | None:
    """The tests, if the message that holds them asks for the code that they test."""
    if not prose:  # a language finds tests in bare code only if something is left to be completed
        return tests
    languages = set(languages_asked_for(prose))
    if languages - {tests.language} or _OTHER_REQUEST.search(prose):
        return None
    is_problem = any(_LABELLED_INPUT.match(case.code) for case in tests.cases) and not _EXPLAIN.search(prose)
    question = _QUESTION.search(prose)  # "Explain how to write it" is no request, "Write it and explain" is
    prose = prose[: question.start()] if question else prose
    called = {name.lower() for case in tests.cases for name in re.findall(r"\b(\w++)[()]", case.code)}
    if _EXPLICIT_REQUEST.search(prose) or any(name.lower() in called for name in _NAMED_REQUEST.findall(prose)):
        return tests
    is_terse = prose.partition(" ")[0].lower() in called  # "add two numbers"
    is_implied = is_problem or is_terse or languages or _IMPLIED_REQUEST.search(prose)
    return replace(tests, tentative=True) if is_implied else None


def asks_for_retry(text: str) -> bool:
    """Whether a message asks for the same behaviour once more, as "make it faster" does."""
    if len(text) > _MAX_FOLLOW_UP_CHARS:
        return False
    text = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip()
    is_question = "?" in text and not re.search(r"\b(?:can|could) you\b|try again", text)
    return (
        set(re.findall(r"[\w']+", text)) <= set(_RETRY_WORDS.split())
        and bool(_RETRY.search(text))
        and not is_question
        and not _OTHER_REQUEST.search(text)
    )
