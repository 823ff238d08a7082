"""The task builder makes what an agent gets for one experiment: its brief, tools and limits."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from kapso.agents.base import Task
from kapso.agents.model_session import ModelSession, metered_by
from kapso.brief.brief import Brief, ContextManager
from kapso.brief.repo_memory import RepoMemory
from kapso.budget import CampaignMeter
from kapso.campaign.commands.steering import take_hints
from kapso.campaign.context import CampaignContext
from kapso.campaign.setup.agent_selection import runs_tuner
from kapso.campaign.sources import ContextSources
from kapso.campaign.submission import breach, gather, leave_note
from kapso.campaign.tool_access import ResearchAccess, ToolAccess, Toolkit
from kapso.errors import InputError, OutOfBudget
from kapso.journal.launch import AgentChosen
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment, Measurement, Request
from kapso.scoring.service import EvaluationService
from kapso.text import clip, one_line
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.session import ExperimentSession

MOST_OPEN_REQUESTS = 5


@dataclass(frozen=True)
class TaskBuilder:
    """Builds each experiment's `Task`, and serves the calls that its tools make."""

    context: CampaignContext
    evaluation_service: EvaluationService
    rules: EditRules
    briefs: ContextManager
    toolkit: Toolkit | None
    sources: ContextSources
    model: ModelSession | None
    """For the research tools."""

    async def build(
        self,
        experiment: Experiment,
        worktree: ExperimentSession,
        meter: CampaignMeter,
        announce: Callable[[str], None],
    ) -> Task:
        """Return the task for the agent that will edit `worktree`."""
        context, toolkit = self.context, self.toolkit
        evaluate = partial(self.trial, experiment, worktree)
        access = ToolAccess(
            experiment=experiment,
            history=context.history,
            objective=context.journal.latest(Objective),
            evaluate=evaluate,
            diff=self._diff,
            repo_memory=partial(self.repo_memory, experiment.parent),
            leave_note=partial(leave_note, context, experiment.id),
            request_from_user=partial(self._request, experiment.id),
            redact=context.sandbox.redact,
            providers=self.sources.providers,
            opened=partial(self.sources.record, experiment.id, "opened"),
            research=ResearchAccess(
                context.config, self.model and replace(self.model, metering=metered_by(meter))
            )
            if context.config.sandbox.network
            else None,
        )
        tools = toolkit.tools(access) if toolkit else ()
        return Task(
            id=experiment.id,
            parent=experiment.parent,
            worktree=worktree.path,
            files=list(context.workspace.files(worktree.commit)),
            brief=self.brief(experiment, worktree),
            rules=self.rules,
            objective=access.objective,
            history=context.history,
            seed=context.seed_for(experiment.id),
            shell=await context.environment.agent_shell(
                worktree, context.budget.worker_of(experiment.id)
            ),
            meter=meter,
            evaluate=evaluate,
            evaluations=experiment.trials or context.budget.trials_for(experiment.id),
            announce=announce,
            tools=tools,
            serve_tools=partial(toolkit.serve, tools) if toolkit else nullcontext,
            transcribe=partial(context.transcribe, experiment.id),
            dollars=context.budget.dollars_for_one(),
            tune=context.launch.tune,
        )

    def brief(self, experiment: Experiment, worktree: ExperimentSession) -> Brief:
        """Return what the agent is told, with any hints that the user has given meanwhile."""
        context, spec = self.context, self.evaluation_service.evaluators.main
        for hint in take_hints(context.workspace.root, context.journal, context.sandbox.redact):
            context.progress.event(
                f"Hint, from experiment {experiment.id} on: {one_line(hint.text)}"
            )
        return self.briefs.brief(
            experiment,
            worktree.path,
            list(context.workspace.files(worktree.commit)),
            context.journal.latest(Objective),
            evaluator=spec.command,
            evaluator_file=spec.script,
            tests=context.launch.test_command,
            repo_memory=partial(self.repo_memory, experiment.parent),
            advice=experiment.advice,
            consult=partial(self.sources.consult, experiment),
            answers=context.replies.for_brief(experiment.id),
            invites_ranges=not spec.criteria
            and runs_tuner(
                context.journal.latest(AgentChosen), context.config.mode(context.launch.mode)
            ),
        )

    async def trial(self, experiment: Experiment, worktree: ExperimentSession) -> Measurement:
        """Score work in progress. It counts against the budget, and decides nothing."""
        context = self.context
        if not context.budget.affordable() or context.budget.trials_for(experiment.id) == 0:
            raise OutOfBudget("the budget has no more evaluations for this experiment")
        work = gather(context, worktree, self.rules)
        commit = context.workspace.commit(worktree.commit, work.changes, "Work in progress")
        if reason := breach(
            context, self.rules, work, context.history.commit_of(experiment.parent), commit
        ):
            return Measurement(failure=reason, cheated=True)
        return await self.evaluation_service.evaluate(experiment.id, "trial", commit)

    def repo_memory(self, experiment: int) -> RepoMemory:
        """Return what is known about an experiment's code."""
        workspace, commit = self.context.workspace, self.context.history.commit_of(experiment)
        content_id = partial(workspace.content_id, commit)
        return RepoMemory.of(
            self.context.history, experiment, content_id, list(workspace.files(commit))
        )

    def _diff(self, id_: int) -> str:
        context = self.context
        return context.workspace.diff(
            context.history.commit_of(context.history.experiments[id_].parent),
            context.history.commit_of(id_),
        )

    def _request(self, experiment: int, *texts: str) -> int:
        """Journal an agent's request to the user, and return its id."""
        journal = self.context.journal
        key, hit, tried, fix, next_steps = (
            clip(self.context.sandbox.redact(text), 2000) for text in texts
        )
        own = journal.inbox.open_for(experiment)
        if same := [request for request in own if request.key == key]:
            return same[0].id
        if len(own) >= MOST_OPEN_REQUESTS:
            raise InputError("You have enough requests open. End your turn now.")
        id_ = len(journal.inbox.requests) + 1
        journal.append(
            Request(
                id=id_,
                experiment=experiment,
                key=key,
                hit=hit,
                tried=tried,
                fix=fix,
                next_steps=next_steps,
            )
        )
        self.context.progress.event(
            f"Experiment {experiment} asks you for {one_line(key)} (request {id_})"
        )
        return id_
