"""Seeded simulations. Each bound allows about two standard errors of the simulation itself."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from passgate.analysis.stats import mcnemar, resampling, sequential
from passgate.analysis.stats.paired import cost_interval, paired_difference

TRIALS = 400


@pytest.fixture
def random(monkeypatch):
    monkeypatch.setattr(resampling, "DRAWS", 600)
    monkeypatch.setattr(resampling, "FLIPS", 399)
    return np.random.default_rng(0)


def one_run(tasks, a_share, b_share):
    """Coverage and the rate of rejection, summed over every likely table."""
    covered = rejected = 0
    tables = [(a, b, tasks - a - b) for a, b in product(range(tasks + 1), repeat=2) if a + b <= tasks]
    chances = stats.multinomial.pmf(tables, tasks, [a_share, b_share, 1 - a_share - b_share])
    for (a, b, _), chance in zip(tables, chances, strict=True):
        if chance > 1e-5:
            low, high = mcnemar.tango_interval(a, b, tasks)
            covered += chance * (low <= a_share - b_share <= high)
            rejected += chance * (mcnemar.exact_p(a, b) <= 0.05)
    return covered, rejected


@pytest.mark.parametrize(("tasks", "share"), [(20, 0.02), (20, 0.2), (164, 0.01), (164, 0.06)])
def test_one_run_with_no_difference(tasks, share):
    covered, rejected = one_run(tasks, share, share)
    assert covered > 0.94
    assert rejected <= 0.05


@pytest.mark.parametrize(("tasks", "a_share", "b_share"), [(20, 0.55, 0.02), (164, 0.13, 0.03)])
def test_one_run_with_a_difference(tasks, a_share, b_share):
    covered, rejected = one_run(tasks, a_share, b_share)
    assert 0.94 < covered < 0.98
    assert rejected > 0.8


def repeated(random, chances, truth, runs=5):
    """`chances` draws each task's chance of success under A and under B."""
    covered, rejected, not_inferior, pooled = [], [], [], []
    for seed in range(TRIALS):
        a, b = (random.random((len(chance), runs)) < chance[:, None] for chance in chances())
        found = paired_difference(dict(enumerate(a.tolist())), dict(enumerate(b.tolist())), seed, margin=-truth)
        covered.append(found.ci[0] <= truth <= found.ci[1])
        rejected.append(found.p <= 0.05)
        not_inferior.append(found.margin_p <= 0.025)
        pooled.append(mcnemar.exact_p((a & ~b).sum(), (b & ~a).sum()) <= 0.05)
    return tuple(map(np.mean, (covered, rejected, not_inferior, pooled)))


@pytest.mark.parametrize("tasks", [12, 100])
def test_repeated_runs_where_each_arm_has_its_own_easy_tasks(random, tasks):
    covered, rejected, _, pooled = repeated(random, lambda: random.beta(0.5, 0.3, (2, tasks)), 0)
    assert covered > 0.93
    assert rejected < 0.07
    assert pooled > 0.15  # what counting each run as a task would do


def test_repeated_runs_find_a_real_difference(random):
    def chances():
        easy = random.beta(0.6, 0.4, 100)
        return 0.8 * easy, easy

    covered, rejected, not_inferior, _ = repeated(random, chances, -0.12)
    assert 0.93 < covered < 0.99
    assert rejected > 0.9
    assert not_inferior < 0.04


@pytest.mark.parametrize(("tasks", "share"), [(20, 0.05), (20, 0.13), (164, 0.015)])
def test_repeated_runs_where_few_tasks_differ(random, tasks, share):
    covered, _, not_inferior, _ = repeated(random, lambda: (random.random(tasks) > share, np.ones(tasks)), -share, 3)
    assert covered > 0.93
    assert not_inferior < 0.04


@pytest.mark.parametrize(("tasks", "share"), [(30, 0.03), (30, 0.1), (30, 1), (164, 0.3)])
def test_intervals_cover_costs_with_long_tails(random, tasks, share):
    truth, intervals = share * np.exp(7 + 0.8**2 / 2), []
    for seed in range(TRIALS):
        first = random.lognormal(6, 0.5, tasks)
        retries = (random.random(tasks) < share) * random.lognormal(7, 0.8, tasks)
        intervals.append(cost_interval(first + retries, first, seed))
    low, high = np.transpose(intervals)
    assert np.mean((low <= truth) & (truth <= high)) > 0.93
    assert share * tasks < 30 or np.mean(low > 0) > 0.9


def traffic(random, units, lead=0.0, ramp=False, a_known=1.0):
    """With `ramp`, A's share of the traffic rises just as the work gets easier."""
    late = np.arange(units) >= units / 2
    chance = np.where(late, 0.8, 0.2) if ramp else np.full(units, 0.5)
    in_a = random.random(units) < chance
    outcomes = 1.0 * (random.random(units) < (np.where(late, 0.8, 0.4) if ramp else 0.6) + lead * in_a)
    return outcomes, in_a, chance, random.random(units) < np.where(in_a, a_known, 1)


def ever_rejects(outcomes, in_a, chance, known, truth):
    """Looks every 25 units. The interval's limits are where this same wealth crosses 40."""
    for seen in range(50, len(outcomes) + 1, 25):
        so_far = known[:seen]
        y, a = outcomes[:seen][so_far], in_a[:seen][so_far]
        if a.any() and not a.all():
            p = sequential.chance_among(so_far, in_a[:seen], chance[:seen])
            if max(
                sequential._log_wealth_function(y, a, p)(truth), sequential._log_wealth_function(y, ~a, 1 - p)(-truth)
            ) >= np.log(40):
                return True
    return False


@pytest.mark.parametrize("setting", [{}, {"ramp": True}, {"lead": 0.15, "ramp": True}, {"lead": 0.15, "a_known": 0.3}])
@pytest.mark.slow
def test_continuous_looking_seldom_leaves_out_the_truth(random, setting):
    misses = [ever_rejects(*traffic(random, 600, **setting), setting.get("lead", 0)) for _ in range(120)]
    assert np.mean(misses) <= 0.06


def test_an_ordinary_interval_would_not_survive_those_looks(random):
    def fooled(outcomes, in_a, *_):
        a, b = (np.cumsum(outcomes * arm)[49::25] / np.cumsum(arm)[49::25] for arm in (in_a, ~in_a))
        return np.any(np.abs(a - b) > 1.96 * np.sqrt(4 * 0.24 / np.arange(50, 601, 25)))

    assert np.mean([fooled(*traffic(random, 600)) for _ in range(TRIALS)]) > 0.15


def test_the_sequence_finds_a_real_lead_and_is_under_twice_as_wide_as_a_single_look(random):
    found = [sequential.running_difference(*traffic(random, 1000, lead=0.15)[:3]) for _ in range(40)]
    assert np.mean([each.ci[0] > 0 and each.p <= 0.05 for each in found]) > 0.85
    assert np.mean([each.ci[0] <= 0.15 <= each.ci[1] for each in found]) >= 0.95
    single_look = 2 * 1.96 * np.sqrt((0.75 * 0.25 + 0.6 * 0.4) / 500)
    assert 1.5 < np.mean([each.ci[1] - each.ci[0] for each in found]) / single_look < 1.8


def test_continuous_looking_at_costs(random):
    missed, found = [], []
    for _ in range(200):
        _, in_a, chance, _ = traffic(random, 1000, ramp=True)
        costs = random.lognormal(0, 0.8, 1000) + np.linspace(0, 1, 1000) + 0.6 * in_a
        looks = [sequential.running_cost_interval(costs[:n], in_a[:n], chance[:n]) for n in range(50, 1001, 50)]
        missed.append(any(not low <= 0.6 <= high for low, high in filter(None, looks)))
        found.append(looks[-1][0] > 0)
    assert np.mean(missed) <= 0.06
    assert np.mean(found) > 0.85
