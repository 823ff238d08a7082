"""These functions estimate the noise in scores, and test whether a gain is more than that.

The search, the report and the lesson bank share them. A gain is the difference in merit within one
pair of runs, so a positive gain is good in either direction of the objective.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import fmean

_JITTER = 1e-6
"""A relative difference this small comes from the order of floating-point sums, not from noise."""
_JITTER_FACTOR = 10
"""A real difference is this many times the largest jitter that has been seen."""
MOST_FREEDOM = 200
"""With this many degrees of freedom, Student's t is as good as the normal distribution."""
_GAIN_SOUGHT = 1.5
"""In standard deviations of one run. Smaller gains pass `sequential_test` less often, but can."""
_WIN, _LOSS = 3.0, -1.2
"""The log odds at which `sequential_test` ends."""
_WORST_GAIN, _BEST_GAIN = -1.5, 3.0
"""In standard deviations: the most that one pair of runs weighs in deciding a loss."""


def mean(values: Sequence[float]) -> float:
    """Return the mean. It is exact when all values are equal, which matters at a bound."""
    return values[0] + fmean(value - values[0] for value in values)


def standard_error(values: Sequence[float]) -> float:
    """Return the standard error of the mean of two or more values."""
    centre, count = mean(values), len(values)
    return math.sqrt(math.fsum((value - centre) ** 2 for value in values) / (count - 1) / count)


def varies(scores: Sequence[float]) -> bool:
    """Tell whether the scores of one version of the code differ by more than jitter."""
    return bool(scores) and not math.isclose(min(scores), max(scores), rel_tol=_JITTER)


def jitter_margin(groups: Iterable[Sequence[float]]) -> float:
    """Return the difference that jitter could explain, from the groups that do not vary."""
    spreads = (max(scores) - min(scores) for scores in groups if not varies(scores))
    return _JITTER_FACTOR * max(spreads, default=0.0)


def pooled_deviation(groups: Sequence[Sequence[float]], *, relative: bool) -> tuple[float, int]:
    """Return the standard deviation of one run within the groups, and its degrees of freedom.

    If `relative`, it is a share of each group's mean. The noise in a time grows with the time.
    """
    squares = 0.0
    for scores in groups:
        centre = mean(scores)
        unit = abs(centre) if relative and centre else 1.0
        squares += sum(((score - centre) / unit) ** 2 for score in scores)
    freedom = sum(len(scores) - 1 for scores in groups)
    return math.sqrt(squares / max(1, freedom)), freedom


def difference_error(
    deviation: float, first: Sequence[float], second: Sequence[float], *, relative: bool = False
) -> float:
    """Return the standard error of the difference between the means of two groups of scores.

    `deviation` is that of one run. If `relative`, it is a share of each group's mean.
    """
    variances = ((mean(each) ** 2 if relative else 1) / len(each) for each in (first, second))
    return deviation * math.sqrt(sum(variances))


@cache
def t_quantile(tail: float, freedom: int) -> float:
    """Return the value that Student's t exceeds with probability `tail`."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _t_within(angle: float, freedom: int) -> float:
    """Return P(|t| < sqrt(freedom) * tan(angle)), by the finite series for whole `freedom`."""
    odd = freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for k in range(1 + odd, freedom, 2):
        total += term
        term *= math.cos(angle) ** 2 * k / (k + 1)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total


def margin(values: Sequence[float], tail: float) -> float:
    """Return how far the true mean may lie to one side of the values' mean, with risk `tail`."""
    return t_quantile(tail, len(values) - 1) * standard_error(values)


def sequential_test(gains: Sequence[float], lead: float, deviation: float) -> bool | None:
    """Tell whether a challenger beats the incumbent, by Wald's test. None asks for more pairs.

    `lead` is the gain that the challenger's first run showed. It may be luck, so it can keep the
    test open but never win it.
    """
    if not gains:
        return None
    if deviation == 0:
        return mean(gains) > 0
    if len(gains) > 1 and _log_odds([gain / deviation for gain in gains]) > _WIN:
        return True
    # One stalled run must not decide a loss.
    bounded = [max(_WORST_GAIN, min(_BEST_GAIN, gain / deviation)) for gain in (lead, *gains)]
    return False if _log_odds(bounded) < _LOSS else None


def _log_odds(gains: Sequence[float]) -> float:
    """Return the log odds of `_GAIN_SOUGHT` against no gain, for gains in deviations."""
    return _GAIN_SOUGHT * (sum(gains) - len(gains) * _GAIN_SOUGHT / 2) / 2


def confirmation(gains: Sequence[float], deviation: float, risk: float, cap: int) -> bool | None:
    """Tell whether a gain is real, by a paired t test. None asks for more pairs.

    It is called after each pair, up to `cap` of them. Each look is stricter than `risk`, so that
    their risks add up to about that much.
    """
    count, fewest = len(gains), max(2, min(3, cap))
    if count < fewest:
        return None
    # Coarse scores can give equal gains by chance, which says nothing about their spread.
    error = standard_error(gains) or deviation * math.sqrt(2 / count)
    per_look = risk / math.sqrt(max(1, cap - fewest + 1))
    if mean(gains) > t_quantile(per_look, count - 1) * error:
        return True
    return False if count >= 4 and mean(gains) <= 0.1 * (count - 4) * error else None


def confirmation_so_far(gains: Sequence[float], deviation: float, risk: float) -> bool | None:
    """Conclude a `confirmation` that the budget cut short.

    None means that there seems to be a gain, but it is unproven.
    """
    if len(gains) < 2:
        return None
    if mean(gains) <= 0:
        return False
    return confirmation(gains, deviation, risk, cap=len(gains)) or None
