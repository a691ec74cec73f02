from passgate.cli.run import summary


def test_a_total_with_an_unknown_part_is_a_floor():
    row = {"requests": 1, "prompt_tokens": 9, "completion_tokens": 1, "joules": None, "known_joules": None}
    rows = [row | {"usd": 0.5, "known_usd": None}, row | {"usd": None, "known_usd": 0.25}]
    total = summary.total_of(rows)
    assert (total["usd"], total["known_usd"], total["known_joules"]) == (None, 0.75, None)
    line = "in all: 2 requests, about 18+2 tokens, ≥$0.750000, energy unknown"
    assert summary.total_line(total, {"tokens_source"}) == line
    assert "$0.000000" in summary.total_line(summary.total_of([row | {"usd": 0.0, "known_usd": None}]))
