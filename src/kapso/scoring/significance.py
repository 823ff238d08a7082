"""The significance test decides which gains are real, and repeats runs only if there is noise.

During the search, `challenge` compares a new experiment with the best so far, in pairs of runs. At
the end, `confirm` compares the best with the baseline in fresh pairs. `comparison.py` reads the
pairs, and `repeat_limits.py` says how many there may be.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kapso.config import EvaluationSettings
from kapso.errors import OutOfBudget
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Judgement, Measurement, Purpose, Result, Verdict
from kapso.scoring import stats
from kapso.scoring.comparison import FEWEST_PAIRS, Comparison
from kapso.scoring.evidence import Evidence
from kapso.scoring.final_verdict import final_verdict
from kapso.scoring.metric_names import is_cost
from kapso.scoring.repeat_limits import STEADY_RUNS, Allowance, RepeatLimits

_PROBE_RUNS = 4
_TARGET_RUNS = 10
_RISKS = (1, 1 / 3, 1 / 6)
"""For the best experiment and each fallback: a factor on the chance of confirming a false gain."""


class Repeater(Protocol):
    """The part of `EvaluationService` that the test needs."""

    async def evaluate(
        self, experiment: int, purpose: Purpose, *, partner: int | None = None
    ) -> Measurement:
        """Run that experiment's commit afresh. The run is in the history before this returns."""

    async def evaluate_pair(self, first: int, second: int, purpose: Purpose) -> None:
        """Run both experiments, and put the runs in the history as a pair."""

    def affordable(self) -> int:
        """Return how many more runs the budget allows now."""


@dataclass(frozen=True)
class Challenge:
    """How an experiment did against the best."""

    wins: bool
    comparison: Comparison | None = None
    """Its paired runs, if it needed any."""
    failure: str | None = None
    incumbent: int = BASELINE

    def applied_to(self, result: Result) -> Result:
        """Return the experiment's result with what the pairs showed, in place of its first run."""
        if (comparison := self.comparison) is None or not comparison.pairs:
            verdict = "inconclusive" if comparison else None  # The budget had no room for a pair.
            return result.model_copy(update={"reason": self.failure, "verdict": verdict})
        metrics = result.metrics | comparison.after
        opponent = f"experiment {self.incumbent}" if self.incumbent else "the baseline"
        update = {
            "score": metrics[comparison.objective.metric],
            "metrics": metrics,
            "verdict": comparison.judgement,
            "reason": "; ".join(comparison.broken) or f"{comparison.in_words()} with {opponent}",
        }
        return result.model_copy(update=update)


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
        self._settings = settings
        self._evidence = Evidence(objective, history)
        self._limits = RepeatLimits(objective, self._evidence, settings)

    async def probe(self) -> None:
        """Repeat the baseline, to learn how noisy the evaluator is."""
        await self._probe(BASELINE)

    def forecast(self) -> str:
        """Say how small a gain the noise lets a comparison show, and what that costs."""
        return self._limits.forecast()

    async def challenge(self, experiment: int, *, again: bool = False) -> Challenge:
        """Find out whether a scored experiment replaces the best. It may be repeated.

        With `again`, it gets as many further pairs as a final comparison may take.
        """
        evidence = self._evidence
        incumbent = next(iter(self._finalists()), BASELINE)
        if not evidence.repeated():
            await self._probe(incumbent)  # The baseline had no score to repeat.
        comparison = None
        if evidence.sound(experiment) and evidence.comparable(experiment, incumbent):
            is_unpaired = self._limits.is_slow(experiment, incumbent) and not self._is_timed
            if again or (self._needs_pairs() and not is_unpaired):
                comparison = await self._against_incumbent(experiment, incumbent, again=again)
        if not evidence.sound(experiment):
            return Challenge(
                False, failure="it failed, or broke a constraint, when it was run again"
            )
        if comparison is None or not comparison.pairs:  # The closing runs have the last word.
            return Challenge(evidence.outranks(experiment, incumbent), comparison)
        wins = {"better": True, "not_better": False}.get(comparison.judgement)
        wins = comparison.is_likely_better if wins is None else wins
        return Challenge(wins, comparison, incumbent=incumbent)

    async def compare(self, experiment: int) -> Comparison:
        """Compare it with the baseline, until it is clearly better, worse or the same."""
        allowance = self._limits.final(experiment, self._service.affordable())

        def current() -> Comparison:
            return self._comparison(experiment, BASELINE, "confirm", level=None)

        def is_clear(found: Comparison) -> bool:
            is_open = found.verdict != "worse" and found.has_open_question
            return found.verdict != "inconclusive" and not is_open

        return await self._run_pairs(experiment, BASELINE, "confirm", allowance, current, is_clear)

    async def strengthen_lead(self) -> None:
        """Give the best another allowance of pairs against the baseline, if its gain is unclear."""
        if (best := self._history.best) != BASELINE and self._needs_pairs():
            made = self._evidence.pairs(best, BASELINE, "confirm")
            allowance = self._limits.final(best, self._service.affordable()).after(made)
            await self._against_baseline(best, allowance, _is_judged)

    def lead(self) -> Comparison:
        """Return what the best's pairs against the baseline show so far."""
        return self._from_baseline(self._history.best)

    async def target_reached(self) -> bool:
        """Say whether the best experiment meets the target, and not just by a lucky run."""
        best, evidence = self._history.best, self._evidence
        if not self._seems_on_target(best):
            return False
        await self._check_steady(best, "duel")
        if not evidence.noisy():
            return self._seems_on_target(best)
        if self._objective.relative_to and best != BASELINE:
            found = await self._against_baseline(
                best, self._limits.search(best, BASELINE), lambda c: c.meets_target() is not None
            )
            return bool(found.meets_target()) and evidence.sound(best)
        known, most = len(evidence.scores(best)), self._limits.pairs(best)
        for _ in range(min(_TARGET_RUNS, max(2, most))):
            if not (self._seems_on_target(best) and await self._run(best, "duel")):
                break
            fresh = evidence.scores(best)[known:]
            if len(fresh) >= max(2, min(3, most)) and self._clears_target(best, fresh):
                return evidence.sound(best)
        return False

    async def confirm(self) -> Verdict:
        """Choose what to deliver. Runs that an earlier call made are used, and not made again."""
        results = self._history.results.values()
        finalists = self._finalists()
        is_open = any(
            r.verdict == "inconclusive" and r.experiment not in finalists for r in results
        )
        for place, finalist in enumerate(finalists):
            judgement, comparison = await self._beats_baseline(finalist, place)
            is_open |= judgement == "inconclusive"
            if comparison and comparison.pairs > 1:
                is_plausible = comparison.is_likely_better
            else:  # All that speaks for it is how it did in the search.
                result = self._history.results.get(finalist)
                is_plausible = not (comparison and place) or bool(
                    result and result.verdict == "better"
                )
            if judgement == "better" or (judgement == "inconclusive" and is_plausible):
                await self._estimate(finalist, comparison)
                if self._evidence.sound(finalist):
                    return final_verdict(
                        self._objective, self._history, finalist, judgement, comparison
                    )
        judgement = "inconclusive" if is_open else "not_better"
        return final_verdict(self._objective, self._history, BASELINE, judgement, None)

    @property
    def _is_timed(self) -> bool:
        return self._objective.timed or self._objective.has_timed_constraint

    def _needs_pairs(self) -> bool:
        """Say whether anything that decides varies. A time does, until repeats show otherwise."""
        evidence, objective = self._evidence, self._objective
        is_unknown = objective.timed and not evidence.repeated()
        return is_unknown or evidence.noisy() or any(map(evidence.is_noisy, objective.constraints))

    async def _probe(self, experiment: int) -> None:
        evidence = self._evidence
        if self._limits.is_slow(experiment) or not evidence.scores(experiment):
            return
        if evidence.runs(experiment)[0].timing:  # Its pairs are less noisy than single runs.
            for _ in range(min(self._share() // 2, FEWEST_PAIRS)):
                if len(evidence.runs(experiment)) <= 2 * FEWEST_PAIRS:
                    await self._run_pair(experiment, experiment, "duel")
            return
        for _ in range(self._share()):
            wanted = _PROBE_RUNS if evidence.varies(experiment) else STEADY_RUNS
            if len(evidence.runs(experiment)) >= wanted or not await self._run(experiment, "duel"):
                return

    async def _check_steady(self, experiment: int, purpose: Purpose) -> None:
        """Repeat the experiment until it has shown noise or the lack of it."""
        evidence = self._evidence
        wanted = 2 if self._limits.is_slow(experiment) else STEADY_RUNS
        for _ in range(wanted - len(evidence.runs(experiment))):
            if evidence.noisy() or not evidence.sound(experiment):
                return
            await self._run(experiment, purpose)

    async def _against_incumbent(
        self, challenger: int, incumbent: int, *, again: bool
    ) -> Comparison:
        evidence, limits = self._evidence, self._limits
        first = evidence.scores(challenger)[0]

        def current() -> Comparison:
            return self._comparison(challenger, incumbent, "duel", evidence.level(incumbent))

        def is_clear(found: Comparison) -> bool:
            return _is_judged(found) or (not again and found.is_hopeless(first))

        if again:
            allowance = limits.final(challenger, self._service.affordable()).after(current().runs)
        elif limits.is_slow(challenger, incumbent):
            # One more run is all that it can afford, so its first run is half of the pair.
            if not current().pairs:
                await self._run(incumbent, "duel", self._history.place_of_first(challenger))
            allowance = Allowance(0, 0)
        else:
            allowance = limits.search(challenger, incumbent, most=self._share() // 2)
        found = await self._run_pairs(challenger, incumbent, "duel", allowance, current, is_clear)
        return found.given_up() if not again and found.is_hopeless(first) else found

    async def _against_baseline(
        self,
        finalist: int,
        allowance: Allowance,
        is_clear: Callable[[Comparison], bool],
        risk: float = 1,
    ) -> Comparison:
        def current() -> Comparison:
            return self._from_baseline(finalist, risk)

        return await self._run_pairs(finalist, BASELINE, "confirm", allowance, current, is_clear)

    def _from_baseline(self, finalist: int, risk: float = 1) -> Comparison:
        objective, level = self._objective, dict(self._evidence.level(BASELINE))
        # A fixed target is about what the machine measures now, and not what it did at the launch.
        if objective.target is not None and not objective.relative_to:
            level.pop(objective.metric, None)
        return self._comparison(finalist, BASELINE, "confirm", level, risk)

    def _comparison(
        self,
        challenger: int,
        incumbent: int,
        purpose: Purpose,
        level: dict[str, float] | None,
        risk: float = 1,
    ) -> Comparison:
        runs = self._evidence.pairs(challenger, incumbent, purpose)
        is_relative = is_cost(self._objective.metric, self._objective.unit)
        deviation = self._evidence.deviation(challenger, incumbent, relative=is_relative)
        share = self._settings.worthwhile_gain
        return Comparison(self._objective, runs, share, deviation, level, risk)

    async def _run_pairs(
        self,
        challenger: int,
        incumbent: int,
        purpose: Purpose,
        allowance: Allowance,
        current: Callable[[], Comparison],
        is_clear: Callable[[Comparison], bool],
    ) -> Comparison:
        """Run pairs until the `current` comparison `is_clear`, or the allowance or budget ends."""
        while not is_clear(found := current()) and self._evidence.sound(challenger):
            made = self._history.pairs.get((challenger, incumbent, purpose), [])
            # The order alternates, so that steady drift favours neither.
            order = (incumbent, challenger) if len(made) % 2 else (challenger, incumbent)
            if allowance.is_spent(made) or not await self._run_pair(*order, purpose):
                return found.cut_short()
        return found

    async def _beats_baseline(
        self, finalist: int, place: int
    ) -> tuple[Judgement, Comparison | None]:
        """Say whether its gain is real, with the pairs if any. `place` is 0 for the best."""
        evidence = self._evidence
        if not self._needs_pairs():
            for experiment in (finalist, BASELINE):
                if not evidence.noisy():
                    await self._repeat_once(experiment)
            await self._check_steady(finalist, "estimate")
        if not evidence.sound(finalist):
            return "not_better", None
        if self._needs_pairs() and evidence.comparable(finalist, BASELINE):
            if place >= (2 if self._limits.is_slow(finalist, BASELINE) else len(_RISKS)):
                return "not_better", None
            allowance = self._limits.final(finalist, self._service.affordable())
            found = await self._against_baseline(finalist, allowance, _is_judged, _RISKS[place])
            return found.judgement if evidence.sound(finalist) else "not_better", found
        await self._repeat_once(finalist)
        if not evidence.outranks(finalist, BASELINE):
            return "not_better", None
        return "better" if self._always_outranks(finalist) else "inconclusive", None

    async def _repeat_once(self, experiment: int) -> None:
        if len(self._evidence.runs(experiment)) == 1 and self._evidence.scores(experiment):
            await self._run(experiment, "estimate")

    def _always_outranks(self, finalist: int) -> bool:
        """Say whether both were repeated, and each of its runs beats each of the baseline's."""
        evidence = self._evidence
        ours, theirs = (
            [self._objective.rank(run.metrics) for run in evidence.runs(e)]
            for e in (finalist, BASELINE)
        )
        enough = len(ours) > 1 and (len(theirs) > 1 or not evidence.scores(BASELINE))
        return enough and (not theirs or min(ours) > max(theirs))

    async def _estimate(self, winner: int, comparison: Comparison | None) -> None:
        """Run a noisy winner for a score that chose nothing, unless a ratio gives its score."""
        evidence = self._evidence
        if not evidence.noisy() or (comparison and comparison.is_ratio):
            return
        for _ in range(self._limits.estimates(winner) - len(evidence.runs(winner, "estimate"))):
            if evidence.sound(winner):
                await self._run(winner, "estimate")

    def _finalists(self) -> list[int]:
        """Return the experiments that have led and whose repeats held, the latest first."""
        leaders = dict.fromkeys(reversed(self._history.leaders))
        return [e for e in leaders if e != BASELINE and self._evidence.sound(e)]

    def _seems_on_target(self, experiment: int) -> bool:
        return self._evidence.sound(experiment) and self._objective.met(
            self._for_target(experiment)
        )

    def _for_target(self, experiment: int) -> dict[str, float]:
        """Return its metrics as the target counts them: against the baseline, or as measured."""
        level, metric = self._evidence.level(experiment), self._objective.metric
        own = self._evidence.metrics(experiment)
        return level if self._objective.relative_to or not own else level | {metric: own[metric]}

    def _clears_target(self, experiment: int, scores: list[float]) -> bool:
        cautious = stats.mean(scores) - self._objective.merit(stats.margin(scores, 0.01))
        return self._objective.met(
            {**self._for_target(experiment), self._objective.metric: cautious}
        )

    def _share(self) -> int:
        """Return the runs that one comparison may take, so that most go to experiments."""
        return self._service.affordable() // 3

    async def _run_pair(self, first: int, second: int, purpose: Purpose) -> bool:
        """Run each once, or return False if the budget is spent."""
        if self._service.affordable() < 2:
            return False
        try:
            await self._service.evaluate_pair(first, second, purpose)
        except OutOfBudget:
            return False
        return True

    async def _run(self, experiment: int, purpose: Purpose, partner: int | None = None) -> bool:
        """Run it once more, or return False if the budget is spent."""
        if self._service.affordable() < 1:
            return False
        try:
            await self._service.evaluate(experiment, purpose, partner=partner)
        except OutOfBudget:
            return False
        return True


def _is_judged(found: Comparison) -> bool:
    """Say whether a gain is ruled out, or is shown with no constraint or workload in doubt."""
    if found.judgement == "better":
        return not found.has_open_question
    return found.judgement == "not_better"
