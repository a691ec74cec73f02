"""Which language was meant, when tests such as `assert(add(2, 3) == 5)` could be read in several."""

from collections.abc import Sequence
from dataclasses import dataclass

from passgate.checks import Block
from passgate.verify.prompt.intent import languages_asked_for, prose_of
from passgate.verify.prompt.language_hints import DEFAULT, canonical_name, is_language, languages_shown_by


@dataclass(frozen=True)
class Choice:
    ranked: list[str]
    """The languages to try, in order. The first is the one that was most likely meant, and may have no plugin."""
    expected: list[str]
    """The languages in which the model may well reply. Empty if nothing speaks against the tests' own."""

    def is_unexpected(self, language: str) -> bool:
        return bool(self.expected) and language not in self.expected


def for_tests(tests: str, turns: Sequence[Sequence[Block]], supported: Sequence[str]) -> Choice:
    """For a request's own tests. The prompt decides among the languages that their form allows."""
    asked: list[str] = []
    hinted: list[str] = []
    for blocks in reversed(turns):
        named = languages_asked_for(prose_of(blocks))
        asked = asked or named
        hinted += [*named, *_code_languages(blocks, supported)]
    shown = languages_shown_by(tests)
    allowed = [name for name in hinted if name in shown or not shown]
    usual = [name for name in shown or [DEFAULT, *supported] if name in supported]
    ranked = list(dict.fromkeys([*allowed, *usual, *shown, *([] if shown or usual else [DEFAULT])]))
    guessed = not allowed and DEFAULT in shown  # a semicolon is little to go on
    return Choice(ranked, expected=asked or ([DEFAULT] if guessed else []))


def for_message(blocks: Sequence[Block], languages: Sequence[str]) -> str:
    """One of the languages that each found tests in a user's message."""
    if len(languages) == 1:
        return languages[0]
    hinted = [*languages_asked_for(prose_of(blocks)), *_code_languages(blocks, languages), DEFAULT]
    return next((name for name in hinted if name in languages), languages[0])


def _code_languages(blocks: Sequence[Block], supported: Sequence[str]) -> list[str]:
    """The languages of a message's own code: by its fences' tags, and then by its form."""
    tags = [canonical_name(block.tag) for block in reversed(blocks)]
    shown = languages_shown_by("\n".join(block.text for block in blocks if not block.tag))
    return [*(tag for tag in tags if tag in supported or is_language(tag)), *shown]
