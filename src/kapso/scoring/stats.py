"""The referee's statistics. A gain is the difference in merit within one pair of runs."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean

_GAIN_SOUGHT = 1.5
"""In standard deviations of one run. Smaller gains win duels less often, but can."""
_WIN, _LOSS = 3.0, -1.2
"""Log odds at which a duel ends."""


def mean(values: Sequence[float]) -> float:
    """Exact when all values are equal, which matters at a bound."""
    return values[0] + fmean(value - values[0] for value in values)


def standard_error(values: Sequence[float]) -> float:
    centre, count = mean(values), len(values)
    return math.sqrt(math.fsum((value - centre) ** 2 for value in values) / (count - 1) / count)


@cache
def t_quantile(tail: float, freedom: int) -> float:
    """The value that Student's t exceeds with probability `tail`."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _t_within(angle: float, freedom: int) -> float:
    """P(|t| < sqrt(freedom) * tan(angle)), by the finite series for whole degrees of freedom."""
    odd = freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for k in range(1 + odd, freedom, 2):
        total += term
        term *= math.cos(angle) ** 2 * k / (k + 1)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total


def margin(values: Sequence[float], tail: float) -> float:
    """How far the true mean may lie to one side of the values' mean."""
    return t_quantile(tail, len(values) - 1) * standard_error(values)


def sequential_test(gains: Sequence[float], lead: float, deviation: float) -> bool | None:
    """Wald's sequential test; None while it is open.

    `lead` is the gain that the challenger's first run showed. It may be luck, so it can keep the
    duel open but never win it.
    """
    if not gains:
        return None
    if deviation == 0:
        return mean(gains) > 0
    if len(gains) > 1 and _log_odds([gain / deviation for gain in gains]) > _WIN:
        return True
    # One stalled run must not lose the duel.
    bounded = [max(-1.5, min(3.0, gain / deviation)) for gain in (lead, *gains)]
    return False if _log_odds(bounded) < _LOSS else None


def _log_odds(gains: Sequence[float]) -> float:
    return _GAIN_SOUGHT * (sum(gains) - len(gains) * _GAIN_SOUGHT / 2) / 2


def confirmation(gains: Sequence[float], deviation: float, risk: float, cap: int) -> bool | None:
    """A paired t test after each pair, up to `cap`; None while it is open.

    Each look is stricter than `risk`, so that their risks add up to about that much.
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
    """For a test that the budget cut short. None: there seems to be a gain, but it is unproven."""
    if len(gains) < 2:
        return None
    if mean(gains) <= 0:
        return False
    return confirmation(gains, deviation, risk, cap=len(gains)) or None
