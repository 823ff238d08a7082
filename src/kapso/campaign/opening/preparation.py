"""Brings a campaign, new or resumed, to where experiments can start."""

from functools import partial
from pathlib import Path

from kapso.agents.base import Adviser
from kapso.agents.consultant import Consultant
from kapso.campaign.assignments import Assignments
from kapso.campaign.budget import Budget
from kapso.campaign.closing import closing_runs
from kapso.campaign.core import Campaign
from kapso.campaign.counsel import Counsel
from kapso.campaign.library import Library
from kapso.campaign.opening.authoring import Author
from kapso.campaign.opening.averaged import refuse_averaged_scores
from kapso.campaign.opening.baseline import Examiner, Opening
from kapso.campaign.opening.bounds import settle_bounds
from kapso.campaign.opening.contract import Contract
from kapso.campaign.opening.crew import Crew
from kapso.campaign.result import describe
from kapso.campaign.scoring.auditor import Auditor
from kapso.campaign.scoring.bench import Bench
from kapso.campaign.scoring.lab import Lab
from kapso.campaign.scoring.permissions import edit_rules
from kapso.campaign.site import Site
from kapso.campaign.toolkit import Toolkit
from kapso.campaign.tunable import check_before_baseline
from kapso.errors import InputError
from kapso.evaluation.callback import IterationEvaluator
from kapso.evaluation.referee import Referee
from kapso.evaluation.rules import EditRules
from kapso.journal.evaluator import EvaluatorSpec
from kapso.journal.launch import Origin
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE
from kapso.memory.context import ContextManager
from kapso.report.text import number, table


async def prepare(
    site: Site,
    budget: Budget,
    crew: Crew,
    callback: IterationEvaluator | None,
    toolkit: Toolkit | None,
    library: Library,
    remote: Bench | None,
    *,
    only_closes: bool,
) -> Campaign:
    await site.sandbox.self_check()
    consultant = counsel = None
    if crew.counsel:
        name = crew.chosen.model or crew.chosen.agent
        consultant = Consultant(name, crew.counsel, site.empty_shell, site.sandbox.redact)
        counsel = Counsel(consultant, site.journal, budget, site.progress.notice)
    examiner = Examiner(site, budget, counsel, Contract(site, counsel), callback, remote)
    if BASELINE not in site.history.results:
        opening = await _opening(examiner, crew)
        await site.workspace.flush()
        examiner.freeze(opening)
    objective = site.journal.latest(Objective)
    if not (objective.timed or objective.has_timed_constraint):  # it would slow timed runs
        for model in crew.models:
            model.warm_up()
    spec = site.journal.latest(EvaluatorSpec)
    lab = examiner.lab(spec)
    await refuse_averaged_scores(site, lab)
    await examiner.add_holdout(lab)
    if not only_closes:  # Closing screens nothing, and must work after the data has changed.
        await examiner.add_screen(lab)
    rules = edit_rules(site, objective, spec, lab.screen_spec.files if lab.screen_spec else ())
    if not site.history.experiments:
        await _referee(site, lab).probe()
        await settle_bounds(site, lab)
    assignments = Assignments(
        site, budget, lab, rules, _briefs(site, rules), toolkit, library, consultant
    )
    auditor = Auditor(site, counsel if crew.mode.audit and not spec.criteria else None)
    campaign = Campaign(assignments, crew, _referee(site, lab), auditor)
    budget.audits = auditor.is_on
    budget.closing_runs = partial(closing_runs, campaign)
    site.progress.say(_terms(campaign))
    site.progress.event(describe(site.history, BASELINE))
    return campaign


async def _opening(examiner: Examiner, crew: Crew) -> Opening:
    site = examiner.site
    spec = examiner.find(site.baseline)
    check_before_baseline(site, crew, spec)
    if spec:
        return await _measured(examiner, spec)
    if crew.mode.judge and (judged := await examiner.criteria()):
        return await _measured(examiner, judged)
    if crew.agent is None:
        raise InputError(
            "There is no evaluator. Add an evaluate.py, or give --eval-dir or --eval-command."
        )
    terms = await examiner.contract.terms_for_new_evaluator()
    site.progress.enter("writing the evaluator")
    site.progress.say("There is no evaluator, so the agent writes one first.")
    return await Author(examiner, terms, crew.agent, _briefs(site, EditRules())).write()


async def _measured(examiner: Examiner, spec: EvaluatorSpec) -> Opening:
    site = examiner.site
    site.progress.enter("measuring the baseline")
    site.progress.say(f"Measuring the baseline{f' with {spec.command}' if spec.command else ''}")
    return await examiner.open(site.baseline, spec)


def _referee(site: Site, lab: Lab) -> Referee:
    settings = site.config.evaluation
    if lab.spec.criteria:  # each repeat is a model call, so keep them few
        settings = settings.model_copy(update={"slow_seconds": 0})
    return Referee(site.journal.latest(Objective), site.history, lab, settings)


def _briefs(site: Site, rules: EditRules) -> ContextManager:
    launch = site.launch
    return ContextManager(
        goal=launch.goal,
        context="\n\n".join(filter(None, [*launch.context, launch.additional_context])),
        rules=rules,
        history=site.history,
        redact=site.sandbox.redact,
        data_dir=Path(launch.data_dir) if launch.data_dir else None,
        hidden=site.hidden,
    )


def _terms(campaign: Campaign) -> str:
    crew, rules = campaign.crew, campaign.assignments.rules
    config, limits = campaign.site.config, campaign.budget.limits
    caps = [
        f"{limits.max_iterations} experiments",
        f"{limits.max_evaluations or 'any number of'} evaluations",
        f"{limits.time_budget_minutes:g} minutes"
        if limits.time_budget_minutes
        else "no time budget",
        f"${limits.cost_budget:g}" if limits.cost_budget else "no cost budget",
    ]
    each = f"{number(campaign.lab.timeout())} s for an evaluation"
    if crew.agent:
        each += (
            f", {config.agents.deadline_minutes:g} minutes for an agent, {crew.workers} at a time"
        )
    network = "with" if config.sandbox.network else "without"
    online = not config.sandbox.network and isinstance(crew.agent, Adviser)
    network += " network, except for the agent's program" if online else " network"
    rows = [
        ("Objective", campaign.objective.describe()),
        *[("Read from", campaign.objective.source)] * bool(campaign.objective.source),
        *(("Criterion", text) for text in campaign.lab.spec.criteria),
        ("Limits", ", ".join(caps)),
        ("", each),
        ("Protected", ", ".join(dict.fromkeys(rules.protected()))),
        ("Python", campaign.site.journal.latest(Origin).python),
        ("Sandbox", f"on, {network}" if config.sandbox.enabled else "off"),
    ]
    return table(rows)
