"""An optional cheap first stage, which spares hopeless candidates the full evaluation."""

from kapso.campaign.context import CampaignContext
from kapso.formatting import number
from kapso.journal.objective import Objective
from kapso.journal.records import Measurement, Result
from kapso.models.usage import Usage
from kapso.scoring.measurement import measure
from kapso.scoring.service import EvaluationService


class Screen:
    def __init__(self, context: CampaignContext, scorer: EvaluationService) -> None:
        self._context = context
        self._scorer = scorer
        self._objective = context.journal.latest(Objective)
        self._scores: dict[int, float | None] = {}

    async def rejection(self, experiment: int) -> Result | None:
        """The experiment's result, if it fails the stage or is far behind the best there."""
        if self._scorer.screen_spec is None:
            return None
        best = self._context.history.best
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
        feasible = self._objective.feasible(self._context.history.results[best].metrics)
        if not feasible or behind <= self._context.config.evaluation.screen_margin * abs(bar):
            return None
        reason = f"screened out: it has {number(run.score)} where the best has {number(bar)}"
        return Result(
            experiment=experiment, status="failed", reason=reason, diagnostics=run.diagnostics
        )

    async def _run(self, experiment: int) -> tuple[Measurement, bool]:
        """A stage that prints no score is a mere check, which fails only by its exit status."""
        output = (
            await self._scorer.run(self._context.commit_of(experiment), experiment, "screen")
        ).output
        run = measure(self._objective, output)
        if cost := run.metrics.get("cost_usd"):
            self._context.journal.append(Usage(cost_usd=cost))
        self._scores[experiment] = run.score
        return run, output.failure is not None
