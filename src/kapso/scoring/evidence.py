"""This module works out what the runs in the journal say about each experiment."""

import math
from itertools import dropwhile, pairwise
from statistics import fmean

from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Measurement, Purpose
from kapso.scoring.stats import MOST_FREEDOM, jitter_margin, margin, mean, t_quantile, varies

# A trial ran other code, and a holdout run another evaluator.
_COMPARABLE: tuple[Purpose, ...] = ("first", "duel", "confirm", "estimate")
_RECENT = 4
"""So many of an experiment's runs show where its score stands at one time."""
_RUNS_FOR_DEVIATION = 30
_CAUTION_TAIL = 0.2
"""A deviation from few runs is widened by as much as Student's t is at this tail."""
_INTERVAL_TAIL = 0.025
_RECENT = 4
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
        return [e.measurement for e in evaluations if e.purpose in (purposes or _COMPARABLE)]

    def scores(self, experiment: int, *purposes: Purpose) -> list[float]:
        """Return the scores of those `runs` that have one."""
        return [run.score for run in self.runs(experiment, *purposes) if run.score is not None]

    def metrics(self, experiment: int, *purposes: Purpose) -> dict[str, float]:
        """Return the mean of each metric that all scored runs report."""
        runs = [run.metrics for run in self.runs(experiment, *purposes) if run.score is not None]
        shared = [name for name in (runs[0] if runs else ()) if all(name in run for run in runs)]
        return {name: mean([run[name] for run in runs]) for name in shared}

    def repeated(self) -> list[int]:
        """Return the experiments that have been scored more than once."""
        return [e for e in self._history.repeats if len(self.scores(e)) > 1]

    def noisy(self) -> bool:
        """Tell whether any experiment's score has varied between runs."""
        return any(self.varies(experiment) for experiment in self._history.repeats)

    def varies(self, experiment: int) -> bool:
        """Tell whether this experiment's score has varied between runs."""
        return varies(self.scores(experiment))

    def sound(self, experiment: int) -> bool:
        """Tell whether no run failed, and no repeat broke a constraint that the first run kept."""
        standings = [self._objective.rank(run.metrics)[0] for run in self.runs(experiment)]
        return bool(standings) and min(standings) >= max(0, standings[0])

    def comparable(self, first: int, second: int) -> bool:
        """Tell whether both are scored and equally feasible, so that the score decides."""
        ranks = [self._objective.rank(self.metrics(e))[:2] for e in (first, second)]
        return ranks[0] == ranks[1]

    def outranks(self, challenger: int, incumbent: int) -> bool:
        """Tell whether the challenger's mean is better by more than floating-point jitter."""
        ours, theirs = (self._objective.rank(self.metrics(e)) for e in (challenger, incumbent))
        if ours[:2] != theirs[:2]:
            return ours > theirs
        jitter = jitter_margin(map(self.scores, self.repeated()))
        return ours[2] - theirs[2] > max(jitter, 1e-12 * abs(theirs[2]))

    def lead(self, challenger: int, incumbent: int) -> float:
        """Return how far the challenger's first run is ahead of the incumbent's latest ones."""
        recent = mean(self.scores(incumbent)[-_RECENT:])
        return self._objective.merit(self.scores(challenger)[0] - recent)

    def age(self, experiment: int) -> int:
        """Return how many runs have been made since this experiment's last."""
        latest_first = enumerate(reversed(self._history.evaluations))
        return next(age for age, evaluation in latest_first if evaluation.experiment == experiment)

    def deviation(self, *experiments: int) -> float:
        """Estimate the standard deviation of one run, on the high side while runs are few.

        It comes from the steps between successive runs, which slow drift hardly widens.
        """
        latest = (self.scores(e)[-_RUNS_FOR_DEVIATION:] for e in experiments)
        steps = [b - a for scores in latest for a, b in pairwise(scores)]
        if not steps:
            return 0.0
        caution = t_quantile(_CAUTION_TAIL, len(steps)) / t_quantile(_CAUTION_TAIL, MOST_FREEDOM)
        return caution * math.sqrt(fmean(step * step for step in steps) / 2)

    def gains(self, challenger: int, incumbent: int, purpose: Purpose) -> list[float]:
        """Return the challenger's advantage in each pair of neighbouring runs."""
        history = self._history
        since = history.evaluations[history.repeats.get(challenger, len(history.evaluations)) :]
        ours = dropwhile(
            lambda evaluation: evaluation.experiment != challenger,
            (e for e in since if e.purpose == purpose),
        )
        gains: list[float] = []
        pair: dict[int, float | None] = {}
        for evaluation in ours:
            if evaluation.experiment in (challenger, incumbent):
                pair[evaluation.experiment] = evaluation.measurement.score
            if len(pair) == 2:
                new, old = pair.pop(challenger), pair.pop(incumbent)
                if new is not None and old is not None:
                    gains.append(self._objective.merit(new - old))
        return gains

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

    def _drift(self, experiment: int, level: float) -> float:
        """Return the shift from the earliest runs to the latest, scaled to a score of `level`."""
        scores = self.scores(experiment)
        size = min(len(scores) // 2, _RECENT)
        if not size:
            return 0.0
        shift = abs(mean(scores[:size]) - mean(scores[-size:]))
        # A machine that slows down stretches every time by the same factor.
        return (
            shift * abs(level / mean(scores)) if self._objective.timed and mean(scores) else shift
        )
