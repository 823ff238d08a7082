"""The worker pool drives a campaign: each worker takes the next experiment as soon as it is free.

`run` asks the campaign for experiments. For each, `_work` runs the agent, submits its work, and
tells the campaign to score it. The campaign decides what a failure means, and when to stop.
"""

import asyncio
from collections.abc import Callable
from functools import cached_property

from kapso.agents.base import AgentSetup, CodingAgentFactory, CodingAgentInterface, Report, Task
from kapso.budget import CampaignMeter, Stop
from kapso.campaign.core import Campaign
from kapso.campaign.operators import MergeOperator, PruneOperator
from kapso.errors import AgentFailed, AgentUnavailable
from kapso.journal.records import Experiment
from kapso.workspace.session import ExperimentSession


class WorkerPool:
    """Runs up to `--workers` experiments at a time, as tasks of one event loop."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign = campaign
        self._context = campaign.context
        self._running: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> Stop:
        """Run experiments until the campaign has no more, and return why that is."""
        campaign, running = self._campaign, self._running
        try:
            while not campaign.stop:
                while len(running) < campaign.selection.workers and (experiment := campaign.ask()):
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
        if last := campaign.ask_last():
            await self._work(last)
        return campaign.final_stop()

    async def _work(self, experiment: Experiment) -> None:
        """Take one experiment from its brief to its result. A resume skips what is done."""
        campaign, history = self._campaign, self._context.history
        with (
            campaign.running(experiment),
            self._context.progress.worker(f"experiment {experiment.id}") as announce,
        ):
            if experiment.id not in history.submissions:
                await self._attempt(experiment, announce)
            if experiment.id in history.submissions:  # Otherwise it waits for the user.
                announce("being scored")
                await campaign.tell(experiment)
        if experiment.id in history.results:
            await self._wait_for_twin(experiment.id)

    async def _attempt(self, experiment: Experiment, announce: Callable[[str], None]) -> None:
        """Give the agent a worktree and its task, and hand what it leaves to the campaign."""
        campaign, context = self._campaign, self._context
        budget, seconds = context.budget, context.config.agents.deadline_minutes * 60
        meter = CampaignMeter(context.journal, budget, context.progress.notice, experiment.id)
        with context.worktree("agent", campaign.start_of(experiment)) as worktree:
            task = await campaign.tasks.build(experiment, worktree, meter, announce)
            announce(f"{experiment.agent} is working")
            try:
                async with meter.limit(seconds, budget.agent_seconds()):
                    report = await self._run_agent(experiment, worktree, task)
            except AgentFailed as error:
                await campaign.agent_failed(experiment, worktree, error)
            except TimeoutError:
                await campaign.agent_timed_out(experiment, worktree, by_budget=meter.out_of_time)
            except (AgentUnavailable, asyncio.CancelledError) as error:
                await campaign.agent_stopped(experiment, worktree, error)
                raise
            else:
                await campaign.agent_finished(experiment, worktree, report)

    async def _run_agent(
        self, experiment: Experiment, worktree: ExperimentSession, task: Task
    ) -> Report:
        """Run whoever edits the code: one of the user's agents, or an operator with no model."""
        if experiment.operator == "merge":
            return await MergeOperator(self._context, worktree).run(task)
        if experiment.operator == "prune":
            return await PruneOperator(self._context, worktree).run(task)
        if experiment.operator == "tune":
            try:
                return await self._tuner.run(task)
            except AgentUnavailable as error:  # The campaign can go on without the tuner.
                raise AgentFailed(str(error)) from None
        agents = self._campaign.selection.agents
        default = agents[self._campaign.selection.chosen.agent]
        return await agents.get(experiment.agent, default).run(task)

    @cached_property
    def _tuner(self) -> CodingAgentInterface:
        return CodingAgentFactory.create("tuner", AgentSetup(self._context.config.agents))

    async def _wait_for_twin(self, id_: int) -> None:
        """Wait for an experiment with the same code that is still being scored.

        Until it has its result, the next brief would be the same, and bring the same code again.
        """
        submissions, results = self._context.history.submissions, self._context.history.results
        for other, task in list(self._running.items()):
            is_being_scored = other in submissions and other not in results
            if is_being_scored and submissions[other].tree == submissions[id_].tree:
                with self._context.progress.worker(f"experiment {id_}") as announce:
                    announce(f"a duplicate; waiting for the score of experiment {other}")
                    await asyncio.wait([task])
