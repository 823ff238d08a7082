"""The local driver: workers that each take the next experiment as soon as they are free."""

import asyncio
from collections.abc import Callable
from functools import cached_property

from kapso.agents.base import AgentSetup, CodingAgentFactory, CodingAgentInterface, Report, Task
from kapso.budget import CampaignMeter, Stop
from kapso.campaign import submission
from kapso.campaign.core import Campaign
from kapso.campaign.operators import Merger, Pruner
from kapso.errors import AgentCrashed, AgentFailed, AgentUnavailable, OutOfBudget
from kapso.journal.records import Experiment
from kapso.workspace.session import ExperimentSession

CRASHES_TO_STOP = 3
WAITING = Stop("waiting_for_user", "an agent needs something that only you can provide")


class WorkerPool:
    def __init__(self, campaign: Campaign) -> None:
        self._campaign = campaign
        self._workers = campaign.selection.workers
        self._crashes = 0
        self._spent: Stop | None = None
        self._running: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> Stop:
        campaign, running = self._campaign, self._running
        try:
            while not campaign.stop:
                while (
                    len(running) < self._workers
                    and not self._spent
                    and (experiment := campaign.ask())
                ):
                    running[experiment.id] = asyncio.create_task(self._work(experiment))
                if not running:
                    break
                await asyncio.wait(running.values(), return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(*(running.pop(i) for i in list(running) if running[i].done()))
        finally:
            for task in running.values():
                task.cancel()
            await asyncio.gather(*running.values(), return_exceptions=True)
            running.clear()
        if (
            campaign.stop
            and campaign.stop.reason == "goal_achieved"
            and (last := campaign.ask_last())
        ):
            await self._work(last)
        waiting = WAITING if campaign.context.journal.inbox.open else None
        stop = campaign.stop or waiting or self._spent or campaign.budget.refusal()
        return stop or Stop("finished", "the search strategy has nothing more to try")

    async def _work(self, experiment: Experiment) -> None:
        campaign = self._campaign
        try:
            with campaign.context.progress.worker(f"experiment {experiment.id}") as announce:
                if experiment.id not in campaign.history.submissions:
                    await self._attempt(experiment, announce)
                if experiment.id in campaign.history.submissions:
                    announce("being scored")
                    await campaign.tell(experiment)
        except OutOfBudget as error:
            self._spent = Stop("budget_exhausted", str(error))
        except AgentUnavailable as error:
            campaign.stop = Stop("agent_unavailable", campaign.context.sandbox.redact(str(error)))
        finally:
            campaign.release(experiment)
        if experiment.id in campaign.history.results:
            await self._wait_for_twin(experiment.id)

    async def _wait_for_twin(self, id_: int) -> None:
        """Until the same code has its result, the next brief would bring the same answer again."""
        context = self._campaign.context
        submissions, results = context.history.submissions, context.history.results
        for other, task in list(self._running.items()):
            is_being_scored = other in submissions and other not in results
            if is_being_scored and submissions[other].tree == submissions[id_].tree:
                with context.progress.worker(f"experiment {id_}") as announce:
                    announce(f"a duplicate; waiting for the score of experiment {other}")
                    await asyncio.wait([task])

    async def _attempt(self, experiment: Experiment, announce: Callable[[str], None]) -> None:
        campaign, context = self._campaign, self._campaign.context
        meter = CampaignMeter(
            context.journal, campaign.budget, context.progress.notice, experiment.id
        )
        minutes, failure = context.config.agents.deadline_minutes, None
        with context.worktree("desk", campaign.start_of(experiment), {}) as worktree:
            task = await campaign.tasks.task(experiment, worktree, meter, announce)
            announce(f"{experiment.agent} is working")
            try:
                async with meter.limit(minutes * 60, campaign.budget.agent_seconds()):
                    report = await self._run_agent(experiment, worktree, task)
            except AgentFailed as error:
                report, failure = Report(""), str(error)
                self._count_crash(error)
            except (AgentUnavailable, asyncio.CancelledError) as error:
                asked = context.journal.inbox.open_for(experiment.id)
                if asked or (
                    isinstance(error, AgentUnavailable)
                    and submission.gather(context, worktree, task.rules).changes
                ):
                    await campaign.pause(experiment, worktree, Report("Unfinished work"))
                raise
            except TimeoutError:  # what it has done by now is scored all the same
                report = Report("Unfinished work, stopped at the deadline")
                if not submission.gather(context, worktree, task.rules).changes:
                    if meter.out_of_time:
                        raise OutOfBudget(campaign.budget.exhausted("time").detail) from None
                    failure = f"the agent changed nothing within its {minutes:g} minutes"
            if context.journal.inbox.open_for(experiment.id):
                await campaign.pause(experiment, worktree, report)
            else:
                await campaign.submit(experiment, worktree, report, failure)

    async def _run_agent(
        self, experiment: Experiment, worktree: ExperimentSession, task: Task
    ) -> Report:
        context = self._campaign.context
        if experiment.operator == "merge":
            return await Merger(context, worktree).run(task)
        if experiment.operator == "prune":
            return await Pruner(context, worktree).run(task)
        if experiment.operator == "tune":
            try:
                return await self._tuner.run(task)
            except AgentUnavailable as error:  # it was only helping out
                raise AgentFailed(str(error)) from None
        selection = self._campaign.selection
        report = await selection.agents.get(
            experiment.agent, selection.agents[selection.chosen.agent]
        ).run(task)
        self._crashes = 0
        return report

    @cached_property
    def _tuner(self) -> CodingAgentInterface:
        return CodingAgentFactory.create("tuner", AgentSetup(self._campaign.context.config.agents))

    def _count_crash(self, error: AgentFailed) -> None:
        self._crashes = self._crashes + 1 if isinstance(error, AgentCrashed) else 0
        if self._crashes >= CRASHES_TO_STOP:
            detail = f"the agent crashed {self._crashes} times in a row: {error}"
            self._campaign.stop = Stop(
                "agent_unavailable", self._campaign.context.sandbox.redact(detail)
            )
