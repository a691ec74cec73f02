"""Whether a reply's closing words wait for an answer."""

from passgate import Agent, Turn
from tests.support.paths import ROOT
from tests.verify.turns import held_out_replies, tuning_replies


def misread(texts, ending):
    return [text for text in texts if Agent().ending(Turn(messages=[]), {"content": text}) != ending]


def test_a_courtesy_is_no_question():
    assert misread(tuning_replies.CLAIMS, "done") == []
    assert misread(tuning_replies.QUESTIONS, "question") == []


def test_the_manual_gives_the_accuracy_on_held_out_replies():
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    for texts, ending, name in (
        (held_out_replies.CLAIMS, "done", "claims"),
        (held_out_replies.QUESTIONS, "question", "questions"),
    ):
        assert f"{len(texts) - len(misread(texts, ending))} of {len(texts)} {name}" in manual
