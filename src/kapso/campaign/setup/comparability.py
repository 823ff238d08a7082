"""These checks refuse a resume whose new scores could not be compared with the stored ones."""

import os
from collections.abc import Callable
from pathlib import Path

from kapso.campaign.context import CampaignContext, with_cloned_evaluation
from kapso.campaign.setup.arguments import resumed_launch
from kapso.errors import InputError
from kapso.journal.launch import Launch, Origin
from kapso.journal.records import BASELINE
from kapso.journal.store import Journal
from kapso.scoring.readings import read_metrics
from kapso.scoring.service import EvaluationService
from kapso.text import one_line
from kapso.workspace.environment import INPUTS_FILE, input_roots
from kapso.workspace.inputs import DataChanged, InputWatcher
from kapso_referee.openevolve import SCORE


async def refuse_changed_inputs(root: Path, journal: Journal, launch: Launch) -> None:
    """Raise `InputError` if the campaign has scores, and the files behind them have changed."""
    if BASELINE not in journal.history.results:
        return
    if not (file := root / INPUTS_FILE).exists():
        resumed_launch(launch, None, {})  # The launch has digests of private/ and the holdout.
        return
    roots = input_roots(with_cloned_evaluation(launch, root), journal.latest(Origin))
    try:
        await InputWatcher(roots, file).load(file).check()
    except DataChanged as error:
        raise InputError(str(error)) from None


async def watch_inputs(context: CampaignContext) -> None:
    """Give the input watcher its record: the stored one, or a new one if nothing is scored yet."""
    file, say = context.workspace.root / INPUTS_FILE, context.progress.say
    has_scores = BASELINE in context.history.results
    if has_scores and file.exists():
        context.environment.inputs.load(file)
        return
    await context.environment.inputs.record(context.environment.unwatched())
    _list(
        say,
        "Too large to hash, so watched by size, modification time and a sample",
        context.environment.inputs.sampled(),
    )
    _list(
        say,
        "Not watched for changes, since code may write there",
        context.environment.writable_data(),
    )
    if has_scores:
        launched, _, _ = next(context.journal.events())
        _list(
            say,
            "An earlier Kapso kept no record of this campaign's data. Start a new campaign if the "
            "content of these files, modified since the launch, has changed",
            context.environment.inputs.modified_since(launched),
        )


def _list(say: Callable[[str], None], remark: str, paths: list[str] | list[Path]) -> None:
    if paths:
        say(f"{remark}: {one_line(', '.join(map(os.fspath, paths)), 1000)}")


async def refuse_averaged_scores(
    context: CampaignContext, evaluation_service: EvaluationService
) -> None:
    """Raise `InputError` if the stored scores are a `combined_score` that is no longer printed.

    Journals before format 3 do not say whether the evaluator or Kapso computed that metric, so
    one scored commit is run again to find out.
    """
    spec = evaluation_service.evaluators.main
    if spec.kind != "openevolve" or spec.layout:
        return
    results = context.history.results.values()
    scored = next((result for result in results if result.score is not None), None)
    if scored is None or scored.metrics.get(SCORE) != scored.score:
        return
    commit = context.history.commit_of(scored.experiment)
    output = await evaluation_service.run(commit, scored.experiment, "confirm")
    if output.failure:
        return
    if SCORE not in (reported := read_metrics(output.report)):
        raise InputError(
            f"This campaign cannot go on. Its evaluator reports no {SCORE}, so its scores are the "
            f"mean of {', '.join(reported)}, which Kapso no longer computes. Start a new campaign "
            f"with --initial-repo {context.workspace.root}, and name one of those with --metric."
        )
    context.journal.append(spec.model_copy(update={"layout": "openevolve"}))
