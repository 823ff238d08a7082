"""The significance test decides which gains are real, and repeats runs only if there is noise.

During the search, `challenge` compares a new experiment with the best so far, in pairs of runs. At
the end, `confirm` compares the best with the baseline in fresh pairs, and estimates its score.
"""

import math
from typing import Protocol

from kapso.config import EvaluationSettings
from kapso.errors import OutOfBudget
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Measurement, Purpose, Verdict
from kapso.scoring import stats
from kapso.scoring.evidence import Evidence

_STEADY_RUNS = 3
"""Equal runs that show a score to be deterministic. Two coarse scores often agree by chance."""
_PROBE_RUNS = 4
_ESTIMATES = 8
_USUAL_PAIRS = 6
_TARGET_RUNS = 10
_RISKS = (0.025, 0.008, 0.004)
"""For the best experiment and each fallback: the chance of confirming a gain that is none."""


class Repeater(Protocol):
    """The part of `EvaluationService` that the test needs."""

    async def evaluate(self, experiment: int, purpose: Purpose) -> Measurement:
        """Run that experiment's commit afresh. The run is in the history before this returns."""

    def affordable(self) -> int:
        """Return how many more runs the budget allows now."""


class RepeatLimits:
    """How often experiments may be repeated, which depends on how slow their evaluation is."""

    def __init__(self, evidence: Evidence, settings: EvaluationSettings) -> None:
        self._evidence = evidence
        self._settings = settings

    def is_slow(self, *experiments: int) -> bool:
        """Say whether the first run of any of them took over `slow_seconds`."""
        firsts = (run for e in experiments for run in self._evidence.runs(e, "first"))
        limit = self._settings.slow_seconds
        return any(run.score is not None and run.seconds > limit for run in firsts)

    def pairs(self, *experiments: int) -> int:
        """Return the most repeats of each that one comparison may take."""
        settings = self._settings
        return settings.max_slow_repeats if self.is_slow(*experiments) else settings.max_repeats

    def estimates(self, experiment: int) -> int:
        """Return how many runs estimate a noisy winner's final score."""
        return min(2 if self.is_slow(experiment) else _ESTIMATES, self.pairs(experiment))

    def to_confirm(self, best: int) -> int:
        """Return how many runs to hold back for `SignificanceTest.confirm`."""
        if self.is_slow(best, BASELINE):
            return 2 * self.pairs(best, BASELINE) + self.estimates(best)
        if self._evidence.noisy():
            return 2 * min(_USUAL_PAIRS, self.pairs(best)) + self.estimates(best)
        return _STEADY_RUNS - 1


class SignificanceTest:
    """Tells gains from noise. All that it knows is in the history, so it survives a resume."""

    def __init__(
        self,
        objective: Objective,
        history: History,
        service: Repeater,
        settings: EvaluationSettings,
    ) -> None:
        self._objective = objective
        self._history = history
        self._service = service
        self._evidence = Evidence(objective, history)
        self._limits = RepeatLimits(self._evidence, settings)

    async def probe(self) -> None:
        """Repeat the baseline, to learn whether the evaluator is noisy."""
        await self._probe(BASELINE)

    async def challenge(self, experiment: int) -> bool:
        """Say whether this experiment, which is scored once, replaces the best.

        It may be repeated.
        """
        evidence, incumbent = self._evidence, next(iter(self._finalists()), BASELINE)
        if not evidence.sound(experiment):
            return False
        if not evidence.repeated():
            await self._probe(incumbent)  # The baseline had no score to repeat.
        close_call = evidence.noisy() and evidence.comparable(experiment, incumbent)
        if close_call and not self._limits.is_slow(experiment, incumbent):
            return await self._wins_in_pairs(experiment, incumbent)
        return evidence.outranks(experiment, incumbent)

    def why_not(self, experiment: int) -> str | None:
        """Return why an experiment that was run again has not won, which its score may not show."""
        evidence, best = self._evidence, self._history.best
        if experiment not in self._history.repeats:
            return None
        if not evidence.sound(experiment):
            return "it failed, or broke a constraint, when it was run again"
        ours = evidence.scores(experiment, "duel")
        theirs = evidence.scores(best)[-len(ours) :]
        return (
            f"no gain beyond the noise: {stats.mean(ours):.4g} against the best's "
            f"{stats.mean(theirs):.4g} in {len(ours)} repeats"
        )

    async def target_reached(self) -> bool:
        """Say whether the best experiment meets the target, and not just by a lucky run."""
        best = self._history.best
        if not self._seems_on_target(best):
            return False
        await self._check_steady(best, "duel")
        if not self._evidence.noisy():
            return self._seems_on_target(best)
        known = len(self._evidence.scores(best))
        for _ in range(min(_TARGET_RUNS, max(2, self._limits.pairs(best)))):
            if not (self._seems_on_target(best) and await self._run(best, "duel")):
                break
            fresh = self._evidence.scores(best)[known:]
            if len(fresh) >= max(2, min(3, self._limits.pairs(best))) and self._clears_target(
                best, fresh
            ):
                return self._evidence.sound(best)
        return False

    async def confirm(self) -> Verdict:
        """Choose what to deliver. Runs that an earlier call made are used, and not made again."""
        for place, finalist in enumerate(self._finalists()):
            improved = await self._beats_baseline(finalist, place)
            if improved is not False:
                await self._estimate(finalist)
                if self._evidence.sound(finalist):
                    return self._verdict(finalist, improved)
        await self._estimate(BASELINE)
        return self._verdict(BASELINE, False)

    async def _probe(self, experiment: int) -> None:
        evidence = self._evidence
        if self._limits.is_slow(experiment) or not evidence.scores(experiment):
            return
        for _ in range(self._share()):
            wanted = _PROBE_RUNS if evidence.varies(experiment) else _STEADY_RUNS
            if len(evidence.runs(experiment)) >= wanted or not await self._run(experiment, "duel"):
                return

    async def _check_steady(self, experiment: int, purpose: Purpose) -> None:
        """Repeat the experiment until it has shown noise or the lack of it."""
        evidence = self._evidence
        wanted = 2 if self._limits.is_slow(experiment) else _STEADY_RUNS
        for _ in range(wanted - len(evidence.runs(experiment))):
            if evidence.noisy() or not evidence.sound(experiment):
                return
            await self._run(experiment, purpose)

    async def _wins_in_pairs(self, challenger: int, incumbent: int) -> bool:
        """Run both in pairs until a sequential test decides, or the runs are spent."""
        evidence = self._evidence
        lead = evidence.lead(challenger, incumbent)
        # The longer ago the incumbent ran, the more its score may have drifted.
        allowance = min(3.0, 0.4 + 0.1 * evidence.age(incumbent))
        if lead < -allowance * evidence.deviation(incumbent):
            return False
        pairs = min(self._limits.pairs(challenger), self._share() // 2)
        for made in range(pairs + 1):
            gains = evidence.gains(challenger, incumbent, "duel")
            deviation = evidence.deviation(challenger, incumbent)
            if not evidence.sound(challenger):
                return False
            if (won := stats.sequential_test(gains, lead, deviation)) is not None:
                return won
            if made == pairs or not await self._run_pair(challenger, incumbent, "duel", len(gains)):
                break
        # Cut short, so the likelier one leads, and the closing runs have the last word.
        gains = [lead, *gains]
        return stats.mean(gains) > deviation / math.sqrt(len(gains))

    async def _beats_baseline(self, finalist: int, place: int) -> bool | None:
        """Say whether its gain is real; None if that is unknown. `place` is 0 for the best."""
        evidence = self._evidence
        for experiment in (finalist, BASELINE):
            if not evidence.noisy():
                await self._repeat_once(experiment)
        await self._check_steady(finalist, "estimate")
        if not evidence.sound(finalist):
            return False
        if evidence.noisy() and evidence.comparable(finalist, BASELINE):
            return await self._compare(finalist, place)
        await self._repeat_once(finalist)
        return self._always_outranks(finalist) if evidence.outranks(finalist, BASELINE) else False

    async def _repeat_once(self, experiment: int) -> None:
        if len(self._evidence.runs(experiment)) == 1 and self._evidence.scores(experiment):
            await self._run(experiment, "estimate")

    def _always_outranks(self, finalist: int) -> bool | None:
        """Return True if each of its runs beats each of the baseline's, and else None."""
        evidence = self._evidence
        ours, theirs = (
            [self._objective.rank(run.metrics) for run in evidence.runs(e)]
            for e in (finalist, BASELINE)
        )
        enough = len(ours) > 1 and (len(theirs) > 1 or not evidence.scores(BASELINE))
        return True if enough and (not theirs or min(ours) > max(theirs)) else None

    async def _compare(self, finalist: int, place: int) -> bool | None:
        """Run fresh pairs against the baseline, with a t test after each."""
        evidence, cap = self._evidence, self._limits.pairs(finalist, BASELINE)
        slow = self._limits.is_slow(finalist, BASELINE)
        if place >= (2 if slow else len(_RISKS)):
            return False
        while True:
            gains = evidence.gains(finalist, BASELINE, "confirm")
            if not evidence.sound(finalist):
                return False
            deviation = evidence.deviation(finalist, BASELINE)
            if (real := stats.confirmation(gains, deviation, _RISKS[place], cap)) is not None:
                return real
            made = len(evidence.runs(finalist, "confirm"))
            if made >= cap and not slow and len(gains) >= _USUAL_PAIRS:
                return False
            # After three pairs, the last two runs are better spent on the final score.
            spent = made >= cap or (made >= 3 and self._service.affordable() < 4)
            if spent or not await self._run_pair(finalist, BASELINE, "confirm", made):
                return stats.confirmation_so_far(gains, deviation, _RISKS[place])

    async def _estimate(self, experiment: int) -> None:
        evidence = self._evidence
        if not (evidence.noisy() and evidence.scores(experiment)):
            return
        for _ in range(
            self._limits.estimates(experiment) - len(evidence.runs(experiment, "estimate"))
        ):
            if experiment == BASELINE or evidence.sound(experiment):
                await self._run(experiment, "estimate")

    def _verdict(self, winner: int, improved: bool | None) -> Verdict:
        evidence, noisy = self._evidence, self._evidence.noisy()
        purposes = self._unbiased_purposes(winner) if noisy else ("first",)
        scores, metrics = evidence.scores(winner, *purposes), evidence.metrics(winner, *purposes)
        final = stats.mean(scores) if scores else None
        if noisy:
            interval = evidence.interval(winner, scores) if purposes or not winner else None
        else:
            interval = (final, final) if final is not None and evidence.scores(winner)[1:] else None
        alongside = evidence.scores(BASELINE, "confirm" if noisy else "first")
        baseline = alongside or evidence.scores(BASELINE)
        return Verdict(
            winner=winner,
            baseline_score=final if not winner else stats.mean(baseline) if baseline else None,
            final_score=final,
            score_interval=interval,
            metrics=metrics,
            improved=improved,
            note=self._note(winner, improved),
        )

    def _unbiased_purposes(self, winner: int) -> tuple[Purpose, ...]:
        """Return the kinds of run that had the least say in choosing the winner, if any."""
        if len(self._evidence.scores(winner, "estimate")) > 1:
            return ("estimate",)
        closing: tuple[Purpose, ...] = ("confirm", "estimate")
        return closing if winner and self._evidence.scores(winner, *closing) else ()

    def _note(self, winner: int, improved: bool | None) -> str:
        if winner == BASELINE:
            if len(self._history.leaders) > 1 or self._history.repeats.keys() - {BASELINE}:
                return "No experiment's gain held up when it was run again."
            return "No experiment beat the baseline."
        if improved is None:
            return "The gain is unconfirmed: there were too few repeats to rule out noise."
        if pairs := len(self._evidence.gains(winner, BASELINE, "confirm")):
            return f"The evaluator is noisy; the gain held in {pairs} fresh pairs of runs."
        return (
            f"The winner beat the baseline in each of its {len(self._evidence.runs(winner))} runs."
        )

    def _finalists(self) -> list[int]:
        """Return the experiments that have led and whose repeats held, the latest first."""
        leaders = dict.fromkeys(reversed(self._history.leaders))
        return [e for e in leaders if e != BASELINE and self._evidence.sound(e)]

    def _seems_on_target(self, experiment: int) -> bool:
        evidence = self._evidence
        return evidence.sound(experiment) and self._objective.met(evidence.metrics(experiment))

    def _clears_target(self, experiment: int, scores: list[float]) -> bool:
        cautious = stats.mean(scores) - self._objective.merit(stats.margin(scores, 0.01))
        metrics = self._evidence.metrics(experiment)
        return self._objective.met({**metrics, self._objective.metric: cautious})

    def _share(self) -> int:
        """Return the runs that one comparison may take, so that most go to experiments."""
        return self._service.affordable() // 3

    async def _run_pair(self, first: int, second: int, purpose: Purpose, made: int) -> bool:
        """Run each once. The order alternates, so that steady drift favours neither."""
        if made % 2:
            first, second = second, first
        if self._service.affordable() < 2:
            return False
        return await self._run(first, purpose) and await self._run(second, purpose)

    async def _run(self, experiment: int, purpose: Purpose) -> bool:
        """Run it once more, or return False if the budget is spent."""
        if self._service.affordable() < 1:
            return False
        try:
            await self._service.evaluate(experiment, purpose)
        except OutOfBudget:
            return False
        return True
