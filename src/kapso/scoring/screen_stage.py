"""`--screen-command` is a cheap first evaluation, which spares hopeless code the full one."""

from kapso.formatting import number
from kapso.journal.objective import Objective
from kapso.journal.records import Measurement, Result
from kapso.journal.store import Journal
from kapso.models.usage import Usage
from kapso.scoring.measurement import read_measurement
from kapso.scoring.service import EvaluationService


class Screen:
    """Runs the screen. Code may trail the best there by `margin`, a share of the best's score."""

    def __init__(self, journal: Journal, service: EvaluationService, margin: float) -> None:
        self._journal = journal
        self._service = service
        self._margin = margin
        self._objective = journal.latest(Objective)
        self._scores: dict[int, float | None] = {}

    async def rejection(self, experiment: int) -> Result | None:
        """Return the experiment's result if it fails the screen, or trails the best by far."""
        if self._service.evaluators.screen is None:
            return None
        best = self._journal.history.best
        run, failed = await self._run(experiment)
        if failed:
            return Result.of(
                experiment, run.model_copy(update={"failure": f"screened out: {run.failure}"})
            )
        if best not in self._scores:
            await self._run(best)
        if run.score is None or (bar := self._scores[best]) is None:
            return None
        behind = self._objective.merit(bar) - self._objective.merit(run.score)
        feasible = self._objective.feasible(self._journal.history.results[best].metrics)
        if not feasible or behind <= self._margin * abs(bar):
            return None
        reason = f"screened out: it has {number(run.score)} where the best has {number(bar)}"
        return Result(
            experiment=experiment, status="failed", reason=reason, diagnostics=run.diagnostics
        )

    async def _run(self, experiment: int) -> tuple[Measurement, bool]:
        """Return the screen's measurement, and whether it failed. It need not print a score."""
        commit = self._journal.history.commit_of(experiment)
        output = await self._service.run(commit, experiment, "screen")
        run = read_measurement(self._objective, output)
        if cost := run.metrics.get("cost_usd"):
            self._journal.append(Usage(cost_usd=cost))
        self._scores[experiment] = run.score
        return run, output.failure is not None
