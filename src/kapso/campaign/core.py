"""Ask, run, tell: the campaign hands out experiments and takes back their results."""

import asyncio
import heapq
from collections.abc import Callable
from functools import partial

from kapso.agents.base import Report
from kapso.brief.agent_report import read_report, used_ids
from kapso.budget import Stop
from kapso.campaign.planner import Planner
from kapso.campaign.result import describe
from kapso.campaign.setup.agent_selection import AgentSelection
from kapso.campaign.submission import WorktreeChanges, breach, differs_by_seeds, gather
from kapso.campaign.tasks import TaskBuilder
from kapso.journal.launch import Promotion
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Experiment, ExperimentStatus, Pause, Result, Submission
from kapso.scoring.audit import Auditor
from kapso.scoring.screen_stage import Screen
from kapso.scoring.significance import SignificanceTest
from kapso.text import one_line
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.inputs import DataChanged
from kapso.workspace.session import ExperimentSession

CHAMPIONS_WITH_ARTIFACTS = 3
RUNNERS_UP = 3


class Campaign:
    """Everything that it knows is in the journal, so any driver can pick it up at any point."""

    def __init__(
        self,
        tasks: TaskBuilder,
        selection: AgentSelection,
        significance: SignificanceTest,
        auditor: Auditor,
    ) -> None:
        self.tasks = tasks
        self.context, self.budget, self.scorer = tasks.context, tasks.budget, tasks.scorer
        self.selection = selection
        self.significance = significance
        self.auditor = auditor
        self.history = self.context.history
        self.objective = self.context.journal.latest(Objective)
        self._stop: Stop | None = None
        self.stop_condition: Callable[[], bool] | None = None
        self.artifacts = Artifacts(self.context.workspace.root)
        self._planner = Planner(tasks, selection)
        self._screen = Screen(self.context, self.scorer)
        self._judging = asyncio.Lock()
        self._unfinished = sorted(self.history.experiments.keys() - self.history.results.keys())
        self._first_with_tree: dict[str, int] = {}
        for id_, submission in self.history.submissions.items():
            self._first_with_tree.setdefault(submission.tree, id_)

    @property
    def stop(self) -> Stop | None:
        """Why the search is over, apart from its budgets; None while it goes on."""
        return self.data_stop() or self._stop

    @stop.setter
    def stop(self, stop: Stop) -> None:
        self._stop = stop

    def data_stop(self) -> Stop | None:
        """The stop for a change in the data, once an evaluation has found one."""
        change = self.context.inputs.change
        return Stop("data_changed", change) if change else None

    @property
    def in_flight(self) -> list[int]:
        return self.budget.in_flight

    def unfinished(self) -> list[Experiment]:
        """Those that an earlier run left, unless they still wait for the user."""
        waits = self.context.journal.inbox.open_for
        return [self.history.experiments[id_] for id_ in self._unfinished if not waits(id_)]

    def ask(self) -> Experiment | None:
        """The next experiment, an interrupted one first. None when none can start now."""
        if self.stop or self.budget.refusal():
            return None
        if self.stop_condition and self.stop_condition():
            self.stop = Stop("finished", "its stop condition holds")
            return None
        if unfinished := self.unfinished():
            return self.take(unfinished[0])
        return None if self.context.journal.inbox.open else self._begin(self._planner.next())

    def ask_last(self) -> Experiment | None:
        """Once the goal is achieved, the one experiment that may still tidy the winner."""
        return (
            None if self.budget.refusal() else self._begin(self._planner.next(goal_achieved=True))
        )

    def take(self, experiment: Experiment) -> Experiment:
        if experiment.id in self._unfinished:
            self._unfinished.remove(experiment.id)
        self.budget.begin(experiment.id, experiment.trials)
        return experiment

    def release(self, experiment: Experiment) -> None:
        """It is no longer in flight. Without a result, it runs again on a resume."""
        self.budget.end(experiment.id)

    def start_of(self, experiment: Experiment) -> str:
        """The commit that its agent works on: the parent's, or its own from before a pause."""
        pause = self.context.journal.inbox.pauses.get(experiment.id)
        return pause.commit if pause else self.context.commit_of(experiment.parent)

    async def pause(
        self, experiment: Experiment, worktree: ExperimentSession, report: Report
    ) -> None:
        """Keep the work of an agent that waits for the user."""
        _, commit, idea = self._commit(experiment, worktree, report)
        await self.context.workspace.flush()
        self.context.journal.append(Pause(experiment=experiment.id, commit=commit, idea=idea))

    async def submit(
        self,
        experiment: Experiment,
        worktree: ExperimentSession,
        report: Report,
        failure: str | None = None,
    ) -> None:
        """Commit the agent's work. What cannot be scored gets its result here and now."""
        context, workspace = self.context, self.context.workspace
        draft, commit, summary = self._commit(experiment, worktree, report)
        await workspace.flush()
        parent = context.commit_of(experiment.parent)
        claims, notes = read_report(
            context.sandbox.redact(report.text), partial(workspace.content_id, commit)
        )
        for note in notes:
            self.tasks.leave_note(experiment.id, note)
        self.tasks.sources.record_use(experiment.id, [*report.used, *used_ids(report.text)])
        submission = Submission(
            experiment=experiment.id,
            commit=commit,
            tree=workspace.tree_id(commit),
            summary=summary,
            changed=tuple(workspace.changed(parent, commit)),
            memo=report.memo,
            claims=claims,
        )
        refused = ("failed", failure) if failure else self._refusal(draft, parent, submission)
        if refused is None:
            self._first_with_tree[submission.tree] = experiment.id
            context.journal.append(submission)
            return
        status, reason = refused
        result = Result(
            experiment=experiment.id, status=status, reason=context.sandbox.redact(reason)
        )
        context.journal.append(
            submission, result.model_copy(update=self.budget.spent_on(experiment.id))
        )

    async def tell(self, experiment: Experiment) -> None:
        """Score submitted work, and promote it if it is really the best."""
        id_, history = experiment.id, self.history
        if id_ in history.results:
            self.context.progress.event(describe(history, id_))
            return
        result = await self._first_result(id_)
        async with self._judging:
            wins = result.status == "scored" and await self.significance.challenge(id_)
            if (
                change := self.context.inputs.change
            ):  # Its repeats may be missing. A resume judges it.
                raise DataChanged(change)
            gain = abs((result.score or 0) - (history.results[history.best].score or 0)) or 1.0
            result = result.model_copy(update={**self.budget.spent_on(id_), "gain": gain * wins})
            if result.status == "scored" and not wins:
                result = result.model_copy(update={"reason": self._why_not(result)})
            wins = wins or self._is_as_good_with_less(experiment, result)
            self.context.journal.append(result, *([Promotion(experiment=id_)] if wins else []))
            self.context.progress.event(describe(history, id_, best=wins))
            if wins:
                if self.auditor.is_due():
                    await self.vet(id_)
                await self.check_target()
        finalists = history.leaders[-CHAMPIONS_WITH_ARTIFACTS:]
        self.artifacts.prune({BASELINE, *finalists, *set(self.in_flight) - {id_}})

    async def vet(self, experiment: int) -> bool:
        """Audit it. After a veto, those that it kept from winning get their chance."""
        if await self.auditor.clears(experiment):
            return True
        rank, history = self.objective.rank, self.history
        scored = (result for result in history.results.values() if result.status == "scored")
        for result in heapq.nlargest(RUNNERS_UP, scored, key=lambda result: rank(result.metrics)):
            if result.experiment in history.leaders:
                break
            if await self.significance.challenge(result.experiment):
                self.context.journal.append(Promotion(experiment=result.experiment))
                break
        return False

    async def check_target(self) -> None:
        while await self.significance.target_reached():
            if await self.vet(self.history.best):
                self.stop = Stop("goal_achieved", "the target is met")
                return

    def _begin(self, experiment: Experiment | None) -> Experiment | None:
        if experiment:
            self.context.journal.append(experiment)
        return experiment and self.take(experiment)

    async def _first_result(self, id_: int) -> Result:
        for run in self.history.evaluations_of.get(id_, []):
            if run.purpose == "first":  # it was measured just before a kill
                return Result.of(id_, run.measurement)
        return await self._screen.rejection(id_) or Result.of(
            id_, await self.scorer.measure(id_, "first")
        )

    def _why_not(self, result: Result) -> str | None:
        """Return why a scored experiment has not won, where its score does not show that."""
        rules = self.objective.constraints
        if broken := [rule.describe() for rule in rules if not rule.kept(result.metrics)]:
            return f"it breaks {' and '.join(broken)}"
        return self.significance.why_not(result.experiment)

    def _is_as_good_with_less(self, experiment: Experiment, result: Result) -> bool:
        best, rank = self.history.results[self.history.best], self.objective.rank
        pruned = experiment.operator == "prune" and experiment.parent == best.experiment
        return pruned and result.status == "scored" and rank(result.metrics) >= rank(best.metrics)

    def _commit(
        self, experiment: Experiment, worktree: ExperimentSession, report: Report
    ) -> tuple[WorktreeChanges, str, str]:
        context = self.context
        draft = gather(context, worktree, self.tasks.rules)
        summary = one_line(context.sandbox.redact(report.summary), 300)
        if draft.too_large:
            summary += f" (too large to commit: {one_line(', '.join(draft.too_large))})"
        commit = context.workspace.commit(
            worktree.commit, draft.changes, f"Experiment {experiment.id}: {summary}"
        )
        context.workspace.set_branch(experiment.branch, commit)
        return draft, commit, summary

    def _refusal(
        self, draft: WorktreeChanges, parent: str, work: Submission
    ) -> tuple[ExperimentStatus, str] | None:
        if reason := breach(self.context, self.tasks.rules, draft, parent, work.commit):
            return "invalid", reason
        if not work.changed:
            left_out = one_line(", ".join(draft.too_large + draft.ignored[:5]))
            besides = f" but files that are never committed ({left_out})" if left_out else ""
            return "duplicate", f"nothing changed{besides}"
        if (twin := self._first_with_tree.get(work.tree)) is not None:
            return (
                "duplicate",
                f"the same code as {f'experiment {twin}' if twin else 'the baseline'}",
            )
        rivals = {parent, self.context.commit_of(self.history.best)}
        if any(differs_by_seeds(self.context, rival, work.commit) for rival in rivals):
            return "duplicate", "only a random seed changed, which is not progress"
        return None
