"""What the runs in the journal say about each experiment."""

import math
from itertools import dropwhile, pairwise
from statistics import fmean

from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Measurement, Purpose
from kapso.scoring.stats import margin, mean, t_quantile

# A trial ran other code, and a holdout run another evaluator.
_COMPARABLE: tuple[Purpose, ...] = ("first", "duel", "confirm", "estimate")
_JITTER = 1e-6
"""A relative difference this small comes from the order of floating-point sums."""
_RECENT = 4
_DRIFT_ALLOWANCE = 1.4
"""Over 1, since the shift is itself measured with noise, and not from end to end."""


class Evidence:
    def __init__(self, objective: Objective, history: History) -> None:
        self._objective = objective
        self._history = history

    def runs(self, experiment: int, *purposes: Purpose) -> list[Measurement]:
        evaluations = self._history.evaluations_of.get(experiment, [])
        return [e.measurement for e in evaluations if e.purpose in (purposes or _COMPARABLE)]

    def scores(self, experiment: int, *purposes: Purpose) -> list[float]:
        return [run.score for run in self.runs(experiment, *purposes) if run.score is not None]

    def metrics(self, experiment: int, *purposes: Purpose) -> dict[str, float]:
        """The mean of each metric that all scored runs report."""
        runs = [run.metrics for run in self.runs(experiment, *purposes) if run.score is not None]
        shared = [name for name in (runs[0] if runs else ()) if all(name in run for run in runs)]
        return {name: mean([run[name] for run in runs]) for name in shared}

    def repeated(self) -> list[int]:
        """The experiments that have been scored more than once."""
        return [e for e in self._history.repeats if len(self.scores(e)) > 1]

    def noisy(self) -> bool:
        return any(self.varies(experiment) for experiment in self._history.repeats)

    def varies(self, experiment: int) -> bool:
        scores = self.scores(experiment)
        return bool(scores) and not math.isclose(min(scores), max(scores), rel_tol=_JITTER)

    def sound(self, experiment: int) -> bool:
        """No repeat failed, or broke a constraint that the first run kept."""
        standings = [self._objective.rank(run.metrics)[0] for run in self.runs(experiment)]
        return bool(standings) and min(standings) >= max(0, standings[0])

    def comparable(self, first: int, second: int) -> bool:
        """Both are scored and equally feasible, so that the score decides between them."""
        ranks = [self._objective.rank(self.metrics(e))[:2] for e in (first, second)]
        return ranks[0] == ranks[1]

    def outranks(self, challenger: int, incumbent: int) -> bool:
        """By the means of all runs, and by more than floating-point jitter."""
        ours, theirs = (self._objective.rank(self.metrics(e)) for e in (challenger, incumbent))
        if ours[:2] != theirs[:2]:
            return ours > theirs
        steady = (self.scores(e) for e in self.repeated() if not self.varies(e))
        jitter = max((max(scores) - min(scores) for scores in steady), default=0.0)
        return ours[2] - theirs[2] > max(10 * jitter, 1e-12 * abs(theirs[2]))

    def lead(self, challenger: int, incumbent: int) -> float:
        """How far the challenger's first run is ahead of the incumbent's latest ones."""
        recent = mean(self.scores(incumbent)[-_RECENT:])
        return self._objective.merit(self.scores(challenger)[0] - recent)

    def age(self, experiment: int) -> int:
        """How many runs have been made since this experiment's last."""
        latest_first = enumerate(reversed(self._history.evaluations))
        return next(age for age, evaluation in latest_first if evaluation.experiment == experiment)

    def deviation(self, *experiments: int) -> float:
        """The standard deviation of one run, on the high side while there are few to go by.

        It comes from the steps between successive runs, which slow drift hardly widens.
        """
        steps = [b - a for e in experiments for a, b in pairwise(self.scores(e)[-30:])]
        if not steps:
            return 0.0
        caution = t_quantile(0.2, len(steps)) / t_quantile(0.2, 200)
        return caution * math.sqrt(fmean(step * step for step in steps) / 2)

    def gains(self, challenger: int, incumbent: int, purpose: Purpose) -> list[float]:
        """The challenger's advantage in each pair of neighbouring runs."""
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
        """95% for the mean of those scores, widened by how far the campaign's scores drifted."""
        if len(scores) < 2:
            return None
        centre = mean(scores)
        drift = max(self._drift(e, centre) for e in (experiment, BASELINE))
        width = margin(scores, 0.025) + (
            _DRIFT_ALLOWANCE * drift if self.varies(experiment) else 0.0
        )
        floor = 0.0 if self._objective.timed and min(scores) >= 0 else -math.inf
        return max(floor, centre - width), centre + width

    def _drift(self, experiment: int, level: float) -> float:
        """The shift between its earliest and latest runs, as it would be at that level of score."""
        scores = self.scores(experiment)
        size = min(len(scores) // 2, _RECENT)
        if not size:
            return 0.0
        shift = abs(mean(scores[:size]) - mean(scores[-size:]))
        # A machine that slows down stretches every time by the same factor.
        return (
            shift * abs(level / mean(scores)) if self._objective.timed and mean(scores) else shift
        )
