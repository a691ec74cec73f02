"""What the tests ask of the code, as far as their words show."""

import re
from collections.abc import Iterable, Sequence

from passgate.checks import VisibleTests
from passgate.plugins.languages.java.syntax import CONTROLS, EXPRESSIONS, TYPES, Item, split, words_of

ASSERTION = re.compile(r"assert[A-Z]\w*|fail")
TEST_MARKS = frozenset({"Test", "ParameterizedTest", "RepeatedTest", "TestFactory", "TestTemplate"})
MAX_NESTING = 8

_NOT_CALLS = CONTROLS | EXPRESSIONS | {"this", "super"}


def methods(items: Iterable[Item], depth: int = MAX_NESTING) -> list[Item]:
    """The methods among these items, and inside those that are types."""
    found = []
    for item in items:
        if item.kind == "method":
            found.append(item)
        elif depth:
            found += methods(item.members, depth - 1)
    return found


def named(items: Iterable[Item], words: Iterable[str]) -> list[Item]:
    """The items that these words name, and those that they name in turn."""
    waiting: dict[str, list[Item]] = {}
    for item in items:
        waiting.setdefault(item.name, []).append(item)
    found = [item for word in sorted(words) for item in waiting.pop(word, ())]
    for item in found:
        found += [other for word in item.words for other in waiting.pop(word, ())]
    return found


def types_in(items: Iterable[Item]) -> set[str]:
    """The names of the types that these items declare, at any depth."""
    pairs = (pair for item in items for pair in zip(item.words, item.words[1:], strict=False))
    return {name for keyword, name in pairs if keyword in TYPES and name.isidentifier()}


def is_junit(item: Item) -> bool:
    """Whether it is a JUnit test, or holds one."""
    marks = (word for at, word in zip(item.words, item.words[1:], strict=False) if at in ("@", "."))
    return "@" in item.words and not TEST_MARKS.isdisjoint(marks)


def can_fail(item: Item) -> bool:
    """Whether it checks something: it asserts, throws, or exits with a status that is not 0."""
    words = item.words
    for index, word in enumerate(words):
        follows = words[index + 1 : index + 4]
        if word in ("assert", "throw") or (follows[:1] == ("(",) and ASSERTION.fullmatch(word)):
            return True
        if word in ("exit", "halt") and follows[:1] == ("(",) and follows != ("(", "0", ")"):
            return True
    return False


class Needs:
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = [item for item in items if item.kind not in ("package", "import")]
        self.imports = [item for item in items if item.kind == "import"]
        self.package = next((item.name for item in items if item.kind == "package"), "")
        self.own_types = types_in(self.items)
        self.words = words_of(self.items)
        self.unqualified: set[str] = set()
        """The words that they use with no dot before them."""
        self.bare: set[str] = set()
        """Methods that the tests call with no receiver, and do not define."""
        self.receivers: dict[str, str] = {}
        """For each method that they call on something, the variable or class that it is called on."""
        self._classes: dict[str, str] = {}
        self._made: set[str] = set()
        for item in self.items:
            self._note(("", "", "", "", *item.words, ""))
        self.bare -= {method.name for method in methods(self.items)}
        self.calls = self.bare | self.receivers.keys()

    @classmethod
    def of(cls, tests: VisibleTests) -> "Needs":
        return cls([item for case in tests.cases for item in split(case.code)])

    def _note(self, words: tuple[str, ...]) -> None:
        for index in range(4, len(words) - 1):
            before, word, after = words[index - 1 : index + 2]
            if before != ".":
                self.unqualified.add(word)
            if before == "new":
                self._made.add(word)
                self._classes[words[index - 3] if words[index - 2] == "=" else word] = word
            if not word.isidentifier() or (after != "(" and words[index - 2 : index] != (":", ":")):
                continue
            if before in (".", ":") and (before == "." or words[index - 2] == ":"):
                place = index - 4 if words[index - 2] == ")" else index - (2 if before == "." else 3)
                self.receivers.setdefault(word, words[place])
            elif before not in ("new", "@") and word not in _NOT_CALLS and not ASSERTION.fullmatch(word):
                self.bare.add(word)

    def providers(self, types: Iterable[Item]) -> dict[str, str]:
        """For each bare call, the one class that answers it: a helper may have a method of the same name."""
        offers = [(t.name, m) for t in types for m in t.members if m.kind == "method" and m.name in self.bare]
        offers.sort(key=lambda offer: (offer[0] != "Solution", "static" not in offer[1].modifiers))
        return {method.name: name for name, method in reversed(offers) if method.name != name}

    def class_of(self, method: str) -> str | None:
        """The class on which the tests seem to call a method."""
        receiver = self.receivers.get(method, "")
        name = self._classes.get(receiver, receiver)
        return name if name[:1].isupper() else None

    def calls_statically(self, method: str) -> bool:
        name = self.receivers.get(method)
        return bool(name) and name == self.class_of(method) and name not in self._made
