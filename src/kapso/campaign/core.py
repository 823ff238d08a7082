"""Ask, run, tell: the campaign hands out experiments and takes back their results."""

import asyncio
import heapq
from collections.abc import Callable
from functools import partial

from kapso.agents.base import Report
from kapso.campaign.assignments import Assignments
from kapso.campaign.budget import Stop
from kapso.campaign.opening.crew import Crew
from kapso.campaign.planner import Planner
from kapso.campaign.result import describe
from kapso.campaign.scoring import review
from kapso.campaign.scoring.auditor import Auditor
from kapso.campaign.scoring.screening import Screen
from kapso.evaluation.referee import Referee
from kapso.journal.inbox import Pause
from kapso.journal.launch import Promotion
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Experiment, ExperimentStatus, Result, Submission
from kapso.memory.closing import used_ids
from kapso.memory.repo_memory import read_report
from kapso.text import one_line
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.inputs import DataChanged
from kapso.workspace.session import ExperimentSession

CHAMPIONS_WITH_ARTIFACTS = 3
RUNNERS_UP = 3


class Campaign:
    """Everything that it knows is in the journal, so any driver can pick it up at any point."""

    def __init__(
        self, assignments: Assignments, crew: Crew, referee: Referee, auditor: Auditor
    ) -> None:
        self.assignments = assignments
        self.site, self.budget, self.lab = assignments.site, assignments.budget, assignments.lab
        self.crew = crew
        self.referee = referee
        self.auditor = auditor
        self.history = self.site.history
        self.objective = self.site.journal.latest(Objective)
        self._stop: Stop | None = None
        self.stop_condition: Callable[[], bool] | None = None
        self.artifacts = Artifacts(self.site.workspace.root)
        self._planner = Planner(assignments, crew)
        self._screen = Screen(self.site, self.lab)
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
        change = self.site.inputs.change
        return Stop("data_changed", change) if change else None

    @property
    def in_flight(self) -> list[int]:
        return self.budget.in_flight

    def unfinished(self) -> list[Experiment]:
        """Those that an earlier run left, unless they still wait for the user."""
        waits = self.site.journal.inbox.open_for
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
        return None if self.site.journal.inbox.open else self._begin(self._planner.next())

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
        pause = self.site.journal.inbox.pauses.get(experiment.id)
        return pause.commit if pause else self.site.commit_of(experiment.parent)

    async def pause(self, experiment: Experiment, desk: ExperimentSession, report: Report) -> None:
        """Keep the work of an agent that waits for the user."""
        _, commit, idea = self._commit(experiment, desk, report)
        await self.site.workspace.flush()
        self.site.journal.append(Pause(experiment=experiment.id, commit=commit, idea=idea))

    async def submit(
        self,
        experiment: Experiment,
        desk: ExperimentSession,
        report: Report,
        failure: str | None = None,
    ) -> None:
        """Commit the agent's work. What cannot be scored gets its result here and now."""
        site, workspace = self.site, self.site.workspace
        draft, commit, summary = self._commit(experiment, desk, report)
        await workspace.flush()
        parent = site.commit_of(experiment.parent)
        claims, notes = read_report(
            site.sandbox.redact(report.text), partial(workspace.content_id, commit)
        )
        for note in notes:
            self.assignments.leave_note(experiment.id, note)
        self.assignments.library.record_use(experiment.id, [*report.used, *used_ids(report.text)])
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
            site.journal.append(submission)
            return
        status, reason = refused
        result = Result(experiment=experiment.id, status=status, reason=site.sandbox.redact(reason))
        site.journal.append(
            submission, result.model_copy(update=self.budget.spent_on(experiment.id))
        )

    async def tell(self, experiment: Experiment) -> None:
        """Score submitted work, and promote it if it is really the best."""
        id_, history = experiment.id, self.history
        if id_ in history.results:
            self.site.progress.event(describe(history, id_))
            return
        result = await self._first_result(id_)
        async with self._judging:
            wins = result.status == "scored" and await self.referee.challenge(id_)
            if change := self.site.inputs.change:  # Its repeats may be missing. A resume judges it.
                raise DataChanged(change)
            gain = abs((result.score or 0) - (history.results[history.best].score or 0)) or 1.0
            result = result.model_copy(update={**self.budget.spent_on(id_), "gain": gain * wins})
            if result.status == "scored" and not wins:
                result = result.model_copy(update={"reason": self._why_not(result)})
            wins = wins or self._is_as_good_with_less(experiment, result)
            self.site.journal.append(result, *([Promotion(experiment=id_)] if wins else []))
            self.site.progress.event(describe(history, id_, best=wins))
            if wins:
                if self.auditor.is_due():
                    await self.vet(id_)
                await self.check_target()
        finalists = history.champions[-CHAMPIONS_WITH_ARTIFACTS:]
        self.artifacts.prune({BASELINE, *finalists, *set(self.in_flight) - {id_}})

    async def vet(self, experiment: int) -> bool:
        """Audit it. After a veto, those that it kept from winning get their chance."""
        if await self.auditor.clears(experiment):
            return True
        rank, history = self.objective.rank, self.history
        scored = (result for result in history.results.values() if result.status == "scored")
        for result in heapq.nlargest(RUNNERS_UP, scored, key=lambda result: rank(result.metrics)):
            if result.experiment in history.champions:
                break
            if await self.referee.challenge(result.experiment):
                self.site.journal.append(Promotion(experiment=result.experiment))
                break
        return False

    async def check_target(self) -> None:
        while await self.referee.target_reached():
            if await self.vet(self.history.best):
                self.stop = Stop("goal_achieved", "the target is met")
                return

    def _begin(self, experiment: Experiment | None) -> Experiment | None:
        if experiment:
            self.site.journal.append(experiment)
        return experiment and self.take(experiment)

    async def _first_result(self, id_: int) -> Result:
        for run in self.history.evaluations_of.get(id_, []):
            if run.purpose == "first":  # it was measured just before a kill
                return Result.of(id_, run.measurement)
        return await self._screen.rejection(id_) or Result.of(
            id_, await self.lab.measure(id_, "first")
        )

    def _why_not(self, result: Result) -> str | None:
        """Return why a scored experiment has not won, where its score does not show that."""
        rules = self.objective.constraints
        if broken := [rule.describe() for rule in rules if not rule.kept(result.metrics)]:
            return f"it breaks {' and '.join(broken)}"
        return self.referee.why_not(result.experiment)

    def _is_as_good_with_less(self, experiment: Experiment, result: Result) -> bool:
        best, rank = self.history.results[self.history.best], self.objective.rank
        pruned = experiment.operator == "prune" and experiment.parent == best.experiment
        return pruned and result.status == "scored" and rank(result.metrics) >= rank(best.metrics)

    def _commit(
        self, experiment: Experiment, desk: ExperimentSession, report: Report
    ) -> tuple[review.Draft, str, str]:
        site = self.site
        draft = review.gather(site, desk, self.assignments.rules)
        summary = one_line(site.sandbox.redact(report.summary), 300)
        if draft.too_large:
            summary += f" (too large to commit: {one_line(', '.join(draft.too_large))})"
        commit = site.workspace.commit(
            desk.commit, draft.changes, f"Experiment {experiment.id}: {summary}"
        )
        site.workspace.set_branch(experiment.branch, commit)
        return draft, commit, summary

    def _refusal(
        self, draft: review.Draft, parent: str, work: Submission
    ) -> tuple[ExperimentStatus, str] | None:
        if breach := review.breach(self.site, self.assignments.rules, draft, parent, work.commit):
            return "invalid", breach
        if not work.changed:
            left_out = one_line(", ".join(draft.too_large + draft.ignored[:5]))
            besides = f" but files that are never committed ({left_out})" if left_out else ""
            return "duplicate", f"nothing changed{besides}"
        if (twin := self._first_with_tree.get(work.tree)) is not None:
            return (
                "duplicate",
                f"the same code as {f'experiment {twin}' if twin else 'the baseline'}",
            )
        rivals = {parent, self.site.commit_of(self.history.best)}
        if any(review.differs_by_seeds(self.site, rival, work.commit) for rival in rivals):
            return "duplicate", "only a random seed changed, which is not progress"
        return None
