"""Records the files that a campaign's scores depend on, or verifies them, as it opens."""

import os
from collections.abc import Callable
from pathlib import Path

from kapso.campaign.context import CampaignContext, with_cloned_evaluation
from kapso.campaign.setup.arguments import resumed_launch
from kapso.errors import InputError
from kapso.journal.launch import Launch, Origin
from kapso.journal.records import BASELINE
from kapso.journal.store import Journal
from kapso.text import one_line
from kapso.workspace.environment import INPUTS_FILE, input_roots
from kapso.workspace.inputs import DataChanged, InputWatcher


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
    """Give `site.inputs` its record: the stored one, or a new one if nothing is scored yet."""
    file, say = context.workspace.root / INPUTS_FILE, context.progress.say
    has_scores = BASELINE in context.history.results
    if has_scores and file.exists():
        context.inputs.load(file)
        return
    await context.inputs.record(context.unwatched())
    _list(
        say,
        "Too large to hash, so watched by size, modification time and a sample",
        context.inputs.sampled(),
    )
    _list(say, "Not watched for changes, since code may write there", context.writable_data())
    if has_scores:
        launched, _, _ = next(context.journal.events())
        _list(
            say,
            "An earlier Kapso kept no record of this campaign's data. Start a new campaign if the "
            "content of these files, modified since the launch, has changed",
            context.inputs.modified_since(launched),
        )


def _list(say: Callable[[str], None], remark: str, paths: list[str] | list[Path]) -> None:
    if paths:
        say(f"{remark}: {one_line(', '.join(map(os.fspath, paths)), 1000)}")
