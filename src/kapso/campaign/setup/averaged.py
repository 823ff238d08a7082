"""Refuses to resume a campaign whose score was the mean of an OpenEvolve task's metrics."""

from kapso.campaign.context import CampaignContext
from kapso.errors import InputError
from kapso.scoring.readings import read_report
from kapso.scoring.service import EvaluationService
from kapso_referee.openevolve import SCORE


async def refuse_averaged_scores(context: CampaignContext, scorer: EvaluationService) -> None:
    """Raise `InputError` if the stored scores are a `combined_score` that is no longer printed.

    Journals before format 3 do not say whether the evaluator or Kapso computed that metric, so
    one scored commit is run again to find out.
    """
    if scorer.spec.kind != "openevolve" or scorer.spec.layout:
        return
    results = context.history.results.values()
    scored = next((result for result in results if result.score is not None), None)
    if scored is None or scored.metrics.get(SCORE) != scored.score:
        return
    commit = context.commit_of(scored.experiment)
    output = (await scorer.run(commit, scored.experiment, "confirm")).output
    if output.failure:
        return
    if SCORE not in (reported := read_report(output.report)):
        raise InputError(
            f"This campaign cannot go on. Its evaluator reports no {SCORE}, so its scores are the "
            f"mean of {', '.join(reported)}, which Kapso no longer computes. Start a new campaign "
            f"with --initial-repo {context.workspace.root}, and name one of those with --metric."
        )
    context.journal.append(scorer.spec.model_copy(update={"layout": "openevolve"}))
