"""A campaign hands out experiments, takes back their work, and decides when to stop.

A driver calls `ask` for an experiment, has an agent edit its worktree, calls `submit` to commit the
work, and calls `tell` to have it scored. `pool.py` and `commands/external.py` are the drivers.
"""

import asyncio
import heapq
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kapso.agents.base import Report
from kapso.brief.agent_report import used_ids
from kapso.budget import Stop
from kapso.campaign.context import CampaignContext
from kapso.campaign.planner import OPERATOR_AGENTS, Planner
from kapso.campaign.result import describe
from kapso.campaign.setup.agent_selection import AgentSelection
from kapso.campaign.submission import Submitter
from kapso.campaign.tasks import TaskBuilder
from kapso.errors import AgentCrashed, AgentFailed, AgentUnavailable, OutOfBudget
from kapso.formatting import counted
from kapso.journal.launch import Promotion
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Experiment, Result
from kapso.scoring.audit import Auditor
from kapso.scoring.screen_stage import Screen
from kapso.scoring.service import EvaluationService
from kapso.scoring.significance import SignificanceTest
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.inputs import DataChanged
from kapso.workspace.session import ExperimentSession

CRASHES_TO_STOP = 3
LEADERS_WITH_ARTIFACTS = 3
RUNNERS_UP = 3


class Campaign:
    """An open campaign. What it knows is in the journal, so any driver can pick it up at any time.

    `stop_condition` is the user's, and is asked before each experiment starts.
    """

    def __init__(
        self,
        context: CampaignContext,
        selection: AgentSelection,
        tasks: TaskBuilder,
        evaluation_service: EvaluationService,
        significance: SignificanceTest,
        auditor: Auditor,
        stop_condition: Callable[[], bool] | None,
    ) -> None:
        self.context, self.budget, self.history = context, context.budget, context.history
        self.objective = context.journal.latest(Objective)
        self.selection = selection
        self.tasks = tasks
        self.evaluation_service = evaluation_service
        self.significance = significance
        self.auditor = auditor
        self.artifacts = Artifacts(context.workspace.root)
        self._journal = context.journal
        self._planner = Planner(context, tasks, selection)
        self._submitter = Submitter(context, tasks.rules)
        margin = context.config.evaluation.screen_margin
        self._screen = Screen(context.journal, evaluation_service, margin)
        self._judging = asyncio.Lock()
        self._unfinished = sorted(self.history.experiments.keys() - self.history.results.keys())
        self._stop_condition = stop_condition
        self._stop: Stop | None = None
        self._out_of_budget: Stop | None = None
        self._crashes = 0

    # Asking for an experiment

    def ask(self) -> Experiment | None:
        """Start the next experiment, an interrupted one first.

        Return None if none can start now.
        """
        if self.stop or self._out_of_budget or self.budget.refusal():
            return None
        if self._stop_condition and self._stop_condition():
            self._stop = Stop("finished", "its stop condition holds")
            return None
        if unfinished := self.unfinished():
            return self.take(unfinished[0])
        return None if self._journal.inbox.open else self._begin(self._planner.next())

    def ask_last(self) -> Experiment | None:
        """Start one more experiment to prune the winner's diff, if the target has been met."""
        if not (self.stop and self.stop.reason == "goal_achieved") or self.budget.refusal():
            return None
        return self._begin(self._planner.next(goal_achieved=True))

    def unfinished(self) -> list[Experiment]:
        """Return the experiments that an earlier run left, less those that wait for the user."""
        waits = self._journal.inbox.open_for
        return [self.history.experiments[id_] for id_ in self._unfinished if not waits(id_)]

    def take(self, experiment: Experiment) -> Experiment:
        """Put an experiment in flight, with its share of the budget set aside."""
        if experiment.id in self._unfinished:
            self._unfinished.remove(experiment.id)
        self.budget.begin(experiment.id, experiment.trials)
        return experiment

    def start_of(self, experiment: Experiment) -> str:
        """Return the commit that its agent starts from: the parent's, or its own before a pause."""
        pause = self._journal.inbox.pauses.get(experiment.id)
        return pause.commit if pause else self.history.commit_of(experiment.parent)

    def _begin(self, experiment: Experiment | None) -> Experiment | None:
        if experiment:
            self._journal.append(experiment)
        return experiment and self.take(experiment)

    # Taking back the agent's work

    async def submit(
        self,
        experiment: Experiment,
        worktree: ExperimentSession,
        report: Report,
        failure: str | None = None,
    ) -> None:
        """Commit the agent's work. Work that cannot be scored gets its result at once.

        If the agent has asked the user for something, the experiment is paused instead.
        """
        if self._journal.inbox.open_for(experiment.id):
            await self._submitter.pause(experiment, worktree, report)
            return
        self.tasks.sources.record_use(experiment.id, [*report.used, *used_ids(report.text)])
        await self._submitter.submit(experiment, worktree, report, failure)

    async def agent_finished(
        self, experiment: Experiment, worktree: ExperimentSession, report: Report
    ) -> None:
        """Submit the work of an agent that ended by itself, which also ends a run of crashes."""
        if experiment.operator not in OPERATOR_AGENTS:
            self._crashes = 0
        await self.submit(experiment, worktree, report)

    async def agent_failed(
        self, experiment: Experiment, worktree: ExperimentSession, error: AgentFailed
    ) -> None:
        """Fail the experiment. Several crashes in a row stop the campaign."""
        self._crashes = self._crashes + 1 if isinstance(error, AgentCrashed) else 0
        if self._crashes >= CRASHES_TO_STOP:
            self._lose_agent(f"the agent crashed {self._crashes} times in a row: {error}")
        await self.submit(experiment, worktree, Report(""), str(error))

    async def agent_timed_out(
        self, experiment: Experiment, worktree: ExperimentSession, *, by_budget: bool
    ) -> None:
        """Submit what the agent has done by its deadline, or by the end of the time budget."""
        failure = None
        if not self._submitter.has_changes(worktree):
            if by_budget:
                raise OutOfBudget(self.budget.exhausted("time").detail)
            minutes = self.context.config.agents.deadline_minutes
            failure = f"the agent changed nothing within its {counted(minutes, 'minute')}"
        report = Report("Unfinished work, stopped at the deadline")
        await self.submit(experiment, worktree, report, failure)

    async def agent_stopped(
        self, experiment: Experiment, worktree: ExperimentSession, error: BaseException
    ) -> None:
        """Keep the work for a resume, if the agent has asked the user or has lost its model."""
        lost_work = isinstance(error, AgentUnavailable) and self._submitter.has_changes(worktree)
        if lost_work or self._journal.inbox.open_for(experiment.id):
            await self._submitter.pause(experiment, worktree, Report("Unfinished work"))

    # Scoring it

    async def tell(self, experiment: Experiment) -> None:
        """Score submitted work, journal its result, and promote it if it is really the best.

        The driver tells only that the work is ready. It never supplies a score.
        """
        id_, history = experiment.id, self.history
        if id_ in history.results:
            self.context.progress.event(describe(history, id_))
            return
        result = await self._first_result(id_)
        async with self._judging:  # The best must not change during a comparison with it.
            await self._judge(experiment, result)
        finalists = history.leaders[-LEADERS_WITH_ARTIFACTS:]
        self.artifacts.prune({BASELINE, *finalists, *set(self.budget.in_flight) - {id_}})

    async def remeasure(self, id_: int) -> None:
        """Give a scored experiment more pairs: against the best or, if it is that, the baseline."""
        if id_ == self.history.best:
            await self.significance.strengthen_lead()
        else:
            await self._judge(self.history.experiments[id_], self.history.results[id_], again=True)

    async def _judge(self, experiment: Experiment, result: Result, *, again: bool = False) -> None:
        """Compare the experiment with the best, and journal its result and any promotion."""
        id_, wins = experiment.id, False
        if result.status == "scored":
            challenge = await self.significance.challenge(id_, again=again)
            result, wins = challenge.applied_to(result), challenge.wins
            result = result.model_copy(update=self._gain(result) if wins else self._breach(result))
        if stop := self.data_stop():
            # Changed data may have cut the comparison short. A resume makes it again.
            raise DataChanged(stop.detail)
        wins = wins or self._is_harmless_pruning(experiment, result)
        if wins and (failed := await self.evaluation_service.tests.failure(id_)):
            result, wins = Result.of(id_, failed), False
        if id_ in self.budget.in_flight:
            result = result.model_copy(update=self.budget.spent_on(id_))
        self._journal.append(result, *([Promotion(experiment=id_)] if wins else []))
        self.context.progress.event(describe(self.history, id_, best=wins))
        if wins:
            if self.auditor.is_due():
                await self.passes_audit(id_)
            await self.check_target()

    async def passes_audit(self, experiment: int) -> bool:
        """Audit an experiment. If it is struck out, the runners-up may challenge the best again."""
        if await self.auditor.clears(experiment):
            return True
        rank, history = self.objective.rank, self.history
        scored = (result for result in history.results.values() if result.status == "scored")
        for result in heapq.nlargest(RUNNERS_UP, scored, key=lambda result: rank(result.metrics)):
            if result.experiment in history.leaders:
                break
            with suppress(OutOfBudget):  # Code whose tests cannot be run does not lead.
                wins = (await self.significance.challenge(result.experiment)).wins
                if wins and not await self.evaluation_service.tests.failure(result.experiment):
                    self._journal.append(Promotion(experiment=result.experiment))
                    break
        return False

    async def _first_result(self, id_: int) -> Result:
        """Screen and measure the experiment, unless it was measured just before a kill."""
        for run in self.history.evaluations_of.get(id_, []):
            if run.purpose == "first":
                return Result.of(id_, run.measurement)
        if rejected := await self._screen.rejection(id_):
            return rejected
        return Result.of(id_, await self.evaluation_service.evaluate(id_, "first"))

    def _gain(self, winner: Result) -> dict[str, float]:
        """Return how far a new best moves the score, as a field of its result.

        A win with the same score, as by meeting a constraint, counts as 1, since 0 means no win.
        """
        best = self.history.results[self.history.best]
        return {"gain": abs((winner.score or 0) - (best.score or 0)) or 1.0}

    def _breach(self, result: Result) -> dict[str, str]:
        """Return the constraints that a result breaks, if any, as its field `reason`."""
        rules = self.objective.constraints
        broken = [rule.describe() for rule in rules if not rule.kept(result.metrics)]
        return {"reason": f"it breaks {' and '.join(broken)}"} if broken else {}

    def _is_harmless_pruning(self, experiment: Experiment, result: Result) -> bool:
        """Say whether it is the best's code with a smaller diff, and scores no worse."""
        best, rank = self.history.results[self.history.best], self.objective.rank
        pruned = experiment.operator == "prune" and experiment.parent == best.experiment
        return pruned and result.status == "scored" and rank(result.metrics) >= rank(best.metrics)

    # Stopping. There are two kinds of stop. `stop` cancels the experiments in flight: the target is
    # met, the agent is gone, or the data has changed. A cap only keeps new experiments from
    # starting: `Budget.refusal` foresees it, and `_out_of_budget` is one that was hit midway.

    @property
    def stop(self) -> Stop | None:
        """Why the search must end at once, or None."""
        return self.data_stop() or self._stop

    def data_stop(self) -> Stop | None:
        """Return the stop for a change in the data, once an evaluation has found one."""
        change = self.evaluation_service.data_change
        return Stop("data_changed", change) if change else None

    def final_stop(self) -> Stop:
        """Return why the search has ended, once nothing is in flight and `ask` gives nothing."""
        if not self.stop and self._journal.inbox.open:
            return Stop("waiting_for_user", "an agent needs something that only you can provide")
        stop = self.stop or self._out_of_budget or self.budget.refusal()
        return stop or Stop("finished", "the search strategy has nothing more to try")

    async def check_target(self) -> None:
        """Stop the campaign if the best really meets the target, and passes the audit."""
        while await self.significance.target_reached():
            if await self.passes_audit(self.history.best):
                self._stop = Stop("goal_achieved", "the target is met")
                return

    @contextmanager
    def running(self, experiment: Experiment) -> Iterator[None]:
        """Hold an experiment in flight for the block.

        Running out of budget there, or losing the agent, ends the search.
        An experiment that is left without a result runs again on a resume.
        """
        try:
            yield
        except OutOfBudget as error:
            self._out_of_budget = Stop("budget_exhausted", str(error))
        except AgentUnavailable as error:
            self._lose_agent(str(error))
        finally:
            self.budget.end(experiment.id)

    def _lose_agent(self, why: str) -> None:
        self._stop = Stop("agent_unavailable", self.context.sandbox.redact(why))
