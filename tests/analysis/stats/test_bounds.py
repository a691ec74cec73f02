import pytest
from scipy.stats import binomtest

from benchmarks import tuning_bound as simulation
from passgate.analysis.number_format import upper_percent
from passgate.analysis.stats.bounds import upper_share


@pytest.mark.parametrize("confidence", [0.9, 0.95, 0.999])
@pytest.mark.parametrize(("wrong", "tasks"), [(0, 1), (1, 1), (0, 59), (3, 20), (19, 20), (12, 150)])
def test_one_answer_for_each_task_gives_clopper_and_pearsons_bound(wrong, tasks, confidence):
    exact = binomtest(wrong, tasks, alternative="less").proportion_ci(confidence).high
    assert upper_share([1] * wrong + [0] * (tasks - wrong), [1] * tasks, confidence) == pytest.approx(exact)


def test_runs_that_always_agree_and_tasks_that_never_pass_add_no_evidence():
    once = upper_share([1] * 3 + [0] * 37, [1] * 40)
    assert upper_share([5] * 3 + [0] * 47, [5] * 40 + [0] * 10) == pytest.approx(once)
    assert upper_share([0] * 59, [100] * 59) == pytest.approx(1 - 0.05 ** (1 / 59))


def test_nothing_passed_gives_no_bound():
    assert upper_share([], []) is None
    assert upper_share([0, 0], [0, 0]) is None


def test_one_long_session_proves_little():
    assert upper_share([0] * 11, [10**6] + [1] * 10) == pytest.approx(0.95, abs=0.001)


@pytest.mark.parametrize(
    "arguments", [([2], [1]), ([-1], [1]), ([0], [1, 1]), ([float("nan")], [1]), (0, 1), ([0], [1], 1), ([0], [1], 95)]
)
def test_impossible_input_is_refused(arguments):
    with pytest.raises(ValueError, match="should"):
        upper_share(*arguments)


@pytest.mark.parametrize("world", simulation.WORLDS)
def test_the_bound_holds_as_often_as_it_says(world):
    assert simulation.coverage(world, 164, 0.1, trials=1000) >= 0.93  # 3 standard errors below 95%


def test_runs_that_differ_tighten_the_bound():
    spread, together = upper_share([1] * 50 + [0] * 50, [5] * 100), upper_share([5] * 10 + [0] * 90, [5] * 100)
    assert 0.1 < spread < 0.14 < together < 0.17


def test_a_bound_that_ignores_tasks_fails_that_simulation():
    assert simulation.coverage(simulation.identical_runs, 164, 0.1, 500, simulation.answer_by_answer) < 0.85


def test_a_printed_bound_is_rounded_up():
    assert [upper_percent(bound) for bound in (1e-6, 0.0501, 0.07, 1, None)] == ["0.1%", "5.1%", "7.0%", "100.0%", "-"]
