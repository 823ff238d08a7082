"""A goal's number, turned into a bound in the units that the evaluator prints."""

import math

from kapso.evaluation.names import SHARES, stem
from kapso.evaluation.readings import Reading
from kapso.evaluation.scores import unit_of, value_of
from kapso.evaluation.wishes import Amount, Wish
from kapso.journal.objective import Constraint, Direction, bound_on
from kapso.journal.units import FRACTION, convert, kind_of, tidy

_TIMING_ALLOWANCE = 0.1
"""Two timings of the same code differ, so "no slower" cannot mean to the digit."""


def bound_for(wish: Wish, name: str, reading: Reading, side: Direction) -> Constraint | None:
    """None when the number counts from a baseline that has no such value."""
    assert wish.amount is not None
    amount, unit, baseline = wish.amount, unit_of(name, reading), value_of(name, reading)
    if "speedup" in stem(name) and amount.change in ("times", "share") and not baseline > 1.25:
        baseline = 1.0  # The starting code is the reference, and what it printed is 1 with noise.
    if _is_portion(amount, name, unit):
        value = tidy(baseline * amount.value / 100)
    elif not amount.change:
        value, unit = _absolute(amount, name, reading, side)
    elif math.isfinite(baseline):
        value = tidy(_from_baseline(wish, amount, name, unit, baseline, side))
    else:
        return None
    return bound_on(name, side, value, amount.strict, unit) if math.isfinite(value) else None


def _is_portion(amount: Amount, name: str, unit: str) -> bool:
    """As in "bring the time down to 40%", since a time is never itself a percentage."""
    return amount.unit == "%" and (amount.of_baseline or kind_of(name, unit) not in (None, "share"))


def _absolute(amount: Amount, name: str, reading: Reading, side: Direction) -> tuple[float, str]:
    unit, baseline = unit_of(name, reading), value_of(name, reading)
    if amount.unit == "%":
        unit = unit or ("%" if abs(baseline) > 1 else FRACTION)
    elif amount.unit in ("", "points"):
        return _unitless(amount.value, name, reading)
    elif not unit:
        unit = _likeliest_unit(amount, baseline, side)
    return convert(amount.value, amount.unit, unit), unit


def _unitless(value: float, name: str, reading: Reading) -> tuple[float, str]:
    """Both "accuracy above 90" and "above 0.9" mean the same, however accuracy is printed."""
    unit, baseline = unit_of(name, reading), value_of(name, reading)
    if reading.whole and value > 1:
        return value / reading.whole, unit
    if not unit and SHARES.intersection(stem(name)) and 0 < value <= 100:
        unit = "%" if baseline > 1 else FRACTION
    if unit not in ("%", FRACTION):
        return value, unit
    readings = [convert(value, scale, unit) for scale in (FRACTION, "%")]
    if SHARES.intersection(stem(name)) or not baseline > 0:
        return readings[value > 1], unit
    return min(readings, key=lambda bound: _distance(bound, baseline)), unit


def _likeliest_unit(amount: Amount, baseline: float, side: Direction) -> str:
    """For a time printed without a unit: seconds, or the goal's own unit."""
    if kind_of("", amount.unit) != "duration" or not baseline > 0:
        return amount.unit

    def unlikelihood(unit: str) -> tuple[bool, float]:
        bound = convert(amount.value, amount.unit, unit)
        # Guessing wrong on this side would end a campaign with a success that is none.
        already_met = (baseline < bound) == (side == "minimize")
        return already_met, _distance(bound, baseline)

    return min((amount.unit, "s"), key=unlikelihood)


def _distance(bound: float, baseline: float) -> float:
    return abs(math.log(bound) - math.log(baseline)) if bound > 0 else math.inf


def _from_baseline(
    wish: Wish, amount: Amount, name: str, unit: str, baseline: float, side: Direction
) -> float:
    sign = 1 if (side == "maximize") != wish.tolerance else -1
    if amount.change == "offset":
        in_points = amount.unit == "points" and unit != "%" and abs(baseline) <= 1
        step = amount.value / 100 if in_points else convert(amount.value, amount.unit, unit)
        return baseline + sign * step
    if amount.change == "times" or (wish.speed and not wish.tolerance):
        factor = amount.value + (amount.change == "share")
        return baseline * factor if (sign > 0) == (baseline > 0) else baseline / (factor or 1)
    timed = kind_of(name, unit) in ("duration", "rate")
    share = amount.value or (_TIMING_ALLOWANCE if timed else 0.0)
    return baseline + sign * share * abs(baseline)
