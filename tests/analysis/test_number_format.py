import pytest

from passgate.analysis.number_format import cost, partial_total, points, with_interval


@pytest.mark.parametrize(
    ("total", "known", "shown"),
    [(2.5, 2.5, "2.50"), (0, 0, "0"), (None, 2.5, "≥2.50"), (None, 0, "-"), (None, None, "-")],
)
def test_a_total_with_an_unknown_part_is_a_floor_and_never_zero(total, known, shown):
    assert partial_total({"usd": total, "known_usd": known}, "usd") == shown


def test_a_cost_has_its_unit():
    row = {"usd": None, "known_usd": 0.5, "joules": 1500}
    assert (cost(row, "usd"), cost(row, "joules")) == ("≥$0.50", "1.50\N{NO-BREAK SPACE}kJ")
    assert cost({"usd": None}, "usd") == "unknown"


def test_an_interval_is_read_from_either_shape_of_row():
    assert with_interval({"rate": 0.5, "rate_low": 0.4, "rate_high": 0.6}, "rate") == "50.0% (40.0 to 60.0)"
    assert with_interval({"gap": -1e-9, "gap_ci": [-0.02, 0.02]}, "gap", points) == "+0.0 (-2.0 to +2.0)"
