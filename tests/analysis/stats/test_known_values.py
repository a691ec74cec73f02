import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from passgate.analysis.stats import mcnemar, resampling, sample_size
from passgate.analysis.stats.multiple_testing import holm
from passgate.analysis.stats.paired import cost_interval, paired_difference


def table(both, a_only, b_only, neither, **options):
    pairs = [(True, True)] * both + [(True, False)] * a_only + [(False, True)] * b_only + [(False, False)] * neither
    return paired_difference(*({str(at): [pair[side]] for at, pair in enumerate(pairs)} for side in (0, 1)), **options)


def test_twenty_gained_and_none_lost():
    assert f"{table(100, 20, 0, 44).p:.1e}" == "1.9e-06"


def test_a_published_table():
    found = table(59, 6, 16, 80)
    assert (found.tasks, found.a_only, found.b_only) == (161, 6, 16)
    assert found.difference == approx(-0.0621, abs=5e-5)
    assert (found.p, found.mid_p) == approx((0.052479, 0.034690), abs=5e-7)
    assert found.ci == approx((-0.1240, -0.0054), abs=5e-5)


def test_the_margin_test_agrees_with_the_interval():
    assert table(59, 6, 16, 80, margin=0.12402343).margin_p == approx(0.025, abs=1e-6)


@given(st.integers(0, 40), st.integers(0, 40), st.integers(0, 40))
def test_tangos_interval_holds_the_estimate_and_is_never_a_point(a_only, b_only, rest):
    tasks = max(1, a_only + b_only + rest)
    low, high = mcnemar.tango_interval(a_only, b_only, tasks)
    assert -1 <= low <= (a_only - b_only) / tasks <= high <= 1
    assert low < high
    assert 0 < mcnemar.mid_p(a_only, b_only) <= mcnemar.exact_p(a_only, b_only) <= 1


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.6]) == [1, 1]


def test_copies_of_a_run_are_no_more_evidence():
    a, b = ({str(task): [task < solved] * 10 for task in range(40)} for solved in (24, 20))
    found = paired_difference(a, b)
    assert (found.tasks, found.a_only, found.p) == (40, 4, 0.125)


def test_the_sign_flip_test_matches_every_flip_counted():
    each = np.array([0.2, 0.2, 0.4, -0.2, 0.6, 1.0, 0.0, -0.4, 0.8, 0.2, 0.6])
    exact = stats.permutation_test((each,), np.sum, permutation_type="samples", n_resamples=np.inf).pvalue
    assert resampling.sign_flip_p(each, 0) == approx(exact, abs=0.006)


def test_arms_that_never_differed_may_still_differ():
    runs = {str(task): [True] * 5 for task in range(20)}
    low, high = paired_difference(runs, runs).ci
    assert low < -0.1 < 0.1 < high
    low, high = cost_interval(np.full(20, 500.0), np.full(20, 500.0))
    assert low < -50 < 50 < high


def test_a_large_sample_of_costs_gets_the_ordinary_interval():
    a, b = np.random.default_rng(0).gamma(4, 100, (2, 20_000))
    ordinary = stats.ttest_rel(a, b).confidence_interval()
    assert cost_interval(a, b) == approx(tuple(ordinary), abs=0.2)


@pytest.mark.parametrize(("tasks", "each_way"), [(164, 0), (164, 10), (500, 60)])
def test_the_detectable_difference_is_detected_about_four_times_in_five(tasks, each_way):
    sample = table(tasks - 2 * each_way, each_way, each_way, 0)
    gap = sample_size.detectable(sample, 0.05)
    disagree = max(gap, sample.mean_square)
    draws = np.random.default_rng(0).multinomial(tasks, [(disagree + gap) / 2, (disagree - gap) / 2, 1 - disagree], 600)
    assert 0.76 < np.mean([mcnemar.exact_p(a_only, b_only) <= 0.05 for a_only, b_only, _ in draws]) < 0.92
    assert sample_size.tasks_needed(sample, gap, 0.05) == approx(tasks, abs=1)


def test_five_tasks_can_detect_nothing():
    assert sample_size.detectable(table(2, 1, 1, 1), 0.05) is None
