"""These functions turn a bound as it was worded into a number in the evaluator's own unit."""

import math
from dataclasses import replace

from kapso.contract.terms import Baseline, Bound, Unclear
from kapso.journal.objective import Constraint
from kapso.journal.units import FRACTION, convert, kind_of, tidy
from kapso.scoring.measurement import unit_of
from kapso.scoring.metric_names import SHARES, stem
from kapso.scoring.readings import MetricReading

TIMING_ALLOWANCE = 0.1
"""Two timings of the same code differ, so "no slower" cannot mean to the digit."""


def constraint_for(bound: Bound, baseline: Baseline) -> Constraint:
    """Work out the bound. Raises `Unclear` if its unit or the baseline leaves it open."""
    name, reading = bound.metric, baseline.reading(bound.metric)
    start = baseline.value(name)
    if bound.kind != "absolute" and not math.isfinite(start):
        raise Unclear(f"the bound on {name} counts from the baseline, which has no {name}")
    if bound.kind == "absolute":
        value, unit = _in_printed_unit(bound, reading)
    elif bound.kind == "change":
        step, unit = _in_printed_unit(bound, reading)
        value = start + step
    else:
        unit = unit_of(name, reading) or bound.printed_unit
        value = _scaled(bound, start, kind_of(name, unit))
    if not abs(value) < 1e150:
        raise Unclear(f"the bound on {name} is not a finite number")
    return Constraint(
        metric=name,
        operator=bound.operator,
        bound=value if value == start else tidy(value),
        unit=unit,
        relative_to=None if bound.kind == "absolute" else start,
    )


def target_for(bound: Bound, baseline: Baseline) -> Constraint:
    """Work out a target. Raises `Unclear` also for one that no code could reach or miss."""
    target, reading = constraint_for(bound, baseline), baseline.reading(bound.metric)
    if bound.kind != "absolute":
        start = baseline.value(bound.metric)
        most = 100 if target.unit == "%" or start > 1 else 1
        is_beyond = (
            target.bound < 0 < start and bound.kind != "change"
            if bound.side == "minimize"
            else (_is_known_share(bound.metric, reading) and target.bound > most)
        )
        is_behind = target.bound != start and target.kept({bound.metric: start})
        if is_beyond or is_behind:
            problem = "cannot be reached" if is_beyond else "is worse than the baseline"
            raise Unclear(f"the target comes to {target.describe()}, which {problem}")
    return target


def is_met_already(bound: Bound, baseline: Baseline) -> bool:
    """Say whether the baseline keeps the bound. Raises `Unclear` as `constraint_for` does."""
    return constraint_for(bound, baseline).kept({bound.metric: baseline.value(bound.metric)})


def is_share(name: str, reading: MetricReading) -> bool:
    """Say whether the metric is a share, for which "by 5%" may also mean by five points."""
    return unit_of(name, reading) in ("%", FRACTION) or _is_known_share(name, reading)


def _is_known_share(name: str, reading: MetricReading) -> bool:
    return kind_of(name, reading.unit) in (None, "share") and not SHARES.isdisjoint(stem(name))


def _scaled(bound: Bound, start: float, kind: str | None) -> float:
    """Return a bound that is a multiple of `start`, the baseline's value of this metric."""
    number, is_timing = bound.number, kind in ("duration", "rate")
    if bound.kind == "percent_change":
        return start + abs(start) * number / 100
    if bound.kind == "times_baseline" and number == 1:
        slack = TIMING_ALLOWANCE * abs(start) * (is_timing and "=" in bound.operator)
        return start - slack if bound.side == "maximize" else start + slack
    factor = 1 + number / 100 if bound.kind == "percent_faster" else number
    if factor <= 0 or start < 0:
        raise Unclear(f"a multiple of {bound.metric} has no meaning when either is negative")
    if bound.kind == "times_baseline":
        return start * factor
    if not is_timing:
        raise Unclear(f"{bound.metric} is neither a time nor a rate, so it cannot be faster")
    return start * factor if kind == "rate" else start / factor


def _in_printed_unit(bound: Bound, reading: MetricReading) -> tuple[float, str]:
    """Return the bound's number in the unit that the evaluator prints, and that unit."""
    name, number, unit = bound.metric, bound.number, bound.unit
    printed = unit_of(name, reading) or bound.printed_unit
    if not printed and _is_known_share(name, reading):
        printed = "%" if reading.value > 1 else FRACTION
    if not unit and printed in ("%", FRACTION):
        return _share(bound, replace(reading, unit=reading.unit or printed), printed), printed
    if not printed and math.isnan(reading.value):  # Nothing has been printed yet.
        printed = FRACTION if unit == "%" else unit
    if unit and not printed:
        raise Unclear(
            f"the bound on {name} is in {unit}, and the evaluator prints {name} without a unit"
        )
    if unit and kind_of("", unit) != kind_of("", printed):
        raise Unclear(f"the bound on {name} is in {unit}, which is not a unit of {name}")
    return convert(number, unit, printed), printed


def _share(bound: Bound, reading: MetricReading, printed: str) -> float:
    """Read a plain number as a share: an accuracy of 90 and one of 0.9 are the same."""
    number = bound.number
    if abs(number) > 1:
        return number / reading.whole if reading.whole else convert(number, "%", printed)
    if _is_known_share(bound.metric, reading) or reading.unit == FRACTION or not number:
        return convert(number, FRACTION, printed)
    raise Unclear(f"{number:g} for {bound.metric} may be {number:g}% or {100 * number:g}%")
