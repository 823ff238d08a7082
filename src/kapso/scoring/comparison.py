"""A comparison says what pairs of runs show about a challenger against an incumbent.

A cost, such as a time, is compared as a ratio within each pair, since a machine that slows down
stretches both runs by the same factor. Other metrics are compared as differences.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean, median
from typing import Literal

from kapso.formatting import counted, percent, ratio_in_words
from kapso.journal.history import Pair
from kapso.journal.objective import Constraint, Metrics, Objective
from kapso.journal.records import WORKLOAD_MEMORY, WORKLOAD_SECONDS, Judgement, MetricChange
from kapso.scoring import stats
from kapso.scoring.instruments import describe
from kapso.scoring.metric_names import is_cost
from kapso.scoring.stats import Estimate

FEWEST_PAIRS = 3
BIAS = 0.003
"""Added to each side of a ratio's interval. Two copies of a program can differ so much for good."""
WORTHWHILE_DEVIATIONS = 1.5
"""A gain in a score that is no cost is worthwhile from so many standard deviations of one run."""
_LIKELY_TAIL = 0.1
_KEPT_TAIL = 0.05
"""This is laxer than the test of a gain, since no search picks code for luck in a constraint."""
_HOPE, _HOPE_IN_A_RATIO = 1.3, 2
"""The search goes on while a worthwhile gain is within so many standard errors of the estimate."""
_FEW_PAIRS, _LAST_LOOK = 6, 3
"""A comparison that ends by so few pairs has used little of its risk. Its last look gets more."""
_WORKLOAD_SLACK = 0.05
"""A workload is watched until a loss of this share, over a worthwhile one, is unlikely."""
_LONGEST_LOG = 30

Finding = Literal["better", "worse", "same", "inconclusive"]


@dataclass(frozen=True)
class _Change:
    """How one metric differs within the pairs."""

    ours: list[float]
    theirs: list[float]
    is_ratio: bool
    estimate: Estimate
    """Of the logarithm of the ratio, or of the difference."""

    def bounds(self, tail: float) -> tuple[float, float]:
        low, high = self.estimate.bounds(tail)
        bias = BIAS if self.is_ratio and low != high else 0.0
        return low - bias, high + bias

    def applied(self, level: float, change: float) -> float:
        return level * math.exp(min(change, _LONGEST_LOG)) if self.is_ratio else level + change

    def usual(self, values: list[float]) -> float:
        return median(values) if self.is_ratio else stats.mean(values)


@dataclass(frozen=True)
class Comparison:
    """The findings from `runs`, which are pairs of the challenger's run and the incumbent's."""

    objective: Objective
    runs: Sequence[Pair]
    worthwhile_share: float
    deviation: float = 0.0
    """The standard deviation of one run's score, as far as known. For a cost it is a share."""
    level: Metrics | None = None
    """The incumbent's metrics, from which the challenger's are counted.

    With None they come from these runs, and the incumbent must be the baseline.
    """
    risk: float = 1.0
    """A factor on the chance of a wrong finding."""
    is_given_up: bool = False
    """The search has found it hopeless."""

    @property
    def pairs(self) -> int:
        return len(self.runs)

    @property
    def instrument(self) -> str:
        """How the score was timed, if it is a time that Kapso measured."""
        is_seconds = self.runs and self.objective.metric == "seconds"
        return describe(self.runs[-1][0].timing) if is_seconds else ""

    @property
    def is_ratio(self) -> bool:
        """Whether the scores are compared as ratios."""
        return bool(self.runs) and self._score.is_ratio

    @property
    def ratio(self) -> float | None:
        """The challenger's score over the incumbent's."""
        return self.metrics.get(self.objective.metric, MetricChange()).ratio

    @property
    def ratio_interval(self) -> tuple[float, float] | None:
        return self.metrics.get(self.objective.metric, MetricChange()).ratio_interval

    @cached_property
    def metrics(self) -> dict[str, MetricChange]:
        """Each metric before and after. A workload may be missing from either side."""
        ours, theirs = (self.runs[-1][side].metrics if self.runs else {} for side in (0, 1))
        names = dict.fromkeys([*theirs, *ours])
        one_sided = {n: MetricChange(before=theirs.get(n), after=ours.get(n)) for n in names}
        return one_sided | {name: self._described(name) for name in self._changes}

    @cached_property
    def after(self) -> dict[str, float]:
        """The challenger's metrics."""
        return {name: each.after for name, each in self.metrics.items() if each.after is not None}

    @cached_property
    def verdict(self) -> Finding:
        """What is beyond the noise. Breaking a constraint or slowing a workload is worse."""
        if self.pairs < FEWEST_PAIRS:
            return "inconclusive"
        if self.broken:
            return "worse"
        low, high = self._gain(self._tail)
        if self._mends_a_constraint or low > 0:
            return "better" if self._keeps_constraints else "inconclusive"
        if high < 0:
            return "worse"
        return "same" if max(-low, high) <= self._worthwhile else "inconclusive"

    @property
    def judgement(self) -> Judgement:
        """The verdict for a campaign, which only asks whether there is a gain."""
        if self.verdict != "inconclusive" or self.is_given_up:
            return "better" if self.verdict == "better" else "not_better"
        has_room = self.pairs < FEWEST_PAIRS or self._gain(self._tail)[1] > self._worthwhile
        return "inconclusive" if has_room or self._may_mend_a_constraint else "not_better"

    @property
    def has_open_question(self) -> bool:
        """Whether more pairs could still show that a constraint is broken or a workload slower."""
        if not self.runs:
            return True
        is_open = (self._kept(rule) is None for rule in self._contract.constraints)
        losses = ((c.estimate.centre, c.bounds(_LIKELY_TAIL)[1]) for c in self._workloads.values())
        most = self._worthwhile
        return any(is_open) or any(
            mid > most or high > most + _WORKLOAD_SLACK for mid, high in losses
        )

    @property
    def is_likely_better(self) -> bool:
        """Whether the challenger is the better choice, if no more pairs can be run."""
        if not self.runs or self.broken or not self._keeps_constraints:
            return False
        gain = self.objective.merit(self._score.estimate.centre)
        is_ahead = (gain if self.pairs <= FEWEST_PAIRS else self._gain(_LIKELY_TAIL)[0]) > 0
        return is_ahead or self._standing(self.after) > self._standing(self._before)

    def is_hopeless(self, first_score: float) -> bool:
        """Say whether a worthwhile gain is so unlikely that the search should move on.

        It takes fewer pairs than a verdict, by using the noise that the campaign knows. One pair
        suffices only if the challenger's `first_score` agrees with it.
        """
        if not self.runs or self._may_mend_a_constraint:
            return False
        score, merit = self._score, self.objective.merit
        level = self._before[self.objective.metric]
        known = math.sqrt(2 / self.pairs) * self.deviation
        gain, error = merit(score.estimate.centre), max(known, score.estimate.error)
        if self.pairs == 1:
            is_scaled = score.is_ratio and first_score > 0
            lead = math.log(first_score / level) if is_scaled else first_score - level
            gain, error = max(gain, merit(lead)), known
        return gain + (_HOPE_IN_A_RATIO if score.is_ratio else _HOPE) * error < self._worthwhile

    def in_words(self) -> str:
        """Return the judgement and its evidence, as in "better: 7.1% lower (...) in 5 pairs"."""
        size = f": {ratio_in_words(self.ratio, self.ratio_interval)}" if self.ratio else ""
        return f"{self.judgement.replace('_', ' ')}{size} in {counted(self.pairs, 'pair')}"

    def cut_short(self) -> "Comparison":
        """Return this comparison as one that may take no more pairs."""
        return replace(self, risk=self.risk * _LAST_LOOK) if self.pairs <= _FEW_PAIRS else self

    def given_up(self) -> "Comparison":
        """Return this comparison as one that `is_hopeless` has ended."""
        return replace(self, is_given_up=True)

    @cached_property
    def broken(self) -> list[str]:
        """Each way in which the challenger is shown to break more than the incumbent does."""
        if not self.runs:
            return []
        reasons = [
            f"it breaks {rule.describe()}" + " by more than before" * (not rule.kept(self._before))
            for rule in self._contract.constraints
            if self._kept(rule) is False
            and (rule.kept(self._before) or self._is_further_from(rule))
        ]
        return [*reasons, *self._regressions()]

    def meets_target(self) -> bool | None:
        """Say whether a target that counts from the baseline is met. None if that is unclear."""
        if self.pairs < FEWEST_PAIRS:
            return None
        metric = self.objective.metric
        ends = {
            self._contract.met({**self.after, metric: end})
            for end in self._interval(metric, self._tail)
        }
        return ends.pop() if len(ends) == 1 else None

    @property
    def _tail(self) -> float:
        return self.risk * stats.tail_at(self.pairs)

    @property
    def _score(self) -> _Change:
        return self._changes[self.objective.metric]

    @property
    def _worthwhile(self) -> float:
        if self._score.is_ratio:
            return -math.log(1 - self.worthwhile_share)
        return WORTHWHILE_DEVIATIONS * self.deviation

    def _gain(self, tail: float) -> tuple[float, float]:
        low, high = sorted(map(self.objective.merit, self._score.bounds(tail)))
        return low, high

    @cached_property
    def _changes(self) -> dict[str, _Change]:
        """The change in each metric that every run reports."""
        every = [run.metrics for pair in self.runs for run in pair]
        names = [name for name in (every[0] if every else ()) if all(name in run for run in every)]
        values = {name: [run[name] for run in every] for name in names}
        # The sides of a suite are compared on the workloads that both have.
        for prefix in (WORKLOAD_SECONDS, WORKLOAD_MEMORY):
            if shared := [values[name] for name in names if name.startswith(prefix)]:
                values[prefix.split()[0]] = [*map(geometric_mean, zip(*shared, strict=True))]
        return {name: self._change(name, each[::2], each[1::2]) for name, each in values.items()}

    def _change(self, name: str, ours: list[float], theirs: list[float]) -> _Change:
        units = {rule.metric: rule.unit for rule in self.objective.constraints}
        units[self.objective.metric] = self.objective.unit
        is_measured = name.startswith((WORKLOAD_SECONDS, WORKLOAD_MEMORY))
        is_positive = min(*ours, *theirs, (self.level or {}).get(name, 1)) > 0
        is_ratio = is_positive and (is_measured or is_cost(name, units.get(name, "")))
        changes = [
            (math.log(new / old) if is_ratio else new - old) * stats.varies([new, old])
            for new, old in zip(ours, theirs, strict=True)
        ]
        estimate = Estimate.of(changes, trimmed=is_ratio)
        if name == self.objective.metric:
            estimate = replace(estimate, error=max(estimate.error, self._least_error(estimate)))
        return _Change(ours, theirs, is_ratio, estimate)

    def _least_error(self, estimate: Estimate) -> float:
        """Return the standard error below which the pairs have probably agreed by chance.

        Coarse scores can be equal, and a burst of load can favour one side three times in a row.
        Runs that share a core really are far closer than runs in turn.
        """
        usual, timing = self.deviation * math.sqrt(2 / self.pairs), self.runs[0][0].timing
        if not estimate.error:
            return usual
        is_exposed = self.objective.timed and not (timing and timing.shared_core)
        return usual / 2 if is_exposed and self.pairs < _FEW_PAIRS else 0.0

    @cached_property
    def _before(self) -> dict[str, float]:
        paired = {name: each.usual(each.theirs) for name, each in self._changes.items()}
        return (self.runs[-1][1].metrics if self.runs else {}) | paired | dict(self.level or {})

    @cached_property
    def _contract(self) -> Objective:
        return self.objective.on_other_data(self._before) if self.level is None else self.objective

    def _is_counted_from_incumbent(self, name: str) -> bool:
        """Say whether the challenger's value is the incumbent's and the change, or its own.

        A fixed bound, such as 50 ms, is about what was really measured.
        """
        change, rules = (
            self._changes[name],
            [r for r in self.objective.constraints if r.metric == name],
        )
        if not (stats.varies(change.ours) or stats.varies(change.theirs) or self.pairs == 1):
            return False
        return all(rule.relative_to is not None for rule in rules) if rules else change.is_ratio

    def _interval(self, name: str, tail: float) -> tuple[float, ...]:
        """Return the bounds on the challenger's value of a metric."""
        change = self._changes[name]
        if self._is_counted_from_incumbent(name):
            return tuple(change.applied(self._before[name], end) for end in change.bounds(tail))
        return Estimate.of(change.ours, trimmed=change.is_ratio).bounds(tail)

    def _described(self, name: str) -> MetricChange:
        change, before = self._changes[name], self._before[name]
        centre, ends = change.estimate.centre, change.bounds(self._tail)
        is_counted = self._is_counted_from_incumbent(name)
        after = change.applied(before, centre) if is_counted else change.usual(change.ours)
        if min(before, after) <= 0:
            return MetricChange(before=before, after=after)
        ratio, low, high = (change.applied(before, each) / before for each in (centre, *ends))
        interval = (low, high) if self.pairs >= FEWEST_PAIRS else None
        return MetricChange(before=before, after=after, ratio=ratio, ratio_interval=interval)

    def _kept(self, rule: Constraint) -> bool | None:
        """Say whether the challenger keeps a constraint. None if its interval spans the bound."""
        if rule.metric not in self._changes:
            return rule.kept(self.after)
        if self.pairs < FEWEST_PAIRS:
            return None
        name = rule.metric
        if all(rule.kept({name: end}) for end in self._interval(name, _KEPT_TAIL)):
            return True
        return (
            None
            if any(rule.kept({name: end}) for end in self._interval(name, self._tail))
            else False
        )

    def _is_further_from(self, rule: Constraint) -> bool:
        """Say whether it is further than the incumbent, beyond the noise, from a bound."""
        low, high = (
            self._changes[rule.metric].bounds(self._tail)
            if rule.metric in self._changes
            else (0, 0)
        )
        return high < 0 if ">" in rule.operator else low > 0

    def _standing(self, metrics: Metrics) -> tuple[float, ...]:
        return self._contract.rank(metrics)[:2]

    @property
    def _keeps_constraints(self) -> bool:
        """Whether the challenger seems to keep each constraint that the incumbent keeps."""
        rules = self._contract.constraints
        return all(rule.kept(self.after) for rule in rules if rule.kept(self._before))

    @property
    def _may_mend_a_constraint(self) -> bool:
        return bool(self.runs) and self._standing(self.after) > self._standing(self._before)

    @property
    def _mends_a_constraint(self) -> bool:
        """Whether it comes closer, beyond the noise, to a bound that the incumbent breaks."""
        missed = (rule.metric for rule in self._contract.constraints if not rule.kept(self._before))
        ends = (self._changes[name].bounds(self._tail) for name in missed if name in self._changes)
        return self._may_mend_a_constraint and any(low * high > 0 for low, high in ends)

    @cached_property
    def _workloads(self) -> dict[str, _Change]:
        """The changes of the workloads behind the score."""
        prefix = f"{self.objective.metric} of "
        changes = self._changes.items()
        return {name.removeprefix(prefix): c for name, c in changes if name.startswith(prefix)}

    def _regressions(self) -> Iterator[str]:
        """Yield a reason for each workload that is gone, or is worse by a worthwhile share."""
        prefix = f"{self.objective.metric} of "
        for name, each in self.metrics.items():
            if name.startswith(prefix) and each.after is None:
                yield f"it lacks the workload {name.removeprefix(prefix)}"
        for name, change in self._workloads.items():
            # Of many workloads, one would otherwise look worse by chance.
            low, _ = change.bounds(self._tail / len(self._workloads))
            loss = change.estimate.centre
            if self.pairs >= FEWEST_PAIRS and low > 0 and loss > self._worthwhile:
                yield f"the workload {name} is {percent(math.expm1(loss))} worse"
