"""Opens a campaign with everything that it runs on, for whichever driver is to take it."""

import errno
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pygit2 import GitError

from kapso.agents.base import SupportsAsk
from kapso.agents.model_session import ModelSession
from kapso.brief.brief import ContextManager
from kapso.budget import Budget, metered_question
from kapso.campaign.closing import closing_runs
from kapso.campaign.context import CampaignContext
from kapso.campaign.core import Campaign
from kapso.campaign.progress import Progress
from kapso.campaign.result import describe
from kapso.campaign.setup.agent_selection import AgentSelection, select_agents
from kapso.campaign.setup.arguments import settings_of
from kapso.campaign.setup.averaged import refuse_averaged_scores
from kapso.campaign.setup.baseline import BaselineRunner, MeasuredBaseline
from kapso.campaign.setup.data_check import refuse_changed_inputs, watch_inputs
from kapso.campaign.setup.evaluator_writer import EvaluatorWriter
from kapso.campaign.setup.goal import GoalReader
from kapso.campaign.setup.relative_bounds import settle_bounds
from kapso.campaign.setup.starting_code import open_workspace
from kapso.campaign.sources import ContextSources, OpenSources
from kapso.campaign.tasks import TaskBuilder
from kapso.campaign.tool_access import OpenToolkit, Toolkit
from kapso.campaign.tunable import check_before_baseline
from kapso.errors import InputError, KapsoError
from kapso.formatting import number, table
from kapso.journal.launch import AgentChosen, Launch, Origin
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, EvaluatorSpec
from kapso.journal.status import STATUS_FILE
from kapso.journal.store import Journal
from kapso.runtime.process import ProcessRunner
from kapso.scoring.audit import Auditor
from kapso.scoring.backend import EvaluationBackend
from kapso.scoring.callback import IterationEvaluator
from kapso.scoring.permissions import edit_rules
from kapso.scoring.service import EvaluationService
from kapso.scoring.significance import SignificanceTest
from kapso.status.console import Console
from kapso.status.reporter import StatusCallback
from kapso.text import is_text, printable
from kapso.workspace.edit_rules import EditRules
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
    open_sources: OpenSources | None = None
    stop_condition: Callable[[], bool] | None = None
    only_closes: bool = False
    """It only delivers what is established, which it may also do after the data has changed."""


@asynccontextmanager
async def open_campaign(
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
        selection = select_agents(launch, config, journal.find(AgentChosen), runner)
        toolkit = None
        if caller.open_toolkit:
            toolkit = await stack.enter_async_context(caller.open_toolkit(config.tools, runner))
        journal.append(launch, selection.chosen)
        who = " ".join(filter(None, [selection.chosen.agent, selection.chosen.model]))
        console.say(table([("Campaign", str(root)), ("Agent", f"{who} ({selection.chosen.why})")]))
        budget = Budget(config.budget, journal)
        progress = Progress(
            journal, budget, root / STATE_DIR / STATUS_FILE, console, caller.on_status
        )
        await stack.enter_async_context(progress.reporting())
        for model in selection.models:
            await stack.enter_async_context(model)
        sources = ContextSources(journal)
        if caller.open_sources:
            metering = partial(metered_question, journal, budget, progress.notice)
            guide = selection.counsel and ModelSession.standalone(
                who, selection.counsel, config, runner, metering
            )
            ask = guide.ask if guide else None
            opening = caller.open_sources(journal, config, ask, progress.say)
            sources = await stack.enter_async_context(opening)
        workspace, python = await open_workspace(
            root, journal, runner, caller.url, sources.starter_repository, progress.say
        )
        context = CampaignContext(journal, config, workspace, runner, python, progress)
        await watch_inputs(context)
        remote = None
        if launch.ray:
            from kapso.scoring.cluster import open_ray_backend

            remote = await stack.enter_async_context(open_ray_backend(context, launch.ray))
        campaign = await prepare(
            context,
            budget,
            selection,
            caller.callback,
            toolkit,
            sources,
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


async def prepare(
    context: CampaignContext,
    budget: Budget,
    selection: AgentSelection,
    callback: IterationEvaluator | None,
    toolkit: Toolkit | None,
    sources: ContextSources,
    remote: EvaluationBackend | None,
    *,
    only_closes: bool,
) -> Campaign:
    await context.sandbox.self_check()
    session = counsel = None
    if selection.counsel:
        name = selection.chosen.model or selection.chosen.agent
        metering = partial(metered_question, context.journal, budget, context.progress.notice)
        session = counsel = ModelSession(
            name, selection.counsel, context.empty_shell, context.sandbox.redact, metering
        )
    baseline_runner = BaselineRunner(
        context, budget, counsel, GoalReader(context, counsel), callback, remote
    )
    if BASELINE not in context.history.results:
        opening = await _opening(baseline_runner, selection)
        await context.workspace.flush()
        baseline_runner.freeze(opening)
    objective = context.journal.latest(Objective)
    if not (objective.timed or objective.has_timed_constraint):  # it would slow timed runs
        for model in selection.models:
            model.warm_up()
    spec = context.journal.latest(EvaluatorSpec)
    scorer = baseline_runner.scorer(spec)
    await refuse_averaged_scores(context, scorer)
    await baseline_runner.add_holdout(scorer)
    if not only_closes:  # Closing screens nothing, and must work after the data has changed.
        await baseline_runner.add_screen(scorer)
    rules = edit_rules(
        context, objective, spec, scorer.screen_spec.files if scorer.screen_spec else ()
    )
    if not context.history.experiments:
        await _referee(context, scorer).probe()
        await settle_bounds(context, scorer)
    tasks = TaskBuilder(
        context, budget, scorer, rules, _briefs(context, rules), toolkit, sources, session
    )
    auditor = Auditor(context, counsel if selection.mode.audit and not spec.criteria else None)
    campaign = Campaign(tasks, selection, _referee(context, scorer), auditor)
    budget.audits = auditor.is_on
    budget.closing_runs = partial(closing_runs, campaign)
    context.progress.say(_terms(campaign))
    context.progress.event(describe(context.history, BASELINE))
    return campaign


async def _opening(baseline_runner: BaselineRunner, selection: AgentSelection) -> MeasuredBaseline:
    context = baseline_runner.context
    spec = baseline_runner.find(context.baseline)
    check_before_baseline(context, selection, spec)
    if spec:
        return await _measured(baseline_runner, spec)
    if selection.mode.judge and (judged := await baseline_runner.criteria()):
        return await _measured(baseline_runner, judged)
    if selection.agent is None:
        raise InputError(
            "There is no evaluator. Add an evaluate.py, or give --eval-dir or --eval-command."
        )
    terms = await baseline_runner.contract.terms_for_new_evaluator()
    context.progress.enter("writing the evaluator")
    context.progress.say("There is no evaluator, so the agent writes one first.")
    return await EvaluatorWriter(
        baseline_runner, terms, selection.agent, _briefs(context, EditRules())
    ).write()


async def _measured(baseline_runner: BaselineRunner, spec: EvaluatorSpec) -> MeasuredBaseline:
    context = baseline_runner.context
    context.progress.enter("measuring the baseline")
    context.progress.say(f"Measuring the baseline{f' with {spec.command}' if spec.command else ''}")
    return await baseline_runner.open(context.baseline, spec)


def _referee(context: CampaignContext, scorer: EvaluationService) -> SignificanceTest:
    settings = context.config.evaluation
    if scorer.spec.criteria:  # each repeat is a model call, so keep them few
        settings = settings.model_copy(update={"slow_seconds": 0})
    return SignificanceTest(context.journal.latest(Objective), context.history, scorer, settings)


def _briefs(context: CampaignContext, rules: EditRules) -> ContextManager:
    launch = context.launch
    return ContextManager(
        goal=launch.goal,
        context="\n\n".join(filter(None, [*launch.context, launch.additional_context])),
        rules=rules,
        history=context.history,
        redact=context.sandbox.redact,
        data_dir=Path(launch.data_dir) if launch.data_dir else None,
        hidden=context.hidden,
    )


def _terms(campaign: Campaign) -> str:
    selection, rules = campaign.selection, campaign.tasks.rules
    config, limits = campaign.context.config, campaign.budget.limits
    caps = [
        f"{limits.max_iterations} experiments",
        f"{limits.max_evaluations or 'any number of'} evaluations",
        f"{limits.time_budget_minutes:g} minutes"
        if limits.time_budget_minutes
        else "no time budget",
        f"${limits.cost_budget:g}" if limits.cost_budget else "no cost budget",
    ]
    each = f"{number(campaign.scorer.timeout())} s for an evaluation"
    if selection.agent:
        each += f", {config.agents.deadline_minutes:g} minutes for an agent"
        each += f", {selection.workers} at a time"
    network = "with" if config.sandbox.network else "without"
    online = not config.sandbox.network and isinstance(selection.agent, SupportsAsk)
    network += " network, except for the agent's program" if online else " network"
    rows = [
        ("Objective", campaign.objective.describe()),
        *[("Read from", campaign.objective.source)] * bool(campaign.objective.source),
        *(("Criterion", text) for text in campaign.scorer.spec.criteria),
        ("Limits", ", ".join(caps)),
        ("", each),
        ("Protected", ", ".join(dict.fromkeys(rules.protected()))),
        ("Python", campaign.context.journal.latest(Origin).python),
        ("Sandbox", f"on, {network}" if config.sandbox.enabled else "off"),
    ]
    return table(rows)
