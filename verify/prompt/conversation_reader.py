"""Reads a conversation for its visible tests, and a reply for its candidate, in any language.

A missed gate costs little and a needless retry costs much, so every rule here leans towards "no tests".
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from passgate.checks import Block, Candidate, Unverifiable, VisibleTests
from passgate.jobs import Extractor, Language
from passgate.verify.prompt import intent, language_choice
from passgate.verify.prompt.language_hints import canonical_name
from passgate.verify.turns.turn import text_of

Message = Mapping[str, Any]

MAX_MESSAGE_CHARS = 100_000
MAX_REPLY_CHARS = 200_000
MAX_TESTS_CHARS = 1_000_000
MAX_MESSAGES = 20
_SYSTEM_ROLES = ("system", "developer")


class ConversationReader:
    """Finds tests and code by way of the language and extractor plugins. It never runs any of the text."""

    def __init__(self, languages: Mapping[str, Language], extractors: Sequence[Extractor]) -> None:
        self._languages = languages
        self._extractors = extractors

    def tests(
        self, messages: Sequence[Message], given: str | None = None, language: str | None = None
    ) -> VisibleTests | None:
        """The request's own tests, or else the user's tests for the code that is now asked for.

        Raises ValueError if `given` is not valid, and Unverifiable if its language is not supported.
        """
        chosen = None if language is None else self._plugin_name(language)
        recent = [m for m in messages[-MAX_MESSAGES:] if m.get("role") not in _SYSTEM_ROLES]
        if given is None:
            return self._find_tests(recent, chosen) if recent and not _is_side_request(messages) else None
        if len(given) > MAX_TESTS_CHARS:
            raise ValueError(f"passgate.tests is longer than {MAX_TESTS_CHARS:,} characters")
        turns = [self._blocks(text, "user") for text in _latest_texts(recent, "user")]
        prompt = [block for turn in turns for block in turn]
        if chosen:
            return self._languages[chosen].read_tests(given, prompt)
        choice = language_choice.for_tests(given, turns, list(self._languages))
        self._plugin_name(choice.ranked[0])
        errors = []
        for name in filter(self._languages.__contains__, choice.ranked):
            try:
                tests = self._languages[name].read_tests(given, prompt)
            except ValueError as error:
                errors.append(error)
            else:
                return replace(tests, tentative=True) if choice.is_unexpected(name) else tests
        raise errors[0]

    def candidate(self, reply_text: str, tests: VisibleTests) -> Candidate | None:
        """The program in a reply, or None if it has none. Raises Unverifiable if it cannot be judged."""
        if len(reply_text) > MAX_REPLY_CHARS:
            raise Unverifiable(f"the reply is longer than {MAX_REPLY_CHARS:,} characters", code="too_large")
        candidate = self._language(tests.language).assemble(self._blocks(reply_text, "assistant"), tests)
        if candidate is None and tests.tentative:
            raise Unverifiable(
                "the reply has none of the tested code, and the request may not have asked for it",
                code="ambiguous_reply",
            )
        return candidate

    def _plugin_name(self, name: str) -> str:
        """The name that a language's plugin goes by."""
        known = name.lower() if name.lower() in self._languages else canonical_name(name)
        if known not in self._languages:
            supported = ", ".join(self._languages)
            raise Unverifiable(
                f"the language {name[:40]!r} is not supported (supported: {supported})", code="other_language"
            )
        return known

    def _language(self, name: str) -> Language:
        return self._languages[self._plugin_name(name)]

    def _blocks(self, text: str, role: Literal["user", "assistant"]) -> Sequence[Block]:
        for extractor in self._extractors:
            if (blocks := extractor(text, role)) is not None:
                return blocks
        return [Block(text=text, fenced=False)]

    def _find_tests(self, messages: Sequence[Message], chosen: str | None) -> VisibleTests | None:
        if messages[-1].get("role") != "user":  # a tool's result, or a reply to continue
            return None
        for index in reversed(range(len(messages))):
            message, text = messages[index], text_of(messages[index])
            if _is_tool_use(message) or len(text) > MAX_MESSAGE_CHARS:
                return None
            if message.get("role") != "user" or intent.asks_for_retry(text):
                continue
            found = (
                None if intent.TOOL_RESULT.match(text) else self._tests_in_message(self._blocks(text, "user"), chosen)
            )
            return self._apply_history(found, messages, index) if found else None
        return None

    def _tests_in_message(self, blocks: Sequence[Block], chosen: str | None) -> VisibleTests | None:
        names = [chosen] if chosen else self._languages
        found = {name: tests for name in names if (tests := self._languages[name].find_tests(blocks))}
        if not found:
            return None
        return intent.tests_if_requested(
            found[language_choice.for_message(blocks, list(found))], intent.prose_of(blocks)
        )

    def _apply_history(self, tests: VisibleTests, messages: Sequence[Message], index: int) -> VisibleTests | None:
        """Drop the tests that the model wrote first, and let the next reply build on the last one."""
        copied = _model_lines(messages[:index])
        cases = [c for c in tests.cases if c.kind == "setup" or not _normalized_lines(c.code) <= copied]
        if all(case.kind == "setup" for case in cases):
            return None
        tests = replace(tests, cases=tuple(cases))
        try:
            replies = [
                self._blocks(text, "assistant") for text in _latest_texts(messages[max(index - 1, 0) :], "assistant")
            ]
        except Unverifiable:  # an agent at work: what follows its tool calls and edits are their results
            return None
        try:
            earlier = self._language(tests.language).assemble(replies[-1], tests) if replies else None
        except Unverifiable:
            earlier = None
        return replace(tests, context=f"{tests.context}\n{earlier.code}") if earlier else tests


def _latest_texts(messages: Sequence[Message], role: str) -> list[str]:
    """The last messages of a role, oldest first, as many as fit in the limit for one."""
    texts = []
    room = MAX_MESSAGE_CHARS
    for text in (text_of(message) for message in reversed(messages) if message.get("role") == role):
        if len(text) <= room:
            texts.append(text)
            room -= len(text)
    return texts[::-1]


def _is_side_request(messages: Sequence[Message]) -> bool:
    return messages[0].get("role") in _SYSTEM_ROLES and intent.is_side_request(text_of(messages[0]))


def _is_tool_use(message: Message) -> bool:
    return message.get("role") in ("tool", "function") or bool(
        message.get("tool_calls") or message.get("function_call")
    )


def _normalized_lines(text: str) -> set[str]:
    pieces = (piece.partition(" #")[0].replace(">>>", "") for piece in re.split(r"[\n`]", text))
    return {"".join(piece.replace('"', "'").split()) for piece in pieces} - {""}


def _model_lines(messages: Sequence[Message]) -> set[str]:
    """The lines that the model wrote before the user did."""
    first_writer: dict[str, object] = {}
    for message in messages:
        for line in _normalized_lines(text_of(message)[:MAX_MESSAGE_CHARS]):
            first_writer.setdefault(line, message.get("role"))
    return {line for line, role in first_writer.items() if role == "assistant"}
