"""Brings a campaign, new or resumed, to where experiments can start."""

from functools import partial
from pathlib import Path

from kapso.campaign.auditor import Auditor
from kapso.campaign.authoring import Author
from kapso.campaign.baseline import Examiner
from kapso.campaign.budget import Budget
from kapso.campaign.closing import closing_runs
from kapso.campaign.core import Campaign
from kapso.campaign.crew import Crew
from kapso.campaign.result import describe
from kapso.campaign.site import Site, local_repository
from kapso.evaluation.callback import IterationEvaluator
from kapso.evaluation.rules import EditRules
from kapso.journal.evaluator import EvaluatorSpec
from kapso.journal.launch import Origin
from kapso.journal.records import BASELINE
from kapso.memory.context import ContextManager
from kapso.report.text import number, table
from kapso.workspace.layout import EVALUATION_DIR


async def prepare(
    site: Site, budget: Budget, crew: Crew, callback: IterationEvaluator | None
) -> Campaign:
    await site.sandbox.self_check()
    examiner = Examiner(site, budget, crew.model, callback)
    if BASELINE not in site.history.results:
        if spec := examiner.find(site.baseline):
            site.progress.enter("measuring the baseline")
            site.progress.say(
                f"Measuring the baseline with {spec.command or 'iteration_evaluator'}"
            )
            examiner.freeze(await examiner.open(site.baseline, spec))
        else:
            site.progress.enter("writing the evaluator")
            site.progress.say("There is no evaluator, so the agent writes one first.")
            examiner.freeze(await Author(examiner, crew.agent, _briefs(site, EditRules())).write())
    spec = site.journal.latest(EvaluatorSpec)
    lab, rules = examiner.lab(spec), _rules(site, spec)
    auditor = Auditor(site, budget, crew.model if crew.audits else None)
    campaign = Campaign(site, budget, lab, rules, _briefs(site, rules), crew.strategy, auditor)
    site.progress.say(_terms(campaign, crew, rules))
    site.progress.event(describe(site.history, BASELINE))
    await examiner.add_holdout(lab)
    budget.closing_runs = partial(closing_runs, campaign)
    return campaign


def _rules(site: Site, spec: EvaluatorSpec) -> EditRules:
    launch, source = site.launch, local_repository(site.launch)
    frozen = [path for path in spec.files if not path.startswith(f"{EVALUATION_DIR}/")]
    if source and launch.eval_dir and source in Path(launch.eval_dir).parents:
        frozen.append(Path(launch.eval_dir).relative_to(source).as_posix())
    return EditRules(
        site.workspace.files(site.baseline),
        evaluator_files=frozen,
        editable=launch.editable or spec.editable,
        protect=launch.protect,
        links=site.links,
    )


def _briefs(site: Site, rules: EditRules) -> ContextManager:
    launch = site.launch
    return ContextManager(
        goal=launch.goal,
        context="\n\n".join(filter(None, [*launch.context, launch.additional_context])),
        rules=rules,
        history=site.history,
        redact=site.sandbox.redact,
        data_dir=Path(launch.data_dir) if launch.data_dir else None,
    )


def _terms(campaign: Campaign, crew: Crew, rules: EditRules) -> str:
    config, limits = campaign.site.config, campaign.budget.limits
    caps = [
        f"{limits.max_iterations} experiments",
        f"{limits.max_evaluations or 'any number of'} evaluations",
        f"{limits.time_budget_minutes:g} minutes"
        if limits.time_budget_minutes
        else "no time budget",
        f"${limits.cost_budget:g}" if limits.cost_budget else "no cost budget",
    ]
    each = (
        f"{number(campaign.lab.timeout())} s for an evaluation, "
        f"{config.agents.deadline_minutes:g} minutes for an agent, {crew.workers} at a time"
    )
    network = "with" if config.sandbox.network else "without"
    rows = [
        ("Objective", campaign.objective.describe()),
        ("Limits", ", ".join(caps)),
        ("", each),
        ("Protected", ", ".join(dict.fromkeys(rules.protected()))),
        ("Python", campaign.site.journal.latest(Origin).python),
        ("Sandbox", f"on, {network} network" if config.sandbox.enabled else "off"),
    ]
    return table(rows)
