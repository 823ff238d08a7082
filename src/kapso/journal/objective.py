"""The objective says what a campaign optimises: one metric, perhaps a target, and constraints."""

import math
from collections.abc import Mapping
from typing import Literal

from kapso.journal.units import FRACTION, is_timing, kind_of, tidy
from kapso.record import Record

Direction = Literal["maximize", "minimize"]
Comparison = Literal["<", "<=", ">", ">="]
Metrics = Mapping[str, float]
_UNKNOWN_TARGET = "no target: the goal counts from the baseline, which has no score"
"""The note of a stored campaign whose goal had a relative target and a baseline that failed."""
_ROUNDING = 1e-6
"""A relative difference this small comes from the order of floating-point sums."""


class Constraint(Record):
    """A bound that a metric must keep, such as `p99_ms < 50`."""

    metric: str
    operator: Comparison
    bound: float
    unit: str = ""
    relative_to: float | None = None
    """The baseline's value, if the bound is a multiple of it plus `offset`. Otherwise None."""
    offset: float = 0.0
    noise: float = 0.0
    """How far the bound has been loosened, because the baseline's own value varies."""

    def kept(self, metrics: Metrics) -> bool:
        """Say whether `metrics` keep the bound. A missing or non-finite metric does not."""
        slack = self._slack(metrics)
        start = self.relative_to
        rounding = 0.0 if start is None else _ROUNDING * max(abs(start), _ROUNDING)
        return slack >= -rounding if "=" in self.operator else slack > 0

    def shortfall(self, metrics: Metrics) -> float:
        """Return how far the metric is on the wrong side, as a share of the bound."""
        return 0.0 if self.kept(metrics) else -self._slack(metrics) / (abs(self.bound) or 1.0)

    def rebased(self, baseline: float | None, noise: float | None = None) -> "Constraint":
        """Return the same rule for another value of the baseline, and perhaps another `noise`."""
        noise = self.noise if noise is None else noise
        if self.relative_to is None or baseline is None:
            return self
        if (baseline, noise) == (self.relative_to, self.noise):
            return self
        looser = -1 if ">" in self.operator else 1
        multiple = self.bound - self.offset - looser * self.noise
        factor = multiple / self.relative_to if self.relative_to else 1.0
        bound = tidy(factor * baseline + self.offset + looser * noise)
        return self.model_copy(update={"bound": bound, "relative_to": baseline, "noise": noise})

    def describe(self) -> str:
        """Return the constraint as text, such as `p99_ms < 50 ms`."""
        unit = "" if self.unit == FRACTION else self.unit
        return f"{self.metric} {self.operator} {self.bound:.10g} {unit}".rstrip()

    def _slack(self, metrics: Metrics) -> float:
        """Return how far the metric is on the right side of the bound. Negative is wrong."""
        value = metrics.get(self.metric, math.nan)
        if not math.isfinite(value):
            return -math.inf
        return value - self.bound if ">" in self.operator else self.bound - value


class FailureSign(Record):
    """What the evaluator reported for code that was broken on purpose.

    Some evaluators catch an error and print a score anyway. A run that fits a sign counts as
    failed.
    """

    score: float | None = None
    """The score that it gave each time, if that was a fixed one."""
    broken: dict[str, float | None] = {}
    """What else it reported. None stands for a value that differs from run to run."""
    working: dict[str, float | None] = {}
    """The same, for the working code."""

    @property
    def names(self) -> list[str]:
        """The names that tell broken from working code, by their value or by their presence."""
        broken, working = self.broken, self.working
        return [name for name in broken | working if broken.get(name, "") != working.get(name, "")]

    def fits(self, score: float, values: Mapping[str, float | None]) -> bool:
        """Say whether a run with this score and these reported values ended as broken code did."""
        names, working = self.names, self.working
        alike = [self._is_as_when_broken(name, values) for name in names]
        if self.score is None:
            return all(alike)
        # A perfect solution may earn the very score that stands for a failure.
        if score != self.score or any(
            working.get(name) is not None and values.get(name) == working[name] for name in names
        ):
            return False
        # Evaluators give one score to all failures, but describe each kind differently.
        if values.keys() - working.keys():
            return True
        return not (self.broken.keys() - working.keys()) and (not names or any(alike))

    def _is_as_when_broken(self, name: str, values: Mapping[str, float | None]) -> bool:
        if name not in self.broken or name not in self.working:
            return (name in values) == (name in self.broken)
        return values.get(name) == self.broken[name]


class Objective(Record):
    """The contract of a campaign: what counts as better, and what must not get worse.

    Its methods take `Measurement.metrics`, where the score is under `metric`.
    """

    metric: str
    """The name of the metric that is the score."""
    direction: Direction
    target: float | None = None
    """The score, in `unit`, at which the goal is achieved. None if the goal sets none."""
    constraints: tuple[Constraint, ...] = ()
    unit: str = ""
    strict: bool = False
    """A score equal to the target misses it."""
    exact_names: bool = False
    """The evaluator is known to print these names, so no similar name may stand in for one."""
    pass_fail: bool = False
    """The evaluator prints no score, and an exit status of 0 is the goal."""
    relative_to: float | None = None
    """The baseline's score, if the target is a multiple of it, as in "2x faster"."""
    note: str = ""
    """What the goal asks for that no program checks."""
    editable: tuple[str, ...] = ()
    """Globs of the only files that the goal's words let change. The flags are in the launch."""
    protect: tuple[str, ...] = ()
    """Globs of the files that the goal's words forbid to change."""
    source: str = ""
    """Who read the goal: the grammar, a model or the flags. Empty in the oldest journals."""
    failure_signs: tuple[FailureSign, ...] | None = None
    """How the evaluator shows a failure. None until it has been run on broken code."""

    @property
    def target_is_unknown(self) -> bool:
        """The goal has a target that could not be worked out, so a mere gain is no success."""
        return _UNKNOWN_TARGET in self.note

    @property
    def timed(self) -> bool:
        """The score is a wall-clock time, a rate or a speed-up."""
        return is_timing(self.metric, self.unit)

    @property
    def has_timed_constraint(self) -> bool:
        """A constraint is on a time or a rate."""
        return any(is_timing(each.metric, each.unit) for each in self.constraints)

    @property
    def is_duration(self) -> bool:
        """The score is a time to minimise."""
        return kind_of(self.metric, self.unit) == "duration" and self.direction == "minimize"

    def merit(self, score: float) -> float:
        """Return the score with its sign set so that higher is better."""
        return score if self.direction == "maximize" else -score

    def feasible(self, metrics: Metrics) -> bool:
        """Say whether `metrics` keep every constraint."""
        return all(constraint.kept(metrics) for constraint in self.constraints)

    def met(self, metrics: Metrics) -> bool:
        """Say whether the target is reached and the constraints are kept. False with no target."""
        target = self._target_bound()
        return target is not None and target.kept(metrics) and self.feasible(metrics)

    def rank(self, metrics: Metrics) -> tuple[int, float, float]:
        """Return a key for sorting runs, in which higher is better.

        Feasible code comes first, by its score. Then comes the closest to feasible, and last any
        code without a score.
        """
        score = metrics.get(self.metric, math.nan)
        if not math.isfinite(score):
            return (-1, 0.0, 0.0)
        shortfall = sum(constraint.shortfall(metrics) for constraint in self.constraints)
        return (int(self.feasible(metrics)), -shortfall, self.merit(score))

    def rebased(self, baseline: float | None) -> "Objective":
        """Return the objective with a relative target counted from another score of the baseline.

        That score changes when the baseline is measured more often, or on other data.
        """
        if not (self.relative_to and baseline and self.target is not None):
            return self
        target = tidy(self.target * baseline / self.relative_to)
        return self.model_copy(update={"target": target, "relative_to": baseline})

    def on_other_data(self, baseline: Metrics) -> "Objective":
        """Return the objective with its relative target and bounds counted from `baseline`."""
        moved = tuple(rule.rebased(baseline.get(rule.metric)) for rule in self.constraints)
        return self.rebased(baseline.get(self.metric)).model_copy(update={"constraints": moved})

    def describe(self) -> str:
        """Return the objective in one line, such as `maximize accuracy, target >= 0.9`."""
        parts = [f"{self.direction} {self.metric}"]
        if target := self._target_bound():
            parts.append(f"target {target.describe().removeprefix(f'{self.metric} ')}")
        if self.constraints:
            parts.append("keeping " + " and ".join(c.describe() for c in self.constraints))
        return ", ".join(parts) + (f" ({self.note})" if self.note else "")

    def _target_bound(self) -> Constraint | None:
        if self.target is None:
            return None
        operator = operator_for(self.direction, strict=self.strict)
        return Constraint(metric=self.metric, operator=operator, bound=self.target, unit=self.unit)


def operator_for(side: Direction, *, strict: bool = False) -> Comparison:
    """Return the comparison that holds on that side of a bound: `>=` for "maximize"."""
    if side == "maximize":
        return ">" if strict else ">="
    return "<" if strict else "<="
