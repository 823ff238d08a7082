"""What each change did to the score, and whether that is more than noise and luck."""

import math
from dataclasses import dataclass
from typing import Literal

from kapso.lessons.trajectory import Runs, Step, Trajectory
from kapso.scoring.stats import mean, t_quantile

Outcome = Literal["gain", "loss", "flat", "no gain", "unclear"]
"""flat: the very same score. no gain: a gain is ruled out or unlikely, but no loss is shown."""

_RISK = 0.005
"""That noise makes any one of a campaign's changes look like a gain."""
_JITTER = 1e-6
_OWN_FREEDOM = 6
_MOST_FREEDOM = 200


@dataclass(frozen=True)
class Effect:
    before: float | None
    after: float | None
    margin: float | None
    outcome: Outcome


def level(runs: Runs) -> float | None:
    """The first run is what got an experiment repeated, so luck is in it. Repeats replace it."""
    return float(f"{mean(_unbiased(runs)):.12g}") if runs.scores else None


def _unbiased(runs: Runs) -> tuple[float, ...]:
    return runs.scores[1:] if len(runs.scores) > 2 else runs.scores


class Effects:
    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        every = [step.runs for step in trajectory.steps.values()]
        self._repeated = [runs.scores for runs in every if len(runs.scores) > 1]
        self._noisy = any(not math.isclose(min(s), max(s), rel_tol=_JITTER) for s in self._repeated)
        self._jitter = (
            0 if self._noisy else max((max(s) - min(s) for s in self._repeated), default=0)
        )
        self._relative = trajectory.objective.timed and all(min(s) > 0 for s in self._repeated)
        self._pooled = self._spread(self._repeated)
        self.flaky = any(runs.scores and runs.failures for runs in every)
        """The same code has both failed and scored."""

    def of(self, step: Step, base: Step, runs: Runs | None = None) -> Effect:
        """Of the step's code against `base`'s, or of a trial's `runs` within the step."""
        ours, theirs = runs or step.runs, base.runs
        before, after = level(theirs), level(ours)
        if before is None or after is None:
            return Effect(before, after, None, "unclear" if before is None else "loss")
        margin = self._margin(ours, theirs)
        outcome = self._outcome(
            ours, theirs, self._trajectory.objective.merit(after - before), margin
        )
        if outcome == "gain":
            outcome = self._vetted(step, lone=runs is None and len(ours.scores) < 2)
        if outcome == "unclear" and self._trajectory.confirmed is False and margin is not None:
            outcome = "no gain"
        return Effect(before, after, margin, outcome)

    def _outcome(self, ours: Runs, theirs: Runs, gain: float, margin: float | None) -> Outcome:
        if ours.failures:
            return "no gain"
        if ours.shortfall != theirs.shortfall:
            if self._noisy and ours.shortfall and theirs.shortfall:
                return "unclear"
            return "gain" if ours.shortfall < theirs.shortfall else "loss"
        if margin is None:
            return "unclear"
        if abs(gain) > max(margin, 10 * self._jitter):
            return "gain" if gain > 0 else "loss"
        return "flat" if not self._noisy else "unclear" if gain > 0 else "no gain"

    def _vetted(self, step: Step, *, lone: bool) -> Outcome:
        """A gain counts only in a campaign whose own gain was confirmed."""
        trajectory = self._trajectory
        unseen = trajectory.has_holdout and step.id not in trajectory.lineage
        return (
            "gain" if trajectory.confirmed and not (unseen or (lone and self._noisy)) else "unclear"
        )

    def _margin(self, ours: Runs, theirs: Runs) -> float | None:
        """Student's, widened for the number of changes that had their chance to be lucky."""
        if not self._noisy:
            return 0.0 if self._repeated else None
        own = self._spread([runs.scores for runs in (ours, theirs)])
        deviation, freedom = own if own[0] and own[1] >= _OWN_FREEDOM else self._pooled
        sides = [_unbiased(ours), _unbiased(theirs)]
        error = deviation * math.sqrt(sum(self._unit(s) ** 2 / len(s) for s in sides))
        risk = _RISK / len(self._trajectory.steps)
        return float(f"{t_quantile(risk, min(freedom, _MOST_FREEDOM)) * error:.3g}")

    def _spread(self, groups: list[tuple[float, ...]]) -> tuple[float, int]:
        """The deviation of one run within the groups, and its degrees of freedom."""
        centres = [(mean(scores), self._unit(scores) or 1.0, scores) for scores in groups]
        squares = sum(
            ((x - centre) / unit) ** 2 for centre, unit, scores in centres for x in scores
        )
        freedom = sum(len(scores) - 1 for scores in groups)
        return math.sqrt(squares / max(1, freedom)), freedom

    def _unit(self, scores: tuple[float, ...]) -> float:
        """The noise in a time grows with the time."""
        return abs(mean(scores)) if self._relative else 1.0
