"""`evolve` takes a campaign from its arguments to its result: open, search, close."""

import asyncio
import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kapso.budget import Stop
from kapso.campaign.closing import close
from kapso.campaign.commands.stopping import StopListener
from kapso.campaign.core import Campaign
from kapso.campaign.pool import WorkerPool
from kapso.campaign.result import SolutionResult, solution
from kapso.campaign.setup.arguments import given, new_launch, resumed_launch, settings_of
from kapso.campaign.setup.baseline_repeats import report_unsteady_outputs
from kapso.campaign.setup.folder import claim, default_folder
from kapso.campaign.setup.opening import Caller, open_campaign, readable_failures
from kapso.campaign.sources import OpenSources
from kapso.campaign.tool_access import OpenToolkit
from kapso.errors import InputError, KapsoError
from kapso.journal.launch import BUDGET_STOPS, AgentChosen, Launch, Outcome
from kapso.journal.status import STATUS_FILE, Status
from kapso.journal.store import Journal
from kapso.runtime.blocking import run_blocking
from kapso.scoring.callback import IterationEvaluator
from kapso.status.console import Console
from kapso.status.reporter import StatusCallback
from kapso.workspace.layout import STATE_DIR

INTERRUPTED = Stop("interrupted", "stopped by the user")
SECONDS_TO_CLOSE_EARLY = 5


def evolve(
    *,
    output_path: str | os.PathLike[str] | None,
    resume: bool,
    iteration_evaluator: IterationEvaluator | None,
    on_status: StatusCallback | None,
    quiet: bool = False,
    stop_condition: Callable[[], bool] | None = None,
    open_toolkit: OpenToolkit,
    open_sources: OpenSources,
    **arguments: Any,
) -> SolutionResult:
    """Carry out `Kapso.evolve`. `arguments` are the options that a launch journals."""
    if iteration_evaluator is not None and not callable(iteration_evaluator):
        raise InputError("iteration_evaluator must be a function that takes one context.")
    if resume and not output_path:
        raise InputError("To resume, name the campaign's folder with -o (output_path).")
    passed = given(arguments)
    passed["iteration_evaluator"] = iteration_evaluator is not None
    url = arguments.get("initial_repo") and str(arguments["initial_repo"])
    caller = Caller(
        Console(quiet=quiet),
        open_toolkit,
        iteration_evaluator,
        on_status,
        url,
        open_sources,
        stop_condition,
    )
    with readable_failures():
        return run_blocking(run_campaign(output_path, passed, caller, resume=resume))


async def run_campaign(
    output_path: str | os.PathLike[str] | None,
    passed: Mapping[str, Any],
    caller: Caller,
    *,
    resume: bool,
) -> SolutionResult:
    """Claim the campaign's folder, and run or resume it with the `passed` options."""
    launch = None if resume else new_launch(passed)
    place = os.path.expanduser(output_path) if output_path else default_folder(passed["goal"])
    root = Path(place).resolve()
    with (
        StopListener() as stop_listener,
        claim(root, resume=resume, disposable=not output_path) as journal,
    ):
        launch = launch or resumed_launch(journal.latest(Launch), journal.find(AgentChosen), passed)
        if over := _why_nothing_to_resume(journal, launch, root):
            caller.console.say(over)
            return solution(journal, root)
        stop_listener.open(root)
        try:
            await _run(root, journal, launch, caller, stop_listener)
        except asyncio.CancelledError:
            if not stop_listener.asked:
                raise
            _carry_on()
            raise _stopped_early(root) from None
        return solution(journal, root)


async def _run(
    root: Path, journal: Journal, launch: Launch, caller: Caller, stop_listener: StopListener
) -> None:
    # Where there are experiments to deliver, a stop waits until the campaign is open.
    is_open = asyncio.Event()
    with stop_listener.cancelling(
        after=is_open if journal.history.experiments else None
    ) as listener:
        async with open_campaign(root, journal, launch, caller) as campaign:
            is_open.set()
            if stop := await _search(campaign):
                await finish(campaign, stop)
            listener.cancel()


async def finish(campaign: Campaign, stop: Stop) -> None:
    """Close the campaign. After one Ctrl-C that is hurried, and after another it only delivers."""
    if stop.reason in ("interrupted", "waiting_for_user"):
        campaign.budget.hurry(SECONDS_TO_CLOSE_EARLY)
    campaign.context.progress.enter("confirming")
    try:
        await close(campaign, stop)
    except asyncio.CancelledError:
        _carry_on()
        campaign.budget.hurry(0)
        await close(campaign, INTERRUPTED)


async def _search(campaign: Campaign) -> Stop | None:
    """Run the experiments, and return why they ended.

    Return None to leave them to an external agent.
    """
    try:
        await report_unsteady_outputs(campaign.context, campaign.evaluation_service)
        if campaign.context.journal.was_inconclusive and campaign.selection.agent:
            await campaign.significance.strengthen_lead()  # A lead is worth more than a new try.
        await campaign.check_target()
        if campaign.selection.agent is None:
            return campaign.stop
        if not campaign.stop and (refusal := campaign.budget.refusal()):
            campaign.context.progress.say(_nothing_starts(refusal.detail))
        campaign.context.progress.enter("experimenting")
        return await WorkerPool(campaign).run()
    except asyncio.CancelledError:
        campaign.context.progress.say("Stopping, to deliver the best so far.")
        _carry_on()
        return INTERRUPTED


def _carry_on() -> None:
    """Clear the cancellation that Ctrl-C caused. It ends the search, and not the delivery."""
    if task := asyncio.current_task():
        task.uncancel()


def _stopped_early(root: Path) -> KapsoError:
    detail = "Stopped before the first experiment, so there is no result. Go on with --resume."
    with suppress(FileNotFoundError):
        file = root / STATE_DIR / STATUS_FILE
        ending = {"state": "done", "stopped_reason": "interrupted", "detail": detail}
        Status.model_validate_json(file.read_bytes()).model_copy(update=ending).write(file)
    return KapsoError(detail)


def _why_nothing_to_resume(journal: Journal, launch: Launch, root: Path) -> str | None:
    """Return why a resume has nothing to do, if the campaign has ended and nothing has changed."""
    if (outcome := journal.find(Outcome)) is None:
        return None
    reason, earlier = outcome.stopped_reason, journal.latest(Launch)
    if reason == "goal_achieved":
        return (
            "The target is met, so this campaign is over. To go further, start another from its "
            f"result, with --initial-repo {shlex.quote(str(root))} and a new goal."
        )
    if reason in BUDGET_STOPS and settings_of(launch).budget == settings_of(earlier).budget:
        return _nothing_starts(outcome.stop_detail)
    if reason in ("waiting_for_user", "finished") and launch == earlier:
        return f"Nothing has changed since the campaign stopped: {outcome.stop_detail}."
    return None


def _nothing_starts(why: str) -> str:
    return f"No experiment can start: {why}. Each budget counts from the first launch."
