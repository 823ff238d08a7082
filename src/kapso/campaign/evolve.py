"""A campaign from its arguments to its result."""

import asyncio
import errno
import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pygit2 import GitError

from kapso.campaign.arguments import given, new_launch, resumed_launch, settings_of
from kapso.campaign.budget import Budget, Stop
from kapso.campaign.closing import close
from kapso.campaign.core import Campaign
from kapso.campaign.crew import Crew, hire
from kapso.campaign.folder import claim, default_folder
from kapso.campaign.origin import open_workspace
from kapso.campaign.pool import WorkerPool
from kapso.campaign.preparation import prepare
from kapso.campaign.progress import Progress, StatusCallback
from kapso.campaign.result import SolutionResult, solution
from kapso.campaign.site import Site
from kapso.config import Config
from kapso.errors import InputError, KapsoError
from kapso.evaluation.callback import IterationEvaluator
from kapso.journal.launch import AgentChosen, Launch, Outcome
from kapso.journal.status import STATUS_FILE
from kapso.journal.store import Journal
from kapso.report.console import Console
from kapso.report.text import table
from kapso.runtime.blocking import run_blocking
from kapso.runtime.process import ProcessRunner
from kapso.workspace.layout import STATE_DIR

INTERRUPTED = Stop("interrupted", "stopped by the user")
SECONDS_AFTER_INTERRUPT = 5


def evolve(
    *,
    output_path: str | os.PathLike[str] | None,
    resume: bool,
    iteration_evaluator: IterationEvaluator | None,
    on_status: StatusCallback | None,
    quiet: bool,
    **arguments: Any,
) -> SolutionResult:
    if iteration_evaluator is not None and not callable(iteration_evaluator):
        raise InputError("iteration_evaluator must be a function that takes one context.")
    if resume and not output_path:
        raise InputError("To resume, name the campaign's folder with -o (output_path).")
    passed = given(arguments)
    passed["iteration_evaluator"] = iteration_evaluator is not None
    launch = None if resume else new_launch(passed)
    try:
        root = (
            Path(output_path).expanduser().resolve()
            if output_path
            else default_folder(passed["goal"])
        )
        url = arguments["initial_repo"] and str(arguments["initial_repo"])
        run = _Run(root, url, iteration_evaluator, on_status, Console(quiet=quiet))
        return run_blocking(run.start(launch, passed, disposable=not output_path))
    except (OSError, GitError) as error:
        full = getattr(error, "errno", None) == errno.ENOSPC or any(
            words in str(error) for words in ("disk is full", "No space left")
        )
        remedy = "Free some disk space" if full else "Put that right"
        raise KapsoError(
            f"{error}. {remedy}; a campaign that had begun goes on with --resume."
        ) from error


@dataclass(frozen=True)
class _Run:
    root: Path
    url: str | None
    callback: IterationEvaluator | None
    on_status: StatusCallback | None
    console: Console

    async def start(
        self, launch: Launch | None, passed: dict[str, Any], *, disposable: bool
    ) -> SolutionResult:
        with claim(self.root, resume=launch is None, disposable=disposable) as journal:
            launch = launch or resumed_launch(
                journal.latest(Launch), journal.find(AgentChosen), passed
            )
            config = settings_of(launch)
            if not _is_over(journal, config):
                with self.console.live():
                    await self._conduct(journal, launch, config)
            return solution(journal, self.root)

    async def _conduct(self, journal: Journal, launch: Launch, config: Config) -> None:
        async with ProcessRunner(config.limits) as runner:
            crew = hire(launch, config, journal.find(AgentChosen), runner)
            journal.append(launch, crew.chosen)
            who = " ".join(filter(None, [crew.chosen.agent, crew.chosen.model]))
            self.console.say(
                table([("Campaign", str(self.root)), ("Agent", f"{who} ({crew.chosen.why})")])
            )
            budget = Budget(config.budget, journal)
            status_file = self.root / STATE_DIR / STATUS_FILE
            progress = Progress(journal, budget, status_file, self.console, self.on_status)
            async with progress.beating(), crew.model or nullcontext():
                workspace, python = await open_workspace(
                    self.root, journal, runner, self.url, progress.say
                )
                site = Site(journal, config, workspace, runner, python, progress)
                campaign = await prepare(site, budget, crew, self.callback)
                await _close(campaign, await _search(campaign, crew))


async def _search(campaign: Campaign, crew: Crew) -> Stop:
    try:
        await campaign.referee.probe()
        await campaign.check_target()
        campaign.site.progress.enter("experimenting")
        return await WorkerPool(campaign, crew.agent, crew.workers).run()
    except asyncio.CancelledError:
        campaign.site.progress.say("Stopping, to deliver the best so far.")
        _carry_on(campaign, SECONDS_AFTER_INTERRUPT)
        return INTERRUPTED


async def _close(campaign: Campaign, stop: Stop) -> None:
    campaign.site.progress.enter("confirming")
    try:
        await close(campaign, stop)
    except asyncio.CancelledError:
        _carry_on(campaign, 0)
        await close(campaign, INTERRUPTED)


def _carry_on(campaign: Campaign, seconds: float) -> None:
    """Ctrl-C arrives as a cancellation. It ends the search, not the delivery."""
    if task := asyncio.current_task():
        task.uncancel()
    campaign.budget.hurry(seconds)


def _is_over(journal: Journal, config: Config) -> bool:
    """The campaign has ended, and a resume brings nothing that would let it go on."""
    if (outcome := journal.find(Outcome)) is None:
        return False
    if outcome.stopped_reason in ("max_iterations", "budget_exhausted"):
        return config.budget == settings_of(journal.latest(Launch)).budget
    return outcome.stopped_reason == "goal_achieved"
