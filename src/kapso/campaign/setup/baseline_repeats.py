"""The baseline is repeated at the launch, to learn its usual values and how much they vary."""

from contextlib import suppress
from statistics import median

from kapso.campaign.context import CampaignContext
from kapso.errors import OutOfBudget
from kapso.journal.objective import Constraint, Objective
from kapso.journal.records import BASELINE
from kapso.journal.units import kind_of
from kapso.scoring.evidence import Evidence
from kapso.scoring.measurement import baseline_runs, steadiness
from kapso.scoring.service import EvaluationService

NOISE_ALLOWANCE = 2
"""Times the range of the baseline's few runs, which is narrower than that of many."""
STEADY_RUNS = 2
NOISY_RUNS = 4
_RUNS_LEFT_FOR_EXPERIMENTS = 6


async def settle_bounds(context: CampaignContext, evaluation_service: EvaluationService) -> None:
    """Journal the baseline's medians as its result, and count the relative bounds from them.

    A constraint on a metric that varies is loosened by how far it does, since otherwise it would
    reject half of all honest changes. A timing has an allowance of its own.
    """
    objective = context.journal.latest(Objective)
    evidence = Evidence(objective, context.history)
    loosened = [
        rule
        for rule in objective.constraints
        if rule.relative_to is not None
        and kind_of(rule.metric, rule.unit) not in ("duration", "rate")
    ]

    def values(metric: str) -> list[float]:
        return [run.metrics[metric] for run in evidence.runs(BASELINE) if metric in run.metrics]

    def runs_needed() -> int:
        varies = any(len(set(values(rule.metric))) > 1 for rule in loosened)
        return NOISY_RUNS if varies else STEADY_RUNS if loosened else 0

    def settled(rule: Constraint) -> Constraint:
        if not (seen := values(rule.metric)):
            return rule
        noise = NOISE_ALLOWANCE * (max(seen) - min(seen)) if rule in loosened else 0.0
        return rule.rebased(median(seen), noise)

    with suppress(OutOfBudget):
        while (
            len(evidence.runs(BASELINE)) < runs_needed()
            and evaluation_service.affordable() > _RUNS_LEFT_FOR_EXPERIMENTS
        ):
            await evaluation_service.evaluate(BASELINE, "duel")
    scores = evidence.scores(BASELINE)
    moved = objective.rebased(median(scores) if scores else None)
    moved = moved.model_copy(update={"constraints": tuple(map(settled, objective.constraints))})
    if moved != objective:
        context.journal.append(moved)
    # Experiments are counted from the baseline's result, which one slow run must not set.
    first = context.history.results[BASELINE]
    usual = {name: median(values(name) or [value]) for name, value in first.metrics.items()}
    if first.score is not None and usual != first.metrics:
        update = {"score": usual[objective.metric], "metrics": usual}
        context.journal.append(first.model_copy(update=update))


async def report_unsteady_outputs(
    context: CampaignContext, evaluation_service: EvaluationService
) -> None:
    """Tell the user which `unchanged_*` metrics vary between baseline runs, and so are not checked.

    A baseline that has run only once is run again first.
    """
    history = context.history
    if steadiness(history) and len(baseline_runs(history)) == 1 and context.budget.affordable() > 2:
        with suppress(OutOfBudget):
            await evaluation_service.evaluate(BASELINE, "duel")
    if varying := [name for name, is_steady in steadiness(history).items() if not is_steady]:
        context.progress.event(
            f"Not checked, since the baseline's own runs differ in it: {', '.join(varying)}."
        )
