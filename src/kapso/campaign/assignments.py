"""What an agent gets for one experiment: its brief, its tools and its limits."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from kapso.agents.base import Task
from kapso.agents.consultant import Consultant
from kapso.campaign.budget import Budget
from kapso.campaign.commands.steering import take_hints
from kapso.campaign.library import Library
from kapso.campaign.meter import CampaignMeter
from kapso.campaign.opening.crew import runs_tuner
from kapso.campaign.scoring import review
from kapso.campaign.scoring.lab import Lab
from kapso.campaign.site import Site
from kapso.campaign.toolkit import Researching, ToolAccess, Toolkit
from kapso.errors import InputError, OutOfBudget
from kapso.evaluation.rules import EditRules
from kapso.journal.inbox import Request
from kapso.journal.launch import AgentChosen
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment, Measurement, Note
from kapso.memory.brief import Brief
from kapso.memory.context import ContextManager
from kapso.memory.repo_memory import RepoMemory
from kapso.text import clip, one_line
from kapso.workspace.session import ExperimentSession

MOST_OPEN_REQUESTS = 5


@dataclass(frozen=True)
class Assignments:
    site: Site
    budget: Budget
    lab: Lab
    rules: EditRules
    briefs: ContextManager
    toolkit: Toolkit | None
    library: Library
    consultant: Consultant | None

    async def task(
        self,
        experiment: Experiment,
        desk: ExperimentSession,
        meter: CampaignMeter,
        announce: Callable[[str], None],
    ) -> Task:
        site, toolkit = self.site, self.toolkit
        evaluate = partial(self.trial, experiment, desk)
        access = ToolAccess(
            experiment=experiment,
            history=site.history,
            objective=site.journal.latest(Objective),
            evaluate=evaluate,
            diff=self._diff,
            repo_memory=partial(self.repo_memory, experiment.parent),
            leave_note=partial(self.leave_note, experiment.id),
            request_from_user=partial(self._request, experiment.id),
            redact=site.sandbox.redact,
            shelves=self.library.shelves,
            opened=partial(self.library.record, experiment.id, "opened"),
            research=Researching(site.config, self.consultant, meter)
            if site.config.sandbox.network
            else None,
        )
        tools = toolkit.tools(access) if toolkit else ()
        return Task(
            id=experiment.id,
            parent=experiment.parent,
            worktree=desk.path,
            files=list(site.workspace.files(desk.commit)),
            brief=self.brief(experiment, desk),
            rules=self.rules,
            objective=access.objective,
            history=site.history,
            seed=site.seed_for(experiment.id),
            shell=await site.agent_shell(desk, self.budget.worker_of(experiment.id)),
            meter=meter,
            evaluate=evaluate,
            evaluations=experiment.trials or self.budget.trials_for(experiment.id),
            announce=announce,
            tools=tools,
            serve_tools=partial(toolkit.serve, tools) if toolkit else nullcontext,
            transcribe=partial(site.transcribe, experiment.id),
            dollars=self.budget.dollars_for_one(),
            tune=site.launch.tune,
        )

    def brief(self, experiment: Experiment, desk: ExperimentSession) -> Brief:
        site, spec = self.site, self.lab.spec
        for hint in take_hints(site.workspace.root, site.journal, site.sandbox.redact):
            site.progress.event(f"Hint, from experiment {experiment.id} on: {one_line(hint.text)}")
        return self.briefs.brief(
            experiment,
            desk.path,
            list(site.workspace.files(desk.commit)),
            site.journal.latest(Objective),
            evaluator=spec.command,
            evaluator_file=spec.script,
            repo_memory=partial(self.repo_memory, experiment.parent),
            advice=experiment.advice,
            consult=partial(self.library.consult, experiment),
            answers=site.replies.for_brief(experiment.id),
            invites_ranges=not spec.criteria
            and runs_tuner(site.journal.latest(AgentChosen), site.config.mode(site.launch.mode)),
        )

    async def trial(self, experiment: Experiment, desk: ExperimentSession) -> Measurement:
        """Score work in progress. It counts against the budget, and decides nothing."""
        if not self.budget.affordable() or self.budget.trials_for(experiment.id) == 0:
            raise OutOfBudget("the budget has no more evaluations for this experiment")
        site = self.site
        draft = review.gather(site, desk, self.rules)
        commit = site.workspace.commit(desk.commit, draft.changes, "Work in progress")
        if breach := review.breach(
            site, self.rules, draft, site.commit_of(experiment.parent), commit
        ):
            return Measurement(failure=breach, cheated=True)
        return await self.lab.measure_commit(commit, experiment.id, "trial")

    def repo_memory(self, experiment: int) -> RepoMemory:
        workspace, commit = self.site.workspace, self.site.commit_of(experiment)
        content_id = partial(workspace.content_id, commit)
        return RepoMemory.of(
            self.site.history, experiment, content_id, list(workspace.files(commit))
        )

    def leave_note(self, experiment: int, text: str) -> None:
        self.site.journal.append(
            Note(experiment=experiment, text=one_line(self.site.sandbox.redact(text), 300))
        )

    def _diff(self, id_: int) -> str:
        site = self.site
        return site.workspace.diff(
            site.commit_of(site.history.experiments[id_].parent), site.commit_of(id_)
        )

    def _request(self, experiment: int, *texts: str) -> int:
        journal = self.site.journal
        key, hit, tried, fix, next_steps = (
            clip(self.site.sandbox.redact(text), 2000) for text in texts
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
        self.site.progress.event(
            f"Experiment {experiment} asks you for {one_line(key)} (request {id_})"
        )
        return id_
