"""This module works out which changes on the way to the best experiment carried its gain."""

import math
from typing import Any

from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE
from kapso.scoring.evidence import Evidence
from kapso.scoring.stats import difference_error, mean
from kapso.status.outline import ancestry

_STANDARD_ERRORS = 2
"""A step is marked as within the noise up to this many standard errors.

That is laxer than the search's tests and the bank's, since the mark decides nothing.
"""


class Gains:
    """The mean score of each experiment, and the gain of each step towards the best."""

    def __init__(self, objective: Objective, history: History) -> None:
        self._objective, self._history = objective, history
        self._evidence = Evidence(objective, history)
        self._repeated = self._evidence.repeated()
        self._noisy = self._evidence.noisy()
        self._usual_deviation = self._evidence.deviation(*self._repeated)

    @property
    def noise(self) -> str:
        """What repeats have shown of the evaluator. It is "unknown" if there were none."""
        return "noisy" if self._noisy else "steady" if self._repeated else "unknown"

    def runs(self, experiment: int) -> list[float]:
        """Return an experiment's scores. It has none if it failed, or was found invalid later."""
        result = self._history.results.get(experiment)
        if result is None or result.score is None:
            return []
        return self._evidence.scores(experiment) or [result.score]

    def level(self, experiment: int) -> float | None:
        """Return the mean of its runs, since a first run that won was probably a lucky one.

        Times drift, so for those it is the score that was worked out from pairs.
        """
        if not (runs := self.runs(experiment)):
            return None
        is_paired = self._objective.timed and self._history.pairs
        return self._history.results[experiment].score if is_paired else mean(runs)

    def steps(self, best: int) -> list[dict[str, Any]]:
        """Return each step from the baseline to `best`, with its gain and its share of the whole.

        An ancestor without a score is one step together with the repairs that followed it.
        """
        steps: list[dict[str, Any]] = []
        start, together = BASELINE, []
        for id_ in ancestry(self._history, best)[1:]:
            together.append(id_)
            if self.runs(id_):
                steps.append({"experiments": together} | self._step(start, id_))
                start, together = id_, []
        total = math.fsum(step["gain"] or 0 for step in steps)
        for step in steps:
            step["share"] = step["gain"] / total if total > 0 and step["gain"] is not None else None
        return steps

    def _step(self, start: int, end: int) -> dict[str, Any]:
        before, after = self.level(start), self.level(end)
        if before is None or after is None:
            return {"before": before, "after": after, "gain": None, "within_noise": False}
        gain = self._objective.merit(after - before)
        deviation = self._evidence.deviation(start, end) or self._usual_deviation
        error = difference_error(deviation, self.runs(start), self.runs(end))
        has_won = self._history.results[end].verdict == "better"
        unclear = self._noisy and not has_won and abs(gain) <= _STANDARD_ERRORS * error
        return {"before": before, "after": after, "gain": gain, "within_noise": unclear}
