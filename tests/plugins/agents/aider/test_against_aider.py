"""What passgate says that aider will write, against what the real aider writes."""

import os
from collections import Counter

import pytest

from passgate.checks import Unverifiable
from passgate.plugins.agents.aider.agent import Aider
from passgate.verify.turns.turn import DoesNotApply, Turn
from tests.plugins.agents.aider.sloppy_model import Model
from tests.verify.edits.trees import Tree

pytestmark = pytest.mark.slow

FORMATS = ("whole", "diff", "udiff", "diff-fenced", "editor-diff", "udiff-simple", "editor-whole", "editor-diff-fenced")
CASES = int(os.environ.get("PASSGATE_AIDER_CASES", 160))


def test_the_tree_that_is_tested_is_the_one_that_aider_writes(real_aider):
    cases = [Model(seed).case(FORMATS[seed % len(FORMATS)]) for seed in range(CASES)]
    outcomes = Counter()
    for seed, (case, real) in enumerate(zip(cases, real_aider(cases), strict=True)):
        outcomes[case["format"], compare(case, real, f"seed {seed}")] += 1
    for edit_format in FORMATS:
        assert outcomes[edit_format, "applied"] >= CASES / len(FORMATS) / 5
    assert {outcome for _, outcome in outcomes} >= {"applied", "no edit", "refused", "dropped"}


def compare(case, real, label):
    before, reply = Tree(case["files"]), case["replies"][0]
    try:
        changes = Aider().edits(Turn(messages=real["requests"][0]), reply, before)
    except DoesNotApply as error:
        if real["errors"]:
            return "refused"
        # aider takes some hunks that remove a line which is not there. They are meant to fail here.
        assert "udiff" in case["format"], label
        if "empty or missing" not in str(error):
            quoted = [line.strip() for line in str(error).split("```")[1].splitlines() if line.strip()]
            text = case["files"].get(str(error).partition("does not match ")[2].partition(",")[0], "")
            lines = {line.strip() for line in text.splitlines()}
            assert any(line not in lines or reply.count(line) > 1 for line in quoted), label
        return "stricter"
    except Unverifiable as error:
        if "not in aider's chat" in str(error):
            assert real["follow_up"].startswith("I added these files") and Tree(real["tree"]) == before, label
            return "dropped"
        assert "udiff" in case["format"] or "git ignores" in str(error) or "may edit either" in str(error), label
        return "cannot tell"
    assert before | changes == Tree(real["tree"]), label
    assert not real["follow_up"] or (not changes and real["follow_up"].startswith("I added these files")), label
    return "applied" if changes else "no edit"
