"""What each comparison shows once all of them are allowed for, and the sentence that says it."""

from collections.abc import Iterator, Sequence
from math import ceil

from passgate.analysis.comparison.outcomes import COSTS, Row
from passgate.analysis.number_format import amount, cost_name, points
from passgate.analysis.stats import ALPHA
from passgate.analysis.stats.multiple_testing import holm

_TIE_GAP = 0.02
_MIN_TASKS_FOR_COSTS = 10
_HEADLINE_COSTS = ("usd", "tokens", "joules", "seconds")


def gap_to_settle(difference: float, margin: float | None) -> float:
    """How far the estimate is from the value to be ruled out. At that very value, a small gap stands in."""
    return round(abs(difference + (margin or 0)), 9) or _TIE_GAP


def conclude(pairs: Sequence[Row], counted: str, measure: str) -> None:
    """Adds Holm's p, the finding and its sentence to each pair. `counted` is "tasks" or "units"."""
    _adjust(pairs)
    _adjust([pair["non_inferiority"] for pair in pairs if pair["non_inferiority"]])
    for pair in pairs:
        low, high = pair["ci"] or (-1, 1)
        shown = pair["p"] is not None and pair["p_holm"] <= ALPHA and not low <= 0 <= high
        pair["better"] = pair["a" if low > 0 else "b"] if shown else None
        settled = shown
        if test := pair["non_inferiority"]:
            test["shown"] = test["p"] is not None and test["p_holm"] <= ALPHA / 2 and low > -test["margin"]
            settled = test["shown"] or (shown and high < -test["margin"])
        more = pair[f"more_{counted}"]
        # The estimate is approximate, and must not say that an open question needs no more.
        pair[f"more_{counted}"] = 0 if settled else None if more is None else max(more, ceil(pair[counted] / 10))
        pair["conclusion"] = f"{_cost_clause(pair, counted)}, and {_accuracy_clause(pair, counted, measure)}."


def _adjust(tests: Sequence[Row]) -> None:
    for test, p in zip(tests, holm([1.0 if test["p"] is None else test["p"] for test in tests]), strict=True):
        test["p_holm"] = None if test["p"] is None else p


def unknown_costs(pairs: Sequence[Row], counted: str) -> Iterator[str]:
    for pair in pairs:
        whole = pair.get("assigned", pair[counted])
        partial: dict[int, list[str]] = {}
        for name in COSTS:
            if (cost := pair["costs"][name]) and cost[counted] < whole:
                partial.setdefault(cost[counted], []).append(cost_name(name))
        for known, names in partial.items():
            yield (
                f"{pair['a']} and {pair['b']} are compared in {', '.join(names)} on only {known:,} of {whole:,} "
                f"{counted}: the rest are not known."
            )


def cost_interval_text(cost: Row, counted: str) -> str | None:
    """Its interval in words, unless that rests on so few tasks that it allows savings beyond the whole cost."""
    if not cost["ci"] or cost[counted] < _MIN_TASKS_FOR_COSTS:
        return None
    return " to ".join(amount(end, "+") for end in cost["ci"])


def _cost_clause(pair: Row, counted: str) -> str:
    costs = {name: cost for name in _HEADLINE_COSTS if (cost := pair["costs"][name]) and (cost["a"] or cost["b"])}
    if not costs:
        return f"The cost of {pair['a']} against {pair['b']} is not known"
    name = max(costs, key=lambda each: costs[each][counted])
    cost, each = costs[name], counted.removesuffix("s")
    noun, count = cost_name(name), cost[counted]
    if ends := cost_interval_text(cost, counted):
        uncertainty = f"95% interval {ends} {noun}"
    else:
        uncertainty = f"{count:,} {f'{each} is' if count == 1 else f'{counted} are'} too few to bound that"
    if not cost["difference"]:
        return f"{pair['a']} used as many {noun} a {each} as {pair['b']} ({uncertainty})"
    relative = "" if cost["relative"] is None else f"{cost['relative']:+.1%}; "
    size = f"{amount(abs(cost['difference']))} {'fewer' if cost['difference'] < 0 else 'more'} {noun}"
    return f"{pair['a']} used {size} a {each} than {pair['b']} ({relative}{uncertainty})"


def _accuracy_clause(pair: Row, counted: str, measure: str) -> str:
    if pair["ci"] is None:
        return "nothing can be said of accuracy until both arms have verified requests or known outcomes"
    what = "accuracy" if measure == "correct" else "rate of visible passes"
    low, high = (f"{abs(limit) * 100:.1f} points {'lower' if limit < 0 else 'higher'}" for limit in pair["ci"])
    return f"the {what} of {pair['a']} is between {low} and {high}, {_finding(pair)}; {_outlook(pair, counted)}"


def _finding(pair: Row) -> str:
    if test := pair["non_inferiority"]:
        margin = f"{test['margin'] * 100:g} point{'' if test['margin'] == 0.01 else 's'}"
        if test["shown"]:
            return f"which shows that it is not worse by {margin} or more"
        if pair["better"] and pair["ci"][1] < -test["margin"]:
            return f"which shows that it is worse by more than {margin}"
        return f"which does not rule out that it is worse by {margin} or more"
    if pair["better"]:
        return f"which shows that {pair['better']} is ahead"
    if not pair["ci"][0] <= 0 <= pair["ci"][1]:
        corrected = " after Holm's correction" if pair["p_holm"] != pair["p"] else ""
        return f"but the test (p = {pair['p_holm']:.3f}{corrected}) leaves open which is ahead"
    return "so either may be ahead"


def _outlook(pair: Row, counted: str) -> str:
    more = pair[f"more_{counted}"]
    if more == 0:
        return f"no more {counted} are needed"
    if more is None:
        return f"this sample cannot say how many more {counted} would settle it"
    about = f"about {float(f'{more:.2g}'):,.0f} more {counted.removesuffix('s') if more == 1 else counted}"
    about += " with an outcome" if counted == "units" else ""
    margin = pair["non_inferiority"]["margin"] if pair["non_inferiority"] else 0
    if not round(pair["difference"] + margin, 9):
        return f"{about} would settle it if the truth is {_TIE_GAP * 100:g} points from this estimate"
    return f"{about} would settle it if the observed difference of {points(pair['difference'])} points is the true one"
