"""What can be told of a statement from its tokens. The real parse is left to the box."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

TAGS = frozenset({"javascript", "js", "node", "nodejs", "mjs", "cjs", "es6"})
PLAIN_TAGS = frozenset({"", "text", "txt", "plaintext", "code"})

_RESERVED = """
    arguments as async await break case catch class const continue default delete do else export extends false finally
    for from function if import in instanceof let new null of return static super switch this throw true try typeof
    undefined var void while yield assert console exports globalThis module process require Array BigInt Boolean Buffer
    Date Error Function Infinity Intl JSON Map Math NaN Number Object Promise Proxy RangeError ReferenceError Reflect
    RegExp Set String Symbol SyntaxError TypeError URL Uint8Array WeakMap WeakSet clearInterval clearTimeout isFinite
    isNaN parseFloat parseInt performance queueMicrotask setImmediate setInterval setTimeout structuredClone
"""
RESERVED = frozenset(_RESERVED.split())
_NAME = re.compile(r"(?!\d)[\w$]++")
_DECLARES = re.compile(r"(?:export )?(?:default )?(?:async )?(?:function(?: \*)?|class) (?!extends )([\w$]++)")
_FUNCTION_VALUE = re.compile(r"(?:export )?\w++ [\w$]++ = (?:async )?(?:function|class|(?:[\w$]++|\([^()]*+\)) =>)")
_IMPORT = re.compile(
    r"""import (?![(.])[^'"]*+['"]([^'"]*+)"""
    r"""|(?:const|let|var) [^=]++= require \( ['"]([^'"]*+)['"] \)(?: \. \w++)?(?: ;)?$"""
)
_ASSERTS = re.compile(r"(?<![\w$])assert(?: \. \w++){0,2} \(")
_REGISTERS = re.compile(r"""(?:await )?(?:test|it|describe|suite)(?: \. \w++)? \( ['"(]""")
_EMPTY_BODY = re.compile(r"(?:\)|=>) \{(?: \.\.\.| throw new Error \( [^()]*+\))?(?: ;)?(?: \}(?: ;)?)?$")
_TYPES = re.compile(
    r"^(?:export )?(?:interface \w++ (?:\{|<|extends)|type \w++ =|enum \w++ \{|(?:const|let) [\w$]++ : )"
    r"|\bfunction [\w$]++ (?:<|\( [\w$]++ (?:\? )?:)|\( [\w$]++ : (?:number|string|boolean|any)\b"
)


@dataclass(frozen=True, eq=False)
class Statement:
    text: str
    tokens: tuple[str, ...]
    unclosed: int = 0
    """How many brackets it leaves open, or -1 if it closes one too many."""

    @cached_property
    def spaced(self) -> str:
        return " ".join(self.tokens)

    @cached_property
    def bare(self) -> str:
        """Spaced, with its strings emptied."""
        return " ".join('""' if token[0] in "'\"" else token for token in self.tokens)

    @cached_property
    def module(self) -> str | None:
        """What it imports."""
        match = _IMPORT.match(self.spaced)
        return (match[1] or match[2]) if match else None

    @property
    def imports_own_module(self) -> bool:
        return bool(self.module and (self.module[0] in "./" or self.module == "solution"))

    @cached_property
    def binds(self) -> frozenset[str]:
        if declared := _DECLARES.match(self.bare):
            return frozenset({declared[1]})
        tokens = self.tokens[self.tokens[0] == "export" :]
        if tokens[:1] == ("import",) and self.module:
            return frozenset(t for t, after in pairwise(tokens) if _is_name(t) and after != "as")
        return frozenset(_declarators(tokens[1:])) if tokens and tokens[0] in ("const", "let", "var") else frozenset()

    @cached_property
    def is_definition(self) -> bool:
        """Of a function or a class."""
        return bool(_DECLARES.match(self.bare) or (self.binds and _FUNCTION_VALUE.match(self.bare)))

    @cached_property
    def is_stub(self) -> bool:
        return self.is_definition and self.bare.count(") {") + self.bare.count("=> {") == 1 and self._is_empty

    @property
    def _is_empty(self) -> bool:
        return bool(_EMPTY_BODY.search(self.bare[-200:]))

    @cached_property
    def uses(self) -> frozenset[str]:
        """Its own variables included."""
        return frozenset(token for before, token, _ in self._neighbours() if before not in (".", "?."))

    @cached_property
    def calls(self) -> frozenset[str]:
        """The names that it calls, or whose methods it calls, and does not declare."""
        called = {t for before, t, after in self._neighbours() if after in ("(", ".") and before not in (".", "?.")}
        return frozenset(called) - self.locals

    @cached_property
    def locals(self) -> frozenset[str]:
        declaring = ("const", "let", "var", "function", "class")
        return frozenset(token for before, token, after in self._neighbours() if before in declaring or after == "=>")

    @cached_property
    def is_test(self) -> bool:
        return bool(_ASSERTS.search(self.bare) or _REGISTERS.match(self.bare) or "expect" in self.calls)

    @property
    def is_typescript(self) -> bool:
        return bool(_TYPES.search(self.bare))

    def _neighbours(self) -> Iterator[tuple[str, str, str]]:
        triples = zip(("", *self.tokens), self.tokens, (*self.tokens[1:], ""), strict=False)
        return (triple for triple in triples if _is_name(triple[1]))


def _is_name(token: str) -> bool:
    return bool(_NAME.fullmatch(token)) and token not in RESERVED


def _declarators(tokens: tuple[str, ...]) -> Iterator[str]:
    """The names in `a = 1, { b, c: d } = e`."""
    depth, in_value = 0, False
    for token, after in zip(tokens, (*tokens[1:], ""), strict=False):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth == 0 and token in ("=", ","):
            in_value = token == "="
        elif not in_value and _NAME.fullmatch(token) and (depth == 0 or after != ":"):
            yield token


def bound_by(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.binds}


def used_by(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.uses}


def subjects(tests: Iterable[Statement]) -> set[str]:
    """The names that tests may take from the code: those that they use and do not define."""
    own = [statement for statement in tests if not statement.imports_own_module]
    return used_by(own) - bound_by(own) - {name for statement in own for name in statement.locals}
