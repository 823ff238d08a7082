"""Opens a campaign with everything that it runs on, for whichever driver is to take it."""

import errno
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pygit2 import GitError

from kapso.agents.consultant import Consultant
from kapso.campaign.budget import Budget
from kapso.campaign.core import Campaign
from kapso.campaign.counsel import Counsel
from kapso.campaign.library import Library, OpenLibrary
from kapso.campaign.opening.arguments import settings_of
from kapso.campaign.opening.crew import hire
from kapso.campaign.opening.inputs import refuse_changed_inputs, watch_inputs
from kapso.campaign.opening.origin import open_workspace
from kapso.campaign.opening.preparation import prepare
from kapso.campaign.progress import Progress
from kapso.campaign.site import Site
from kapso.campaign.toolkit import OpenToolkit
from kapso.errors import InputError, KapsoError
from kapso.evaluation.callback import IterationEvaluator
from kapso.journal.launch import AgentChosen, Launch
from kapso.journal.status import STATUS_FILE
from kapso.journal.store import Journal
from kapso.report.console import Console
from kapso.report.pulse import StatusCallback
from kapso.report.text import table
from kapso.runtime.process import ProcessRunner
from kapso.text import is_text, printable
from kapso.workspace.layout import STATE_DIR


@dataclass(frozen=True)
class Caller:
    """What the calling process brings, and no journal can hold."""

    console: Console
    open_toolkit: OpenToolkit | None = None
    callback: IterationEvaluator | None = None
    on_status: StatusCallback | None = None
    url: str | None = None
    """The repository's address as it was given, with any credentials."""
    open_library: OpenLibrary | None = None
    stop_condition: Callable[[], bool] | None = None
    only_closes: bool = False
    """It only delivers what is established, which it may also do after the data has changed."""


@asynccontextmanager
async def conduct(
    root: Path, journal: Journal, launch: Launch, caller: Caller
) -> AsyncIterator[Campaign]:
    config, console = settings_of(launch), caller.console
    # PYTHONPATH cannot name such a folder, and the evaluator would run without its guard.
    if os.pathsep in str(root) or not is_text(str(root)):
        raise InputError(
            f"A campaign cannot run in {printable(str(root))}, whose path has a colon or bytes "
            "that are not UTF-8. Name another folder with -o, or move the campaign."
        )
    if not caller.only_closes:
        await refuse_changed_inputs(root, journal, launch)
    async with AsyncExitStack() as stack:
        stack.enter_context(console.live())
        runner = await stack.enter_async_context(ProcessRunner(config.limits))
        crew = hire(launch, config, journal.find(AgentChosen), runner)
        toolkit = None
        if caller.open_toolkit:
            toolkit = await stack.enter_async_context(caller.open_toolkit(config.tools, runner))
        journal.append(launch, crew.chosen)
        who = " ".join(filter(None, [crew.chosen.agent, crew.chosen.model]))
        console.say(table([("Campaign", str(root)), ("Agent", f"{who} ({crew.chosen.why})")]))
        budget = Budget(config.budget, journal)
        progress = Progress(
            journal, budget, root / STATE_DIR / STATUS_FILE, console, caller.on_status
        )
        await stack.enter_async_context(progress.beating())
        for model in crew.models:
            await stack.enter_async_context(model)
        library = Library(journal)
        if caller.open_library:
            guide = crew.counsel and Consultant.apart(who, crew.counsel, config, runner)
            ask = Counsel(guide, journal, budget, progress.notice).ask if guide else None
            opening = caller.open_library(journal, config, ask, progress.say)
            library = await stack.enter_async_context(opening)
        workspace, python = await open_workspace(
            root, journal, runner, caller.url, library.starter_repository, progress.say
        )
        site = Site(journal, config, workspace, runner, python, progress)
        await watch_inputs(site)
        remote = None
        if launch.ray:
            from kapso.campaign.cluster import ray_bench

            remote = await stack.enter_async_context(ray_bench(site, launch.ray))
        campaign = await prepare(
            site,
            budget,
            crew,
            caller.callback,
            toolkit,
            library,
            remote,
            only_closes=caller.only_closes,
        )
        campaign.stop_condition = caller.stop_condition
        yield campaign


@contextmanager
def readable_failures() -> Iterator[None]:
    try:
        yield
    except (OSError, GitError) as error:
        signs = ("disk is full", "No space left")
        full = getattr(error, "errno", None) == errno.ENOSPC or any(
            sign in str(error) for sign in signs
        )
        remedy = "Free some disk space" if full else "Put that right"
        raise KapsoError(
            f"{error}. {remedy}; a campaign that had begun goes on with --resume."
        ) from error
