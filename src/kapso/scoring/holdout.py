"""The holdout runs the winner and the baseline on data that no agent saw.

It never chooses the winner. It only says whether the gain is general.
"""

import math
from contextlib import suppress

from kapso.config import EvaluationSettings
from kapso.journal.launch import Outcome
from kapso.journal.objective import Metrics, Objective
from kapso.journal.records import BASELINE
from kapso.scoring import stats
from kapso.scoring.comparison import Comparison
from kapso.scoring.evidence import Evidence
from kapso.scoring.final_verdict import IMPROVED
from kapso.scoring.service import EvaluationService
from kapso.workspace.inputs import DataChanged

NOISY_RUNS = 6
STEADY_RUNS = 2
RISK = 0.05

_FINDINGS = {
    True: "The gain holds on the holdout.",
    False: "The gain does not hold on the holdout.",
    None: "On the holdout, the gain could not be told from noise.",
}
_UNREAD = "The holdout gives the very same scores as the evaluator, which may not be reading it."


class Holdout:
    """The closing runs on `--holdout-dir`.

    An evaluator that takes over `slow_seconds` runs once.
    """

    def __init__(
        self, objective: Objective, evidence: Evidence, settings: EvaluationSettings
    ) -> None:
        self._objective = objective
        self._evidence = evidence
        self._settings = settings

    def runs_needed(self) -> int:
        """Return how many runs to hold back. The baseline has had one at the launch."""
        return 2 * self._runs_of_each(BASELINE) - 1

    async def check(self, outcome: Outcome, service: EvaluationService) -> Outcome:
        """Run the holdout, and return `outcome` with its scores and with what they mean."""
        verdict = outcome.verdict
        is_paired = self._objective.timed and self._runs_of_each(verdict.winner) == NOISY_RUNS
        with suppress(DataChanged):
            await (self._run_pairs if is_paired else self._run)(verdict.winner, service)
        why_not_run = "The budget did not cover the holdout."
        if service.data_change:
            why_not_run = "The data changed before the holdout could be run."
        before, after = self._metrics(BASELINE) or {}, self._metrics(verdict.winner)
        if after and (comparison := self._comparison(verdict.winner)).pairs:
            changes = comparison.metrics.items()
            before = {name: each.before for name, each in changes if each.before is not None}
            after = comparison.after
        objective = self._objective.on_other_data(before)
        is_read = service.evaluators.holdout_has_evaluator
        holds, note = (
            (None, why_not_run)
            if after is None
            else self._finding(objective, verdict.winner, before, after, is_read)
        )
        improved = verdict.improved and holds if holds is not False else False
        start = before.get(objective.metric)
        if objective.target is None:
            succeeded = outcome.succeeded and bool(improved) and objective.feasible(after or {})
        else:
            succeeded = outcome.succeeded and objective.met(after or {})
        if outcome.succeeded and not succeeded and holds:
            note = "On the holdout, the target or a constraint is missed."
        update = {"improved": improved, "note": f"{verdict.note} {note}".strip()}
        return outcome.model_copy(
            update={
                "verdict": verdict.model_copy(update=update),
                "succeeded": succeeded,
                "holds": holds,
                "holdout_note": note,
                "holdout_baseline_score": start,
                "holdout_score": (after or {}).get(objective.metric),
            }
        )

    def _finding(
        self, objective: Objective, winner: int, before: Metrics, after: Metrics, is_read: bool
    ) -> tuple[bool | None, str]:
        """Return whether the gain holds, and a sentence on it. None means that it is unknown."""
        rank = objective.rank
        if winner == BASELINE:
            return True, ""
        if not after:
            return False, "The winner fails on the holdout."
        if objective.feasible(before) and not objective.feasible(after):
            return False, "The winner breaks a constraint on the holdout."
        if (comparison := self._comparison(winner)).pairs:
            holds = IMPROVED[comparison.judgement]
            return holds, _FINDINGS[holds]
        if rank(after) <= rank(before):
            return False, _FINDINGS[False]
        same = all(
            self._scores(id_)[:1] == self._evidence.scores(id_)[:1] for id_ in (BASELINE, winner)
        )
        if same and not is_read:
            return None, _UNREAD
        by_score = rank(after)[:2] == rank(before)[:2]
        holds = self._beyond_noise(winner) or None if by_score and self._noisy(winner) else True
        return holds, _FINDINGS[holds]

    def _beyond_noise(self, winner: int) -> bool:
        ours, theirs = self._scores(winner), self._scores(BASELINE)
        gain = self._objective.merit(stats.mean(ours) - stats.mean(theirs))
        if min(len(ours), len(theirs)) < 2:  # all there is to go by is the evaluator's own noise
            return gain > 2 * math.sqrt(2) * self._evidence.deviation(winner, BASELINE) > 0
        error = math.hypot(stats.standard_error(ours), stats.standard_error(theirs))
        return gain > stats.t_quantile(RISK, min(len(ours), len(theirs)) - 1) * error

    async def _run(self, winner: int, service: EvaluationService) -> None:
        for round_ in range(NOISY_RUNS if winner != BASELINE else 0):
            for id_ in (winner, BASELINE) if round_ % 2 == 0 else (BASELINE, winner):
                wanted = len(self._evidence.runs(id_, "holdout")) < self._runs_of_each(winner)
                if wanted and service.affordable():
                    await service.evaluate(id_, "holdout")

    async def _run_pairs(self, winner: int, service: EvaluationService) -> None:
        """Time both in pairs, until the answer is clear."""
        made = self._comparison(winner).pairs
        for round_ in range(made, self._settings.max_repeats if winner != BASELINE else 0):
            is_open = self._comparison(winner).judgement == "inconclusive"
            if not is_open or service.affordable() < 2 or self._metrics(winner) == {}:
                break
            first, second = (BASELINE, winner) if round_ % 2 else (winner, BASELINE)
            await service.evaluate_pair(first, second, "holdout")

    def _comparison(self, winner: int) -> Comparison:
        runs = self._evidence.pairs(winner, BASELINE, "holdout")
        return Comparison(self._objective, runs, self._settings.worthwhile_gain)

    def _runs_of_each(self, winner: int) -> int:
        seconds = max(run.seconds for run in self._evidence.runs(BASELINE, "first", "holdout"))
        if seconds > self._settings.slow_seconds:
            return 1
        return NOISY_RUNS if self._noisy(winner) else STEADY_RUNS

    def _noisy(self, winner: int) -> bool:
        varies = any(len(set(self._scores(id_))) > 1 for id_ in (BASELINE, winner))
        return varies or self._evidence.noisy()

    def _scores(self, experiment: int) -> list[float]:
        return self._evidence.scores(experiment, "holdout")

    def _metrics(self, experiment: int) -> Metrics | None:
        """Return the means of its holdout runs: empty if one failed, None if there was none."""
        runs = self._evidence.runs(experiment, "holdout")
        if any(run.score is None for run in runs):
            return {}
        return self._evidence.metrics(experiment, "holdout") if runs else None
