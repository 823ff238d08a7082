"""`open_campaign` assembles a campaign, new or resumed, up to where experiments can start."""

import errno
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pygit2 import GitError

from kapso.agents.base import SupportsAsk
from kapso.agents.model_session import ModelSession
from kapso.brief.brief import ContextManager
from kapso.budget import Budget, metered_question
from kapso.campaign.closing import closing_needs, repeat_settings
from kapso.campaign.context import CampaignContext, with_cloned_evaluation
from kapso.campaign.core import Campaign
from kapso.campaign.progress import Progress
from kapso.campaign.result import describe
from kapso.campaign.setup.agent_selection import AgentSelection, select_agents
from kapso.campaign.setup.arguments import settings_of
from kapso.campaign.setup.baseline import BaselineRunner, MeasuredBaseline
from kapso.campaign.setup.baseline_repeats import settle_bounds
from kapso.campaign.setup.comparability import (
    refuse_averaged_scores,
    refuse_changed_inputs,
    watch_inputs,
)
from kapso.campaign.setup.evaluator_writer import EvaluatorWriter
from kapso.campaign.setup.starting_code import open_workspace
from kapso.campaign.sources import ContextSources, OpenSources
from kapso.campaign.tasks import TaskBuilder
from kapso.campaign.tool_access import OpenToolkit, Toolkit
from kapso.campaign.tunable import check_before_baseline
from kapso.errors import InputError, KapsoError
from kapso.formatting import counted, number, table
from kapso.journal.launch import AgentChosen, Launch, Origin
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, EvaluatorSpec
from kapso.journal.status import STATUS_FILE
from kapso.journal.store import Journal
from kapso.runtime.process import ProcessRunner
from kapso.scoring.audit import Auditor
from kapso.scoring.callback import IterationEvaluator
from kapso.scoring.service import EvaluatorSet
from kapso.scoring.significance import SignificanceTest
from kapso.status.console import Console
from kapso.status.reporter import StatusCallback
from kapso.text import is_text, printable
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.layout import DATA_DIR, STATE_DIR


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
    """The caller will only deliver the best so far, which it may do after the data has changed."""


@asynccontextmanager
async def open_campaign(
    root: Path, journal: Journal, launch: Launch, caller: Caller
) -> AsyncIterator[Campaign]:
    """Open the campaign in `root`, with its processes and models, and close those afterwards."""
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
        needs = partial(closing_needs, journal, config, can_audit=selection.can_audit)
        budget = Budget(config.budget, journal, needs)
        progress = Progress(
            journal, budget, root / STATE_DIR / STATUS_FILE, console, caller.on_status
        )
        await stack.enter_async_context(progress.reporting())
        for client in selection.models:
            await stack.enter_async_context(client)
        metering = partial(metered_question, journal, budget, progress.notice)
        model = None
        if selection.model:
            name = selection.chosen.model or selection.chosen.agent
            model = ModelSession.standalone(name, selection.model, config, runner, metering)
        sources = ContextSources(journal)
        if caller.open_sources:
            opening = caller.open_sources(
                journal, config, model.ask if model else None, progress.say
            )
            sources = await stack.enter_async_context(opening)
        workspace, python = await open_workspace(
            root, journal, runner, caller.url, sources.starter_repository, progress.say
        )
        local, origin = with_cloned_evaluation(journal.latest(Launch), root), journal.latest(Origin)
        environment = ExecutionEnvironment(
            local, origin, config, workspace, runner, python, progress.say
        )
        context = CampaignContext(journal, environment, budget, progress)
        await watch_inputs(context)
        cluster = None
        if launch.ray:
            from kapso.scoring.cluster.ray_backend import open_ray_backend

            opening_ray = open_ray_backend(environment, launch.ray, progress.say)
            cluster = await stack.enter_async_context(opening_ray)
        await context.sandbox.self_check()
        # From here on, the model is kept from the campaign's files and secrets too.
        model = model and replace(
            model, empty_shell=environment.empty_shell, redact=context.sandbox.redact
        )
        baseline_runner = BaselineRunner(context, model, caller.callback, cluster)
        if BASELINE not in journal.history.results:
            baseline = await _measure_baseline(baseline_runner, selection)
            await baseline_runner.freeze(await baseline_runner.tested(baseline))
        yield await _assemble(baseline_runner, selection, model, toolkit, sources, caller)


@contextmanager
def readable_failures() -> Iterator[None]:
    """Turn an error of the disk or of git into a `KapsoError` that names the remedy."""
    try:
        yield
    except (OSError, GitError) as error:
        is_full = getattr(error, "errno", None) == errno.ENOSPC or any(
            sign in str(error) for sign in ("disk is full", "No space left")
        )
        remedy = "Free some disk space" if is_full else "Put that right"
        raise KapsoError(
            f"{error}. {remedy}; a campaign that had begun goes on with --resume."
        ) from error


async def _measure_baseline(runner: BaselineRunner, selection: AgentSelection) -> MeasuredBaseline:
    """Measure with the user's evaluator, or else with a judge, or else with one an agent writes."""
    context = runner.context
    spec = runner.find(context.baseline)
    check_before_baseline(context, selection, spec)
    if spec is None and selection.mode.judge:
        spec = await runner.criteria()
    if spec:
        context.progress.enter("measuring the baseline")
        context.progress.say(
            f"Measuring the baseline{f' with {spec.command}' if spec.command else ''}"
        )
        return await runner.measure(context.baseline, spec)
    if selection.agent is None:
        raise InputError(
            "There is no evaluator. Add an evaluate.py, or give --eval-dir or --eval-command."
        )
    terms = await runner.goal_reader.terms_for_new_evaluator()
    context.progress.enter("writing the evaluator")
    context.progress.say("There is no evaluator, so the agent writes one first.")
    briefs = _briefs(context, EditRules())
    return await EvaluatorWriter(runner, terms, selection.agent, briefs).write()


async def _assemble(
    runner: BaselineRunner,
    selection: AgentSelection,
    model: ModelSession | None,
    toolkit: Toolkit | None,
    sources: ContextSources,
    caller: Caller,
) -> Campaign:
    """Build the campaign on a journaled baseline, and print its contract."""
    context, journal = runner.context, runner.context.journal
    objective = journal.latest(Objective)
    if not (objective.timed or objective.has_timed_constraint):  # It would slow timed runs.
        for client in selection.models:
            client.warm_up()
    spec = journal.latest(EvaluatorSpec)
    await refuse_averaged_scores(context, runner.service(EvaluatorSet(spec)))
    evaluators = await runner.with_holdout(EvaluatorSet(spec))
    if not caller.only_closes:  # Closing screens nothing, and must work after the data has changed.
        evaluators = await runner.with_screen(evaluators)
    service, settings = runner.service(evaluators), repeat_settings(journal, context.config)
    if not context.history.experiments:
        await SignificanceTest(objective, context.history, service, settings).probe()
        await settle_bounds(context, service)
        objective = journal.latest(Objective)
    rules = context.edit_rules(
        objective, spec, evaluators.screen.files if evaluators.screen else ()
    )
    auditing = model if selection.mode.audit and not spec.criteria else None
    campaign = Campaign(
        context,
        selection,
        TaskBuilder(context, service, rules, _briefs(context, rules), toolkit, sources, model),
        service,
        SignificanceTest(objective, context.history, service, settings),
        Auditor(journal, context.environment, auditing, context.progress.event),
        caller.stop_condition,
    )
    context.budget.begin_search()
    context.progress.say(_contract_table(campaign))
    context.progress.event(describe(context.history, BASELINE))
    return campaign


def _briefs(context: CampaignContext, rules: EditRules) -> ContextManager:
    launch = context.launch
    return ContextManager(
        goal=launch.goal,
        context="\n\n".join(filter(None, [*launch.context, launch.additional_context])),
        rules=rules,
        history=context.history,
        redact=context.sandbox.redact,
        data_dir=Path(launch.data_dir) if launch.data_dir else None,
        hidden=context.environment.hidden,
    )


def _measurement_rows(campaign: Campaign) -> list[tuple[str, str]]:
    """Return the contract's lines on the tests, and on what the noise lets a comparison show."""
    tests = campaign.context.launch.test_command
    if tests and campaign.evaluation_service.tests.is_put_off:
        tests += " (slow, so run only for code that would become the best)"
    rows = [("Tests", tests), ("Noise", campaign.significance.forecast())]
    return [(label, text) for label, text in rows if text]


def _contract_table(campaign: Campaign) -> str:
    selection, rules = campaign.selection, campaign.tasks.rules
    config, limits = campaign.context.config, campaign.budget.limits
    caps = [
        counted(limits.max_iterations, "experiment"),
        counted(limits.max_evaluations, "evaluation")
        if limits.max_evaluations
        else "any number of evaluations",
        counted(limits.time_budget_minutes, "minute")
        if limits.time_budget_minutes
        else "no time budget",
        f"${limits.cost_budget:g}" if limits.cost_budget else "no cost budget",
    ]
    each = f"{number(campaign.evaluation_service.timeout())} s for an evaluation"
    if selection.agent:
        each += f", {counted(config.agents.deadline_minutes, 'minute')} for an agent"
        each += f", {selection.workers} at a time"
    network = "network access is allowed" if config.sandbox.network else "no network access"
    if not config.sandbox.network and isinstance(selection.agent, SupportsAsk):
        network += ", except for the agent's program"
    absent = () if campaign.context.launch.data_dir else (DATA_DIR,)
    protected = (each.removeprefix("/") for each in rules.protected() if each not in absent)
    rows = [
        ("Objective", campaign.objective.describe()),
        *[("", f"(as read from {campaign.objective.source})")] * bool(campaign.objective.source),
        *(("Criterion", text) for text in campaign.evaluation_service.evaluators.main.criteria),
        ("Limits", ", ".join(caps)),
        ("", each),
        *_measurement_rows(campaign),
        ("Protected", ", ".join(dict.fromkeys(protected))),
        ("Python", campaign.context.journal.latest(Origin).python),
        ("Sandbox", f"on; {network}" if config.sandbox.enabled else "off"),
    ]
    return table(rows)
