"""The one place where evaluations are ordered, counted against the budget and journaled."""

import asyncio
import math
from typing import Literal

from kapso.campaign.budget import Budget
from kapso.campaign.scoring.bench import Bench, Finding, Order
from kapso.campaign.scoring.unchanged import held
from kapso.campaign.site import Site
from kapso.errors import OutOfBudget
from kapso.evaluation.output import EvaluatorOutput
from kapso.evaluation.scores import measure
from kapso.journal.evaluator import EvaluatorSpec
from kapso.journal.launch import Origin
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Evaluation, Experiment, Measurement, Purpose, Result
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.inputs import DataChanged
from kapso.workspace.repository import BASELINE_BRANCH

TIMEOUT_FACTOR = 10
MIN_TIMEOUT_SECONDS = 600
MIN_TIMEOUT_SECONDS_FOR_DURATIONS = 30
TIMEOUT_SECONDS_WITHOUT_BASELINE = 3600

_BASELINE = Experiment(id=BASELINE, parent=BASELINE, branch=BASELINE_BRANCH, agent="")


class Lab:
    def __init__(self, site: Site, budget: Budget, bench: Bench, spec: EvaluatorSpec) -> None:
        self.spec = spec
        self.holdout_spec: EvaluatorSpec | None = None
        self.holdout_is_whole = False
        """It brings its own evaluator, so it is surely read."""
        self.screen_spec: EvaluatorSpec | None = None
        self.opening_seconds: float | None = None
        """The limit on a run, while there is no baseline to derive one from."""
        self.affordable = budget.affordable
        self._site = site
        self._journal = site.journal
        self._budget = budget
        self._bench = bench

    async def measure(self, experiment: int, purpose: Purpose) -> Measurement:
        """Run an experiment's commit afresh."""
        return await self.measure_commit(self._site.commit_of(experiment), experiment, purpose)

    async def measure_commit(self, commit: str, experiment: int, purpose: Purpose) -> Measurement:
        with self._budget.evaluation(experiment, last=purpose == "first"):
            found = await self.run(commit, experiment, purpose)
            return self.record(experiment, purpose, found.output)

    def record(self, experiment: int, purpose: Purpose, output: EvaluatorOutput) -> Measurement:
        measurement = measure(self._journal.latest(Objective), output)
        measurement = held(self._site.history, experiment, purpose, measurement)
        self._journal.append(
            Evaluation(experiment=experiment, purpose=purpose, measurement=measurement)
        )
        self._budget.charge(experiment, measurement.metrics.get("cost_usd", 0.0))
        return measurement

    async def run(
        self,
        commit: str,
        experiment: int,
        purpose: Purpose | Literal["screen"],
        *,
        opening: bool = False,
    ) -> Finding:
        """Evaluate the commit, without recording the run.

        Raises `OutOfBudget` if the time budget cuts it short, and `DataChanged` if the data is not
        what the other scores were measured on. Neither says anything about the code.
        """
        order = self._order(commit, experiment, purpose, opening=opening)
        seconds = (
            self._budget.seconds_left()
            if opening
            else None
            if order.cold
            else self._budget.scoring_seconds()
        )
        try:
            async with asyncio.timeout(seconds):
                return await self._run_on_recorded_data(order)
        except TimeoutError:
            raise OutOfBudget("the time budget ended during an evaluation") from None

    def timeout(self, purpose: Purpose = "first") -> float | None:
        """The user's, or else a generous multiple of what the baseline took in such a run."""
        if stated := self._site.config.evaluation.timeout_seconds:
            return stated
        runs = self._site.history.evaluations_of.get(BASELINE, [])
        first = next((run.measurement for run in runs if run.purpose == purpose), None)
        if first is None:
            return self.opening_seconds
        if first.score is None:
            least = TIMEOUT_SECONDS_WITHOUT_BASELINE
        elif self._journal.latest(Objective).is_duration:
            least = MIN_TIMEOUT_SECONDS_FOR_DURATIONS
        else:
            least = MIN_TIMEOUT_SECONDS
        return max(least, math.ceil(TIMEOUT_FACTOR * first.seconds))

    async def _run_on_recorded_data(self, order: Order) -> Finding:
        inputs, has_started = self._site.inputs, False

        async def run() -> Finding:
            nonlocal has_started
            has_started = True
            return await self._bench.run(order)

        try:
            return await inputs.unchanged_during(run)
        except DataChanged as error:
            inputs.change = str(error)  # A Ray node may have been the one to find it.
            if has_started:
                self._discard(order)
            raise

    def _discard(self, order: Order) -> None:
        """Drop what a run wrote while the data changed, such as weights trained on the new data.

        Code that changes the data itself would stop every resume, so it gets only one more try.
        """
        site, id_ = self._site, order.node.id
        if not order.keep:
            return
        Artifacts(site.workspace.root).keep(id_, site.workspace.root, ())
        is_unconfined = not site.config.sandbox.enabled or order.spec.kind == "callback"
        if id_ != BASELINE and is_unconfined and site.inputs.interrupted(id_):
            reason = "the data changed twice while its code ran unconfined"
            self._journal.append(Result(experiment=id_, status="invalid", reason=reason))

    def _order(
        self, commit: str, id_: int, purpose: Purpose | Literal["screen"], *, opening: bool
    ) -> Order:
        history, objective = self._site.history, self._journal.find(Objective)
        node, submitted = history.experiments.get(id_, _BASELINE), history.submissions.get(id_)
        special = {"holdout": self.holdout_spec, "screen": self.screen_spec}
        return Order(
            commit=commit,
            baseline=self._site.baseline,
            node=node,
            git_ref=node.branch if submitted and submitted.commit == commit else commit,
            parent_ref=history.experiments.get(node.parent, _BASELINE).branch,
            spec=special.get(purpose) or self.spec,
            holdout=purpose == "holdout",
            seconds=self.timeout("holdout" if purpose == "holdout" else "first"),
            timed=objective is None or objective.timed or objective.has_timed_constraint,
            cold=opening or purpose not in ("first", "trial", "screen"),
            opening=opening,
            keep=purpose not in ("trial", "holdout", "screen"),
            expected_outputs=self._journal.latest(Origin).evaluation_outputs,
            # Repeats are compared with each other, so they all run on the same GPUs.
            worker=self._budget.worker_of(id_) if purpose in ("first", "trial", "screen") else 0,
        )
