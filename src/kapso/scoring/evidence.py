"""This module works out what the runs in the journal say about each experiment."""

import math
from itertools import pairwise
from statistics import fmean, median

from kapso.journal.history import History, Pair
from kapso.journal.objective import Constraint, Objective
from kapso.journal.records import BASELINE, Measurement, Purpose
from kapso.journal.units import is_timing
from kapso.scoring.metric_names import is_cost
from kapso.scoring.stats import MOST_FREEDOM, jitter_margin, margin, mean, t_quantile, varies

# A trial ran other code, and a holdout run another evaluator.
_COMPARABLE: tuple[Purpose, ...] = ("first", "duel", "confirm", "estimate")
_RECENT = 4
"""So many of an experiment's runs show where its score stands at one time."""
_RUNS_FOR_DEVIATION = 30
_CAUTION_TAIL = 0.2
"""A deviation from few runs is widened by as much as Student's t is at this tail."""
_INTERVAL_TAIL = 0.025
_DRIFT_ALLOWANCE = 1.4
"""This is over 1, since drift is itself measured with noise, and not from end to end."""


class Evidence:
    """A view of the history that gives each experiment's scores, and their noise."""

    def __init__(self, objective: Objective, history: History) -> None:
        self._objective = objective
        self._history = history

    def runs(self, experiment: int, *purposes: Purpose) -> list[Measurement]:
        """Return the experiment's runs for `purposes`; by default, all that can be compared."""
        evaluations = self._history.evaluations_of.get(experiment, [])
        runs = (e.measurement for e in evaluations if e.purpose in (purposes or _COMPARABLE))
        return [run for run in runs if not (run.timing and run.timing.is_stalled)]

    def scores(self, experiment: int, *purposes: Purpose) -> list[float]:
        """Return the scores of those `runs` that have one."""
        return [run.score for run in self.runs(experiment, *purposes) if run.score is not None]

    def metrics(self, experiment: int, *purposes: Purpose) -> dict[str, float]:
        """Return the usual value of each metric that all scored runs report.

        That is the mean or, for a cost, the median, since one stalled run can be of any length.
        """
        runs = [run.metrics for run in self.runs(experiment, *purposes) if run.score is not None]
        shared = [name for name in (runs[0] if runs else ()) if all(name in run for run in runs)]
        return {
            name: (median if is_cost(name) else mean)([run[name] for run in runs])
            for name in shared
        }

    def level(self, experiment: int) -> dict[str, float]:
        """Return the metrics by which the experiment is ranked, and which others count from."""
        result = self._history.results.get(experiment)
        return result.metrics if result else self.metrics(experiment)

    def pairs(self, challenger: int, incumbent: int, purpose: Purpose) -> list[Pair]:
        """Return the pairs in which both were scored, and that were timed as the latest was."""
        every = self._history.pairs.get((challenger, incumbent, purpose), [])
        scored = [pair for pair in every if None not in (pair[0].score, pair[1].score)]
        return [pair for pair in scored if _clock(pair[0]) == _clock(scored[-1][0])]

    def repeated(self) -> list[int]:
        """Return the experiments that have been scored more than once."""
        return [e for e in self._history.repeats if len(self.scores(e)) > 1]

    def noisy(self) -> bool:
        """Tell whether any experiment's score has varied between runs, or is sure to."""
        first = self._history.evaluations[:1]
        return any(each.measurement.timing for each in first) or any(
            self.varies(experiment) for experiment in self._history.repeats
        )

    def varies(self, experiment: int) -> bool:
        """Tell whether this experiment's score has varied between runs."""
        return varies(self.scores(experiment))

    def is_noisy(self, rule: Constraint) -> bool:
        """Tell whether a constraint is judged on an estimate, and not on each single run.

        That is so for a cost, and for a bound that counts from the baseline, if the metric varies.
        A time is taken to vary until repeats show otherwise.
        """
        if rule.relative_to is None and not is_cost(rule.metric, rule.unit):
            return False
        repeated = self.repeated()
        judges = repeated if is_cost(rule.metric, rule.unit) else [BASELINE]
        if not repeated:
            return is_timing(rule.metric, rule.unit)
        return any(
            varies([run.metrics[rule.metric] for run in self.runs(e) if rule.metric in run.metrics])
            for e in judges
        )

    def sound(self, experiment: int) -> bool:
        """Tell whether no run failed, and no repeat broke a steady constraint."""
        rank = self._without_noisy_rules().rank
        standings = [rank(run.metrics)[0] for run in self.runs(experiment)]
        return bool(standings) and min(standings) >= max(0, standings[0])

    def comparable(self, first: int, second: int) -> bool:
        """Tell whether both are scored, and alike in keeping the constraints that do not vary."""
        ranks = [self._without_noisy_rules().rank(self.metrics(e))[:2] for e in (first, second)]
        return ranks[0] == ranks[1]

    def outranks(self, challenger: int, incumbent: int) -> bool:
        """Tell whether the challenger's mean is better by more than floating-point jitter."""
        ours, theirs = (self._objective.rank(self.metrics(e)) for e in (challenger, incumbent))
        if ours[:2] != theirs[:2]:
            return ours > theirs
        jitter = jitter_margin(map(self.scores, self.repeated()))
        return ours[2] - theirs[2] > max(jitter, 1e-12 * abs(theirs[2]))

    def deviation(self, *experiments: int, relative: bool = False) -> float:
        """Estimate the standard deviation of one run, on the high side while runs are few.

        It comes from the steps between successive runs, which slow drift hardly widens. If
        `relative`, it is a share of the score, unless a score is not positive.
        """
        latest = [self._warm_scores(e)[-_RUNS_FOR_DEVIATION:] for e in experiments]
        if relative and all(score > 0 for scores in latest for score in scores):
            latest = [[*map(math.log, scores)] for scores in latest]
        steps = [b - a for scores in latest for a, b in pairwise(scores)]
        if not steps:
            return 0.0
        caution = t_quantile(_CAUTION_TAIL, len(steps)) / t_quantile(_CAUTION_TAIL, MOST_FREEDOM)
        return caution * math.sqrt(fmean(step * step for step in steps) / 2)

    def interval(self, experiment: int, scores: list[float]) -> tuple[float, float] | None:
        """Return the 95% interval for the mean of `scores`, widened by the campaign's drift.

        None means that there are too few scores.
        """
        if len(scores) < 2:
            return None
        centre = mean(scores)
        width = margin(scores, _INTERVAL_TAIL)
        if self.varies(experiment):
            width += _DRIFT_ALLOWANCE * max(self._drift(e, centre) for e in (experiment, BASELINE))
        floor = 0.0 if self._objective.timed and min(scores) >= 0 else -math.inf
        return max(floor, centre - width), centre + width

    def _warm_scores(self, experiment: int) -> list[float]:
        """Return its scores, less a first time, which may include a download or a cold disk."""
        scores = self.scores(experiment)
        return scores[1:] if self._objective.timed and len(scores) > 2 else scores

    def _without_noisy_rules(self) -> Objective:
        steady = tuple(rule for rule in self._objective.constraints if not self.is_noisy(rule))
        return self._objective.model_copy(update={"constraints": steady})

    def _drift(self, experiment: int, level: float) -> float:
        """Return the shift from the earliest runs to the latest, scaled to a score of `level`."""
        scores = self._warm_scores(experiment)
        size = min(len(scores) // 2, _RECENT)
        if not size:
            return 0.0
        # A level that wanders may be back at the end, so the halves are compared too.
        shift = max(abs(mean(scores[:n]) - mean(scores[-n:])) for n in (size, len(scores) // 2))
        # A machine that slows down stretches every time by the same factor.
        return (
            shift * abs(level / mean(scores)) if self._objective.timed and mean(scores) else shift
        )


def _clock(run: Measurement) -> tuple[str, bool] | None:
    return (run.timing.clock, run.timing.shared_core) if run.timing else None
