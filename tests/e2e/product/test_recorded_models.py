"""Reads public data from ../shared/data, and skips without it."""

import pytest

from benchmarks.recorded import measure
from tests.support.sandboxes import require_engine


@pytest.mark.slow
def test_recorded_models_score_as_their_authors_found_and_a_ladder_saves_money(shared_data):
    require_engine()
    count, scores = measure(shared_data / "humaneval-recorded")
    for arm in ("gpt35-warming", "gpt4-single", "escalation"):
        assert len(scores[arm].disagreements) <= 0.04 * count, scores[arm].disagreements
    ladder, best = scores["gpt35-then-gpt4"], scores["gpt4-single"]
    assert ladder.correct >= best.correct - 2
    assert ladder.usd <= 0.3 * best.usd
