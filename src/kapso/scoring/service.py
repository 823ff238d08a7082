"""The one place where evaluations are ordered, counted against the budget and journaled."""

import asyncio
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from pygit2.enums import FileMode

from kapso.budget import Budget
from kapso.campaign.context import CampaignContext
from kapso.errors import IterationEvaluationError, OutOfBudget
from kapso.journal.launch import Origin
from kapso.journal.objective import Objective
from kapso.journal.records import (
    BASELINE,
    Evaluation,
    EvaluatorSpec,
    Experiment,
    Measurement,
    Purpose,
    Result,
)
from kapso.models.usage import Usage
from kapso.scoring.backend import EvaluationBackend, EvaluationRequest, Finding
from kapso.scoring.broken_code import MAX_ROUNDS, BlindEvaluator, BrokenCodeTest, CodeBreaker
from kapso.scoring.evaluator_discovery import is_source
from kapso.scoring.measurement import held, measure
from kapso.scoring.permissions import edit_rules, file_globs
from kapso.scoring.request import EvaluationOutcome
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.inputs import DataChanged
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.repository import BASELINE_BRANCH, TreeEntry
from kapso.workspace.requirements import REQUIREMENT_FILES

TIMEOUT_FACTOR = 10
MIN_TIMEOUT_SECONDS = 600
MIN_TIMEOUT_SECONDS_FOR_DURATIONS = 30
TIMEOUT_SECONDS_WITHOUT_BASELINE = 3600
MIN_TEST_SECONDS = 30

_BASELINE = Experiment(id=BASELINE, parent=BASELINE, branch=BASELINE_BRANCH, agent="")


class EvaluationService:
    def __init__(
        self,
        context: CampaignContext,
        budget: Budget,
        bench: EvaluationBackend,
        spec: EvaluatorSpec,
    ) -> None:
        self.spec = spec
        self.holdout_spec: EvaluatorSpec | None = None
        self.holdout_is_whole = False
        """It brings its own evaluator, so it is surely read."""
        self.screen_spec: EvaluatorSpec | None = None
        self.opening_seconds: float | None = None
        """The limit on a run, while there is no baseline to derive one from."""
        self.affordable = budget.affordable
        self._context = context
        self._journal = context.journal
        self._budget = budget
        self._bench = bench
        self._testing = asyncio.Lock()

    async def measure(self, experiment: int, purpose: Purpose) -> Measurement:
        """Run an experiment's commit afresh."""
        return await self.measure_commit(self._context.commit_of(experiment), experiment, purpose)

    async def measure_commit(self, commit: str, experiment: int, purpose: Purpose) -> Measurement:
        with self._budget.evaluation(experiment, last=purpose == "first"):
            found = await self.run(commit, experiment, purpose)
            if purpose == "first" and self._context.history.results[BASELINE].score is None:
                await self._test_on_first_score(commit, experiment, found)
            return self.record(experiment, purpose, found.output)

    async def tested(
        self,
        objective: Objective,
        commit: str,
        experiment: int,
        working: Finding,
        *,
        may_be_broken: bool,
    ) -> Objective:
        """Run the evaluator on broken copies of `commit`, and add the signs that it gives of them.

        `working` is its run on `commit` itself. These runs are not counted as evaluations, but
        what they cost is. Raises `BlindEvaluator`.
        """
        workspace, entries = self._context.workspace, self._context.workspace.files(commit)

        async def run(changes: Mapping[str, bytes]) -> tuple[EvaluationOutcome, Sequence[str]]:
            replaced = {path: TreeEntry(entries[path].mode, text) for path, text in changes.items()}
            broken = workspace.commit(commit, replaced, "Break the code to test the evaluator")
            try:
                found = await self.run(broken, experiment, "trial")
            except IterationEvaluationError as error:
                return EvaluationOutcome(failure=str(error)), ()
            if cost := measure(objective, found.output).metrics.get("cost_usd"):
                self._journal.append(Usage(cost_usd=max(0.0, cost)))
            return found.output, found.touched

        if not (files := self.solution_files(objective, commit, working.touched)):
            return objective
        self.opening_seconds = max(MIN_TEST_SECONDS, TIMEOUT_FACTOR * working.output.seconds)
        test = BrokenCodeTest(
            objective, working.output, run, is_callback=self.spec.kind == "callback"
        )
        judging = (
            path
            for path in entries
            if is_source(path)
            and (path in self.spec.files or path.startswith(f"{EVALUATION_DIR}/"))
        )
        source = "\n".join(
            [self.spec.command or "", *(workspace.text(commit, at) for at in judging)]
        )
        # A later round can take as long as an evaluation, and finds only errors that are caught.
        is_slow = working.output.seconds > self._context.config.evaluation.slow_seconds
        signs = await test.signs(
            files,
            CodeBreaker(files, lambda path: workspace.read(entries[path]), source),
            rounds=1 if is_slow and "except" not in source else MAX_ROUNDS,
            may_be_broken=may_be_broken,
        )
        return objective.model_copy(update={"failure_signs": signs})

    def solution_files(
        self, objective: Objective | None, commit: str, outputs: Collection[str]
    ) -> list[str]:
        """Return the files that experiments may change, less those that evaluations write."""
        rules = edit_rules(self._context, objective, self.spec)
        others = {*outputs, *REQUIREMENT_FILES, "pyproject.toml"}
        return [
            path
            for path, entry in self._context.workspace.files(commit).items()
            if entry.mode != FileMode.LINK and path not in others and not rules.refusal(path)
        ]

    async def _test_on_first_score(self, commit: str, experiment: int, found: Finding) -> None:
        """Test the evaluator on the first code that it scores, since the baseline had no score."""
        async with self._testing:
            objective = self._journal.latest(Objective)
            if objective.failure_signs is not None or objective.pass_fail or self.spec.criteria:
                return
            if measure(objective, found.output).score is None:
                return
            try:
                tested = await self.tested(objective, commit, experiment, found, may_be_broken=True)
            except BlindEvaluator as error:
                branch = self._context.history.experiments[experiment].branch
                raise BlindEvaluator(
                    f"{error} This campaign's evaluator is frozen, so start a new one with the "
                    f"mended evaluator. The code so far is on the branch {branch} of "
                    f"{self._context.workspace.root}."
                ) from None
            self._journal.append(tested)

    def record(self, experiment: int, purpose: Purpose, output: EvaluationOutcome) -> Measurement:
        measurement = measure(self._journal.latest(Objective), output)
        measurement = held(self._context.history, experiment, purpose, measurement)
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
        request = self._order(commit, experiment, purpose, opening=opening)
        seconds = (
            self._budget.seconds_left()
            if opening
            else None
            if request.cold
            else self._budget.scoring_seconds()
        )
        try:
            async with asyncio.timeout(seconds):
                return await self._run_on_recorded_data(request)
        except TimeoutError:
            raise OutOfBudget("the time budget ended during an evaluation") from None

    def timeout(self, purpose: Purpose = "first") -> float | None:
        """The user's, or else a generous multiple of what the baseline took in such a run."""
        if stated := self._context.config.evaluation.timeout_seconds:
            return stated
        runs = self._context.history.evaluations_of.get(BASELINE, [])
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

    async def _run_on_recorded_data(self, request: EvaluationRequest) -> Finding:
        inputs, has_started = self._context.inputs, False

        async def run() -> Finding:
            nonlocal has_started
            has_started = True
            return await self._bench.run(request)

        try:
            return await inputs.unchanged_during(run)
        except DataChanged as error:
            inputs.change = str(error)  # A Ray node may have been the one to find it.
            if has_started:
                self._discard(request)
            raise

    def _discard(self, request: EvaluationRequest) -> None:
        """Drop what a run wrote while the data changed, such as weights trained on the new data.

        Code that changes the data itself would stop every resume, so it gets only one more try.
        """
        context, id_ = self._context, request.node.id
        if not request.keep:
            return
        Artifacts(context.workspace.root).keep(id_, context.workspace.root, ())
        is_unconfined = not context.config.sandbox.enabled or request.spec.kind == "callback"
        if id_ != BASELINE and is_unconfined and context.inputs.interrupted(id_):
            reason = "the data changed twice while its code ran unconfined"
            self._journal.append(Result(experiment=id_, status="invalid", reason=reason))

    def _order(
        self, commit: str, id_: int, purpose: Purpose | Literal["screen"], *, opening: bool
    ) -> EvaluationRequest:
        history, objective = self._context.history, self._journal.find(Objective)
        node, submitted = history.experiments.get(id_, _BASELINE), history.submissions.get(id_)
        special = {"holdout": self.holdout_spec, "screen": self.screen_spec}
        editable, protect = file_globs(self._context.launch, objective)
        return EvaluationRequest(
            commit=commit,
            baseline=self._context.baseline,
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
            editable=editable,
            protect=protect,
            # Repeats are compared with each other, so they all run on the same GPUs.
            worker=self._budget.worker_of(id_) if purpose in ("first", "trial", "screen") else 0,
        )
