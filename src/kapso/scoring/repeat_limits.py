"""The limits on repeats say how many runs a comparison may take, and what those can show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from kapso.budget import UNLIMITED
from kapso.config import EvaluationSettings
from kapso.formatting import counted, duration, number, percent
from kapso.journal.history import Pair
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE
from kapso.scoring import stats
from kapso.scoring.comparison import BIAS, FEWEST_PAIRS, WORTHWHILE_DEVIATIONS
from kapso.scoring.evidence import Evidence
from kapso.scoring.instruments import describe
from kapso.scoring.metric_names import is_cost

STEADY_RUNS = 3
"""Equal runs that show a score to be deterministic. Two coarse scores often agree by chance."""
_ESTIMATES = 8
_USUAL_PAIRS = 6
_FINAL_FACTOR = 4
"""The comparison that decides what is delivered may take so many times what others may."""
_MISSED = 0.1
"""The chance of missing a gain of the size that the forecast names."""


@dataclass(frozen=True)
class Allowance:
    """How many pairs a comparison may take, and for how long once it has had `sure` pairs."""

    pairs: int
    seconds: float
    sure: int = FEWEST_PAIRS

    def after(self, made: Sequence[Pair]) -> "Allowance":
        """Return the same allowance on top of the pairs that have been `made`."""
        count = len(made)
        return Allowance(self.pairs + count, self.seconds + _seconds(made), self.sure + count)

    def is_spent(self, made: Sequence[Pair]) -> bool:
        """Say whether no pair may follow those that have been `made`."""
        return len(made) >= self.pairs or (len(made) >= self.sure and _seconds(made) > self.seconds)


class RepeatLimits:
    """How often experiments may be repeated, which depends on how slow their evaluation is."""

    def __init__(
        self, objective: Objective, evidence: Evidence, settings: EvaluationSettings
    ) -> None:
        self._objective = objective
        self._evidence = evidence
        self._settings = settings

    def is_slow(self, *experiments: int) -> bool:
        """Say whether any of them took over `slow_seconds` in even its quickest run."""
        runs = (
            [r.seconds for r in self._evidence.runs(e) if r.score is not None] for e in experiments
        )
        return any(min(each, default=0) > self._settings.slow_seconds for each in runs)

    def pairs(self, *experiments: int) -> int:
        """Return the most repeats of each that one comparison of the search may take."""
        settings = self._settings
        return settings.max_slow_repeats if self.is_slow(*experiments) else settings.max_repeats

    def search(self, *experiments: int, most: int = UNLIMITED) -> Allowance:
        """Return what a comparison during the search may take. `most` is the budget's share."""
        return Allowance(min(most, self.pairs(*experiments)), self._settings.comparison_seconds)

    def final(self, finalist: int, affordable: int = UNLIMITED) -> Allowance:
        """Return what a comparison with the baseline may take, if so many runs are `affordable`.

        A slow evaluator goes past its usual limit only on what is left of a budget that was set.
        """
        pairs = self.pairs(finalist, BASELINE)
        if self.is_slow(finalist, BASELINE):
            return Allowance(pairs * (_FINAL_FACTOR if affordable < UNLIMITED / 2 else 1), math.inf)
        seconds = _FINAL_FACTOR * self._settings.comparison_seconds
        return Allowance(_FINAL_FACTOR * pairs, seconds, sure=2 * _USUAL_PAIRS)

    def estimates(self, experiment: int) -> int:
        """Return how many runs estimate a noisy winner's final score."""
        return min(2 if self.is_slow(experiment) else _ESTIMATES, self.pairs(experiment))

    def to_confirm(self, best: int) -> int:
        """Return how many runs to hold back for `SignificanceTest.confirm`."""
        evidence = self._evidence
        estimates = 0 if self._is_cost else self.estimates(best)
        if self.is_slow(best, BASELINE):
            return 2 * self.pairs(best, BASELINE) + estimates
        if evidence.noisy() or any(map(evidence.is_noisy, self._objective.constraints)):
            return 2 * min(_USUAL_PAIRS, self.pairs(best)) + estimates
        return STEADY_RUNS - 1

    def forecast(self) -> str:
        """Say what gain a final comparison can show, going by the baseline's repeats.

        It is empty if they show no noise.
        """
        evidence, runs = self._evidence, self._evidence.runs(BASELINE)
        scores = evidence.scores(BASELINE)
        if scores and self.is_slow(BASELINE) and len(scores) == 1:
            pairs = self.final(BASELINE).pairs
            cost = f"{counted(pairs, 'pair')} of runs, {duration(2 * pairs * runs[0].seconds)}"
            return f"not measured, since a run is slow. Confirming a gain takes {cost}"
        if not evidence.varies(BASELINE):
            return ""
        is_ratio = self._is_cost and min(scores) > 0
        own = evidence.pairs(BASELINE, BASELINE, "duel")
        if own and is_ratio:
            changes = (math.log((one.score or 1) / (two.score or 1)) for one, two in own)
            spread, each = math.sqrt(fmean(c * c for c in changes)), _seconds(own) / len(own)
        else:
            spread = math.sqrt(2) * evidence.deviation(BASELINE, relative=is_ratio)
            each = 2 * median(run.seconds for run in runs)
        how = (
            f", by {describe(runs[-1].timing)}"
            if runs[-1].timing and self._objective.metric == "seconds"
            else ""
        )
        size = percent if is_ratio else number
        gain, pairs = self._detectable(spread, each, is_ratio=is_ratio)
        return (
            f"two runs differ by about {size(spread)}{how}. Showing a gain of {size(gain)} takes "
            f"about {counted(pairs, 'pair')}, {duration(max(1, pairs * each))}"
            + (". A smaller one may be inconclusive" if pairs >= self._most_pairs(each) else "")
        )

    @property
    def _is_cost(self) -> bool:
        return is_cost(self._objective.metric, self._objective.unit)

    def _most_pairs(self, seconds_each: float) -> int:
        allowance = self.final(BASELINE)
        in_time = allowance.seconds / max(seconds_each, 1e-3)
        return int(min(allowance.pairs, max(allowance.sure, in_time)))

    def _detectable(self, spread: float, each: float, *, is_ratio: bool) -> tuple[float, int]:
        """Return a worthwhile gain and the pairs that show it, or else the least that all can."""
        wanted = (
            self._settings.worthwhile_gain if is_ratio else WORTHWHILE_DEVIATIONS * spread / 2**0.5
        )
        most = self._most_pairs(each)
        for pairs in range(min(FEWEST_PAIRS, most), most + 1):
            freedom = max(1, min(pairs - 1, stats.MOST_FREEDOM))
            errors = sum(
                stats.t_quantile(tail, freedom) for tail in (stats.tail_at(pairs), _MISSED)
            )
            if (gain := errors * spread / math.sqrt(pairs) + BIAS * is_ratio) <= wanted:
                return wanted, pairs
        return -math.expm1(-gain) if is_ratio else gain, most


def _seconds(pairs: Sequence[Pair]) -> float:
    """Return how long the pairs took. Two runs that share a core take as long as the longer."""
    return sum(
        (max if one.timing and one.timing.shared_core else sum)([one.seconds, two.seconds])
        for one, two in pairs
    )
