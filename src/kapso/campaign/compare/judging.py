"""`judge` measures two revisions as a campaign would: BASE is its baseline, HEAD its experiment.

The campaign lives in the process runner's temporary folder, which is removed even after a kill.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

from kapso.budget import Budget, ClosingNeeds
from kapso.campaign.compare.findings import CompareResult
from kapso.campaign.compare.harness import AlignedSides, align
from kapso.campaign.compare.request import CompareRequest
from kapso.campaign.compare.sides import Side, changed_evaluation, listing, read_sides, share_links
from kapso.campaign.context import CampaignContext
from kapso.campaign.progress import Progress
from kapso.campaign.setup.baseline import BaselineRunner
from kapso.campaign.setup.comparability import watch_inputs
from kapso.campaign.setup.starting_code import take_in
from kapso.config import Config
from kapso.contract.terms import Terms
from kapso.errors import InputError
from kapso.formatting import counted, duration, table
from kapso.journal.history import History
from kapso.journal.launch import Launch, Origin
from kapso.journal.objective import Objective
from kapso.journal.records import (
    BASELINE,
    EvaluatorSpec,
    Experiment,
    Measurement,
    Result,
    Submission,
)
from kapso.journal.status import STATUS_FILE
from kapso.journal.store import Journal
from kapso.runtime.process import ProcessRunner
from kapso.scoring.checks import checks_of
from kapso.scoring.service import EvaluatorSet
from kapso.scoring.significance import SignificanceTest
from kapso.status.console import Console
from kapso.text import clip, is_text, printable
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.layout import JOURNAL_FILE, STATE_DIR

HEAD = 1
"""The id of the only experiment."""
SECONDS_BETWEEN_REPORTS = 15


async def judge(
    request: CompareRequest, config: Config, runner: ProcessRunner, *, quiet: bool
) -> CompareResult:
    """Measure both sides of `request`, and return the verdict."""
    root, console = runner.scratch_path(), Console(quiet=quiet)
    if os.pathsep in str(root) or not is_text(str(root)):  # PYTHONPATH could not name it.
        raise InputError("TMPDIR has a colon or bytes that are not UTF-8. Name another folder.")
    base, head = await read_sides(request, root, runner)
    notes = [*share_links(base.snapshot, head.snapshot), *changed_evaluation(request, base, head)]
    rows = [("Project", str(request.folder)), ("Task file", str(request.task_file or ""))]
    console.say(table([row for row in rows if row[1]]))
    for remark, paths in (base.snapshot.remarks | head.snapshot.remarks).items():
        console.say(f"{remark}: {listing(paths)}")
    async with _campaign(root, request.launch, config, base, console) as context:
        baseline_runner = BaselineRunner(context, None, None, None, only_compares=True)
        sides = await align(request, baseline_runner, head)
        sides = replace(sides, notes=[*notes, *sides.notes])
        await _measure_base(request, baseline_runner, sides)
        return await _measure_head(baseline_runner, sides, base, head)


@asynccontextmanager
async def _campaign(
    root: Path, launch: Launch, config: Config, base: Side, console: Console
) -> AsyncIterator[CampaignContext]:
    """Open a campaign in `root` that starts from `base`, and has no agent and no model."""
    runner, checkout = base.snapshot.runner, base.export.folder if base.export else None
    (root / STATE_DIR).mkdir(parents=True)
    with closing(Journal(root / STATE_DIR / JOURNAL_FILE, durable=False)) as journal:
        journal.append(launch)
        workspace, python = await take_in(root, journal, runner, base.snapshot, checkout=checkout)
        environment = ExecutionEnvironment(
            launch, journal.latest(Origin), config, workspace, runner, python, console.say
        )
        budget = Budget(config.budget, journal, lambda: ClosingNeeds(0, audit=False))
        budget.begin_closing()
        progress = Progress(journal, budget, root / STATE_DIR / STATUS_FILE, console, None)
        context = CampaignContext(journal, environment, budget, progress)
        await watch_inputs(context)
        await context.sandbox.self_check()
        reporter = asyncio.create_task(_report_progress(context))
        try:
            yield context
        finally:
            reporter.cancel()


async def _measure_base(
    request: CompareRequest, runner: BaselineRunner, sides: AlignedSides
) -> None:
    """Give BASE its first run, which fixes the objective. Raise `InputError` if it has no score."""
    context, spec = runner.context, sides.spec
    context.progress.say(f"Running {request.base} with {spec.command}")
    score = "seconds" if spec.kind == "bench" and not request.launch.metric else None
    terms = None if request.has_goal else Terms("make_faster_or_smaller", score, source="the flags")
    try:
        baseline = await runner.measure(sides.base, spec, terms)
        if (failed := baseline.measurement).failure:
            raise InputError(f"It has no score: {failed.failure}.\n{_output(failed)}")
        if untested := await runner.service(EvaluatorSet(spec)).tests.failure(
            BASELINE, baseline.commit
        ):
            raise InputError(
                f"It fails its tests: {untested.failure}. Deselect those that fail, or drop "
                f"--test-command.\n{_output(untested)}"
            )
    except InputError as error:
        lines = [f"Cannot measure {request.base}, which is the baseline.", str(error)]
        files = context.workspace.files
        if shared := context.workspace.changed(context.baseline, sides.base):
            lines.append(f"It ran with another version of the benchmark: {listing(shared)}.")
        if added := files(sides.head).keys() - files(sides.base):
            lines.append(
                f"It lacks {listing(sorted(added))}. If the benchmark needs that, pass --harness."
            )
        raise InputError("\n".join(lines)) from None
    objective = baseline.objective.model_copy(update={"target": None, "relative_to": None})
    await runner.freeze(replace(baseline, objective=objective))
    context.progress.say(table([("Objective", objective.describe())]))


async def _measure_head(
    runner: BaselineRunner, sides: AlignedSides, base: Side, head: Side
) -> CompareResult:
    """Give HEAD its first run and, if that passes, run both sides in pairs."""
    context, journal = runner.context, runner.context.journal
    objective, tree = journal.latest(Objective), context.workspace.tree_id(sides.head)
    journal.append(
        Experiment(id=HEAD, parent=BASELINE, branch="head", agent=""),
        Submission(experiment=HEAD, commit=sides.head, tree=tree, summary=""),
    )
    service = runner.service(EvaluatorSet(journal.latest(EvaluatorSpec)))
    context.progress.say(f"Running {head.revision.name}")
    await service.tests.failure(HEAD)  # A campaign would put slow tests off.
    first = await service.evaluate(HEAD, "first")
    journal.append(Result.of(HEAD, first))
    found = None
    if not first.failure:
        context.progress.say("Running both in pairs")
        test = SignificanceTest(objective, context.history, service, context.config.evaluation)
        found = await test.compare(HEAD)
    if service.data_change:
        raise InputError(service.data_change)
    failed, notes = _first_failure(context.history, HEAD), sides.notes
    if unsteady := _first_failure(context.history, BASELINE):
        notes = [*notes, f"{base.revision.name} failed in a later run: {unsteady.failure}."]
    return CompareResult(
        verdict=found.verdict if found and not failed else "worse",
        ratio=found.ratio if found else None,
        ratio_interval=found.ratio_interval if found else None,
        metric=objective.metric,
        direction=objective.direction,
        metrics=found.metrics if found else {},
        checks=checks_of(journal, HEAD),
        broken=found.broken if found else [],
        failure=failed.failure if failed else None,
        output=_output(failed) if failed else "",
        notes=notes,
        base=base.revision,
        head=head.revision,
        command=context.sandbox.redact(sides.spec.command or ""),
        pairs=found.pairs if found else 0,
        evaluations=len(context.history.evaluations),
        instrument=found.instrument if found else "",
        seconds=journal.elapsed,
    )


def _first_failure(history: History, experiment: int) -> Measurement | None:
    runs = (each.measurement for each in history.evaluations_of[experiment])
    return next((run for run in runs if run.failure), None)


def _output(run: Measurement) -> str:
    return clip(printable(run.diagnostics), 1500)


async def _report_progress(context: CampaignContext) -> None:
    while True:
        await asyncio.sleep(SECONDS_BETWEEN_REPORTS)
        runs, spent = len(context.history.evaluations), duration(context.journal.elapsed)
        context.progress.say(f"{counted(runs, 'run')} in {spent} so far")
