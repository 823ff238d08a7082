"""These functions estimate the noise in scores, and test whether a gain is more than that.

The search, the report and the lesson bank share them.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

_JITTER = 1e-6
"""A relative difference this small comes from the order of floating-point sums, not from noise."""
_JITTER_FACTOR = 10
"""A real difference is this many times the largest jitter that has been seen."""
MOST_FREEDOM = 200
"""With this many degrees of freedom, Student's t is as good as the normal distribution."""
_TRIMMED_SHARE = 0.2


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


@dataclass(frozen=True)
class Estimate:
    """The centre of some values, and how well they fix it."""

    centre: float
    error: float
    """The standard error. It is infinite for a single value."""
    freedom: int

    @classmethod
    def of(cls, values: Sequence[float], *, trimmed: bool) -> "Estimate":
        """Estimate the mean or, so that outliers do not count, the `trimmed` mean.

        That leaves out a fifth of the values at each end. Its error is Tukey and McLaughlin's.
        """
        count, ordered = len(values), sorted(values)
        cut = int(_TRIMMED_SHARE * count) if trimmed else 0
        kept = ordered[cut : count - cut]
        if len(kept) < 2:
            return cls(kept[0], math.inf, 1)
        winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
        widening = math.sqrt(count * (count - 1) / (len(kept) * (len(kept) - 1)))
        return cls(mean(kept), standard_error(winsorized) * widening, len(kept) - 1)

    def bounds(self, tail: float) -> tuple[float, float]:
        """Return the interval that misses the true centre on each side with probability `tail`."""
        width = t_quantile(tail, min(self.freedom, MOST_FREEDOM)) * self.error
        return self.centre - width, self.centre + width


def tail_at(pairs: int) -> float:
    """Return the tail for an interval that is looked at after each pair, from the third on.

    It shrinks so that all looks together miss on one side about 4% of the time.
    """
    return 0.008 / math.sqrt(max(1, pairs - 2))
