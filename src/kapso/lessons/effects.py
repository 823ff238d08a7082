"""This module judges what each change did to the score, and whether that is more than luck."""

from dataclasses import dataclass
from typing import Literal

from kapso.lessons.trajectory import Runs, Step, Trajectory
from kapso.scoring import stats

EffectKind = Literal["gain", "loss", "flat", "no gain", "unclear"]
"""flat: the very same score. no gain: a gain is ruled out or unlikely, but no loss is shown."""

_RISK = 0.005
"""The accepted chance that noise makes any one of a campaign's changes look like a gain."""
_OWN_FREEDOM = 6
"""From this many degrees of freedom, two steps' own runs give their noise, not all runs."""


@dataclass(frozen=True)
class Effect:
    """The scores before and after a change. None stands for code that failed."""

    before: float | None
    after: float | None
    margin: float | None
    """A difference within it could be noise. None if the noise is unknown."""
    outcome: EffectKind


def level(runs: Runs) -> float | None:
    """Return the mean score, or None if there is none.

    The first run is what got an experiment repeated, so luck is in it. Two or more repeats replace
    it.
    """
    return float(f"{stats.mean(_unbiased(runs)):.12g}") if runs.scores else None


def _unbiased(runs: Runs) -> tuple[float, ...]:
    return runs.scores[1:] if len(runs.scores) > 2 else runs.scores


class Effects:
    """Judges the changes in one trajectory against the noise of all its runs."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        every = [step.runs for step in trajectory.steps.values()]
        self._repeated = [runs.scores for runs in every if len(runs.scores) > 1]
        self._noisy = any(map(stats.varies, self._repeated))
        self._jitter = 0.0 if self._noisy else stats.jitter_margin(self._repeated)
        self._relative = trajectory.objective.timed and all(min(s) > 0 for s in self._repeated)
        self._pooled = stats.pooled_deviation(self._repeated, relative=self._relative)
        self.flaky = any(runs.scores and runs.failures for runs in every)
        """Whether the same code has both failed and scored."""

    def of(self, step: Step, base: Step, runs: Runs | None = None) -> Effect:
        """Return the effect of the step's code against `base`'s, or that of a trial's `runs`."""
        ours, theirs = runs or step.runs, base.runs
        before, after = level(theirs), level(ours)
        if before is None or after is None:
            return Effect(before, after, None, "unclear" if before is None else "loss")
        margin = self._margin(ours, theirs)
        gain = self._trajectory.objective.merit(after - before)
        outcome = self._outcome(ours, theirs, gain, margin)
        if outcome == "gain":
            outcome = self._if_confirmed(step, lone=runs is None and len(ours.scores) < 2)
        if outcome == "unclear" and self._trajectory.confirmed is False and margin is not None:
            outcome = "no gain"
        return Effect(before, after, margin, outcome)

    def _outcome(self, ours: Runs, theirs: Runs, gain: float, margin: float | None) -> EffectKind:
        if ours.failures:
            return "no gain"
        if ours.shortfall != theirs.shortfall:
            if self._noisy and ours.shortfall and theirs.shortfall:
                return "unclear"
            return "gain" if ours.shortfall < theirs.shortfall else "loss"
        if margin is None:
            return "unclear"
        if abs(gain) > max(margin, self._jitter):
            return "gain" if gain > 0 else "loss"
        if not self._noisy:
            return "flat"
        return "unclear" if gain > 0 else "no gain"

    def _if_confirmed(self, step: Step, *, lone: bool) -> EffectKind:
        """Count a gain only in a campaign whose own gain was confirmed.

        It stays unclear if the holdout never saw it, or if it rests on a `lone` noisy run.
        """
        trajectory = self._trajectory
        unseen = trajectory.has_holdout and step.id not in trajectory.lineage
        doubtful = unseen or (lone and self._noisy)
        return "gain" if trajectory.confirmed and not doubtful else "unclear"

    def _margin(self, ours: Runs, theirs: Runs) -> float | None:
        """Return Student's margin, widened for the number of changes that could have been lucky."""
        if not self._noisy:
            return 0.0 if self._repeated else None
        own = stats.pooled_deviation([ours.scores, theirs.scores], relative=self._relative)
        deviation, freedom = own if own[0] and own[1] >= _OWN_FREEDOM else self._pooled
        error = stats.difference_error(
            deviation, _unbiased(ours), _unbiased(theirs), relative=self._relative
        )
        risk = _RISK / len(self._trajectory.steps)
        return float(f"{stats.t_quantile(risk, min(freedom, stats.MOST_FREEDOM)) * error:.3g}")
