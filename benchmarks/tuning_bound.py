"""How often the 95% bound on wrong passes holds, on simulated tasks whose true share is known.

usage: python -m benchmarks.tuning_bound
"""

from itertools import product

import numpy as np

from passgate.analysis.stats.bounds import upper_share

TASKS, SHARES, TRIALS = (10, 40, 164, 1000), (0.01, 0.05, 0.2, 0.5), 2000


def one_answer(random, shape, share):
    return random.binomial(1, share, shape), np.ones(shape)


def independent_runs(random, shape, share):
    return random.binomial(5, share, shape), np.full(shape, 5)


def identical_runs(random, shape, share):
    return 5 * random.binomial(1, share, shape), np.full(shape, 5)


def correlated_runs(random, shape, share):
    """Each task has its own chance to pass, and its own chance that a pass is wrong (a correlation of 0.5)."""
    passed = random.binomial(5, random.beta(2, 0.5, shape))
    return random.binomial(passed, random.beta(share, 1 - share, shape)), passed


def uneven_sessions(random, shape, share):
    """Sessions of about 10 passes, each right or wrong as a whole."""
    passed = random.geometric(0.1, shape)
    return passed * random.binomial(1, share, shape), passed


def long_sessions_go_wrong(random, shape, share):
    """A wrong session is three times as long as a right one."""
    is_wrong = random.random(shape) < share / (3 - 2 * share)
    passed = random.geometric(np.where(is_wrong, 1 / 30, 1 / 10))
    return passed * is_wrong, passed


WORLDS = one_answer, independent_runs, identical_runs, correlated_runs, uneven_sessions, long_sessions_go_wrong


def answer_by_answer(wrong, passed):
    """Clopper and Pearson's bound, as if all answers were independent."""
    return upper_share(np.arange(passed.sum()) < wrong.sum(), np.ones(int(passed.sum())))


def coverage(world, tasks, share, trials=TRIALS, bound=upper_share):
    samples = zip(*world(np.random.default_rng(0), (trials, tasks), share), strict=True)
    return np.mean([bound(wrong, passed) >= share for wrong, passed in samples if passed.any()])


def main():
    print(f"{'world':<24}{'least':>7}  {'at':<19}{'mean':>6}  least, answer by answer")
    for world in WORLDS:
        found = {case: coverage(world, *case) for case in product(TASKS, SHARES)}
        naive = min(coverage(world, tasks, share, bound=answer_by_answer) for tasks, share in found if tasks == 164)
        worst = min(found, key=found.get)
        where = "{} tasks, {:.0%}".format(*worst)
        print(f"{world.__name__:<24}{found[worst]:>7.1%}  {where:<19}{np.mean([*found.values()]):>6.1%}  {naive:.1%}")


if __name__ == "__main__":
    main()
