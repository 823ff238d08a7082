"""Ask, run, tell: the campaign hands out experiments and takes back their results."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kapso.agents.base import Report, Task
from kapso.campaign import review
from kapso.campaign.auditor import Auditor
from kapso.campaign.budget import Budget, Stop
from kapso.campaign.lab import Lab
from kapso.campaign.meter import CampaignMeter
from kapso.campaign.result import describe
from kapso.campaign.site import Site
from kapso.errors import OutOfBudget
from kapso.evaluation.referee import Referee
from kapso.evaluation.rules import EditRules
from kapso.journal.launch import AgentChosen, Promotion
from kapso.journal.objective import Objective
from kapso.journal.records import (
    BASELINE,
    Experiment,
    ExperimentStatus,
    Measurement,
    Result,
    Submission,
)
from kapso.memory.context import ContextManager
from kapso.search.base import SearchStrategy
from kapso.text import one_line
from kapso.workspace.session import ExperimentSession


class Campaign:
    """Everything that it knows is in the journal, so any driver can pick it up at any point."""

    def __init__(
        self,
        site: Site,
        budget: Budget,
        lab: Lab,
        rules: EditRules,
        briefs: ContextManager,
        strategy: SearchStrategy,
        auditor: Auditor,
    ) -> None:
        self.site = site
        self.budget = budget
        self.lab = lab
        self.auditor = auditor
        self.history = site.history
        self.objective = site.journal.latest(Objective)
        self.referee = Referee(self.objective, self.history, lab, site.config.evaluation)
        self.stop: Stop | None = None
        self._rules = rules
        self._briefs = briefs
        self._strategy = strategy
        self._judging = asyncio.Lock()
        self._shares: dict[int, int | None] = {}
        self._unfinished = sorted(self.history.experiments.keys() - self.history.results.keys())
        self._first_with_tree: dict[str, int] = {}
        for id_, submission in self.history.submissions.items():
            self._first_with_tree.setdefault(submission.tree, id_)

    def ask(self) -> Experiment | None:
        """The next experiment, an interrupted one first. None when none can start now."""
        if self.stop or self.budget.refusal():
            return None
        if self._unfinished:
            experiment = self.history.experiments[self._unfinished.pop(0)]
        else:
            id_ = len(self.history.experiments) + 1
            experiment = Experiment(
                id=id_,
                parent=self._strategy.propose(self.history).parent,
                branch=f"kapso/exp-{id_:03}",
                agent=self.site.journal.latest(AgentChosen).agent,
            )
            self.site.journal.append(experiment)
        self._shares[experiment.id] = self.budget.begin(experiment.id)
        return experiment

    def release(self, experiment: Experiment) -> None:
        """It is no longer in flight. Without a result, it runs again on a resume."""
        del self._shares[experiment.id]
        self.budget.end(experiment.id)

    @contextmanager
    def desk(self, experiment: Experiment) -> Iterator[ExperimentSession]:
        """A worktree that holds the experiment's parent."""
        with self.site.worktree("desk", self._commit(experiment.parent), {}) as desk:
            yield desk

    async def task(
        self, experiment: Experiment, desk: ExperimentSession, announce: Callable[[str], None]
    ) -> Task:
        site, spec = self.site, self.lab.exam.evaluator.spec
        files = list(site.workspace.files(desk.commit))
        return Task(
            id=experiment.id,
            parent=experiment.parent,
            worktree=desk.path,
            files=files,
            brief=self._briefs.brief(
                experiment,
                desk.path,
                files,
                self.objective,
                evaluator=spec.command,
                evaluator_file=spec.script,
            ),
            rules=self._rules,
            objective=self.objective,
            history=self.history,
            seed=site.seed_for(experiment.id),
            shell=await site.agent_shell(desk),
            meter=CampaignMeter(site.journal, self.budget, site.progress.notice),
            evaluate=lambda: self._try(experiment, desk),
            evaluations=self._shares[experiment.id],
            announce=announce,
        )

    def submit(
        self,
        experiment: Experiment,
        desk: ExperimentSession,
        report: Report,
        failure: str | None = None,
    ) -> None:
        """Commit the agent's work. What cannot be scored gets its result here and now."""
        site, workspace = self.site, self.site.workspace
        draft = review.gather(site, desk)
        summary = one_line(site.sandbox.redact(report.summary), 300)
        if draft.too_large:
            summary += f" (too large to commit: {one_line(', '.join(draft.too_large))})"
        commit = workspace.commit(
            desk.commit, draft.changes, f"Experiment {experiment.id}: {summary}"
        )
        workspace.set_branch(experiment.branch, commit)
        submission = Submission(
            experiment=experiment.id,
            commit=commit,
            tree=workspace.tree_id(commit),
            summary=summary,
            changed=tuple(draft.changes),
            memo=report.memo,
        )
        refused = ("failed", failure) if failure else self._refusal(draft, desk.commit, submission)
        if refused is None:
            self._first_with_tree[submission.tree] = experiment.id
            site.journal.append(submission)
            return
        status, reason = refused
        result = Result(experiment=experiment.id, status=status, reason=site.sandbox.redact(reason))
        site.journal.append(submission, result)

    async def tell(self, experiment: Experiment) -> None:
        """Score submitted work, and promote it if it is really the best."""
        id_, journal = experiment.id, self.site.journal
        if id_ not in self.history.results:
            runs = self.history.evaluations_of.get(id_, [])
            earlier = [run.measurement for run in runs if run.purpose == "first"]
            result = result_of(id_, earlier[0] if earlier else await self.lab.measure(id_, "first"))
            async with self._judging:
                wins = result.status == "scored" and await self.referee.challenge(id_)
                journal.append(result, *([Promotion(experiment=id_)] if wins else []))
                self.site.progress.event(describe(self.history, id_, best=wins))
                if wins:
                    await self.auditor.spot_check()
                    await self.check_target()
        else:
            self.site.progress.event(describe(self.history, id_))
        self.lab.artifacts.prune(
            {BASELINE, *self.history.champions[-2:], *self._shares.keys() - {id_}}
        )

    async def check_target(self) -> None:
        while await self.referee.target_reached():
            if await self.auditor.clears(self.history.best):
                self.stop = Stop("goal_achieved", "the target is met")
                return

    async def _try(self, experiment: Experiment, desk: ExperimentSession) -> Measurement:
        """Score work in progress. It counts against the budget, and decides nothing."""
        if not self.budget.affordable():
            raise OutOfBudget("the budget has no evaluation to spare")
        draft = review.gather(self.site, desk)
        commit = self.site.workspace.commit(desk.commit, draft.changes, "Work in progress")
        if breach := self._breach(draft, desk.commit, commit):
            return Measurement(failure=breach, cheated=True)
        return await self.lab.measure_commit(commit, experiment.id, "trial")

    def _breach(self, draft: review.Draft, parent: str, commit: str) -> str | None:
        if draft.replaced_links:
            return f"{draft.replaced_links[0]} is read-only data, which must not change"
        return review.breach(self.site, self._rules, parent, commit)

    def _refusal(
        self, draft: review.Draft, parent: str, work: Submission
    ) -> tuple[ExperimentStatus, str] | None:
        if breach := self._breach(draft, parent, work.commit):
            return "invalid", breach
        if not draft.changes:
            left_out = one_line(", ".join(draft.too_large + draft.ignored[:5]))
            besides = f" but files that are never committed ({left_out})" if left_out else ""
            return "duplicate", f"nothing changed{besides}"
        if (twin := self._first_with_tree.get(work.tree)) is not None:
            return (
                "duplicate",
                f"the same code as {f'experiment {twin}' if twin else 'the baseline'}",
            )
        rivals = {parent, self._commit(self.history.best)}
        if any(review.differs_by_seeds(self.site, rival, work.commit) for rival in rivals):
            return "duplicate", "only a random seed changed, which is not progress"
        return None

    def _commit(self, experiment: int) -> str:
        return self.history.submissions[experiment].commit


def result_of(experiment: int, measurement: Measurement) -> Result:
    unscored: ExperimentStatus = "invalid" if measurement.cheated else "failed"
    return Result(
        experiment=experiment,
        status=unscored if measurement.score is None else "scored",
        score=measurement.score,
        metrics=measurement.metrics,
        reason=measurement.failure,
        diagnostics=measurement.diagnostics,
    )
