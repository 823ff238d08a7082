"""The evaluation service is the one way to run an evaluation.

`evaluate` makes the request, counts it against the budget, hands it to a backend, reads the score
from the outcome, and journals the measurement. `run` and `calibrate` only return the outcome, for
the launch and the screen, which decide for themselves what to journal.
"""

import asyncio
import math
from dataclasses import dataclass, replace

from kapso.budget import Budget
from kapso.errors import OutOfBudget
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
from kapso.journal.store import Journal
from kapso.scoring.backend import EvaluationBackend
from kapso.scoring.evaluator_check import TIMEOUT_FACTOR, EvaluatorCheck
from kapso.scoring.measurement import fail_if_output_changed, read_measurement
from kapso.scoring.permissions import file_globs
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest, HasScore, RunPurpose
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.inputs import DataChanged
from kapso.workspace.repository import BASELINE_BRANCH

MIN_TIMEOUT_SECONDS = 600
MIN_TIMEOUT_SECONDS_FOR_DURATIONS = 30
TIMEOUT_SECONDS_WITHOUT_BASELINE = 3600

_BASELINE = Experiment(id=BASELINE, parent=BASELINE, branch=BASELINE_BRANCH, agent="")


@dataclass(frozen=True)
class EvaluatorSet:
    """A campaign's evaluators: the one that scores, and the optional holdout and screen."""

    main: EvaluatorSpec
    holdout: EvaluatorSpec | None = None
    screen: EvaluatorSpec | None = None
    holdout_has_evaluator: bool = False
    """The holdout brings an evaluator of its own, so its files are surely read."""


class EvaluationService:
    """Runs a campaign's evaluations on one backend."""

    def __init__(
        self,
        journal: Journal,
        environment: ExecutionEnvironment,
        budget: Budget,
        backend: EvaluationBackend,
        evaluators: EvaluatorSet,
    ) -> None:
        self.evaluators = evaluators
        self.evaluator_check = EvaluatorCheck(journal, environment, evaluators.main, self._trial)
        self._journal = journal
        self._history = journal.history
        self._environment = environment
        self._budget = budget
        self._backend = backend

    @property
    def data_change(self) -> str | None:
        """What has changed in the data, once a run has found that. No further run can start."""
        return self._environment.inputs.change

    def affordable(self) -> int:
        """Return how many more evaluations the budget allows now."""
        return self._budget.affordable()

    async def evaluate(
        self, experiment: int, purpose: Purpose, commit: str | None = None
    ) -> Measurement:
        """Evaluate an experiment's code, and journal the measurement.

        `purpose` is `first` for the run that scores a submission, and else a trial or a repeat.
        `commit` is for work in progress. By default it is what the experiment submitted.
        """
        commit = commit or self._history.commit_of(experiment)
        with self._budget.evaluation(experiment, is_submission=purpose == "first"):
            outcome = await self.run(commit, experiment, purpose)
            if purpose == "first" and self._history.results[BASELINE].score is None:
                await self.evaluator_check.on_first_score(commit, experiment, outcome)
            return self.record(experiment, purpose, outcome)

    def record(self, experiment: int, purpose: Purpose, outcome: EvaluationOutcome) -> Measurement:
        """Read the score from an outcome, journal it, and charge what the run says that it cost."""
        measurement = read_measurement(self._journal.latest(Objective), outcome)
        measurement = fail_if_output_changed(self._history, experiment, purpose, measurement)
        self._journal.append(
            Evaluation(experiment=experiment, purpose=purpose, measurement=measurement)
        )
        self._budget.charge(experiment, measurement.metrics.get("cost_usd", 0.0))
        return measurement

    async def run(
        self, commit: str, experiment: int, purpose: RunPurpose, seconds: float | None = None
    ) -> EvaluationOutcome:
        """Evaluate a commit, without counting or journaling the run.

        `seconds` is the time limit as long as there is no baseline to derive one from.

        Raises `OutOfBudget` if the time budget cuts the run short, and `DataChanged` if the data is
        not what the other scores were measured on. Neither says anything about the code.
        """
        request = self._request(commit, experiment, purpose, seconds)
        changed = self._environment.workspace.changed(request.baseline, commit)
        # A repeat starts only if the budget has room for it, and is never cut short.
        time_left = None if request.is_repeat else self._budget.scoring_seconds()
        return await self._send(replace(request, changed=changed), time_left)

    async def calibrate(
        self,
        commit: str,
        purpose: RunPurpose,
        has_score: HasScore,
        seconds: float | None = None,
        *,
        traced: bool = False,
    ) -> tuple[EvaluationOutcome, EvaluatorSpec]:
        """Run an evaluator on the baseline for the first time, and return its refined spec too.

        What the guard sees in this run is not held against experiments. Raises as `run` does.
        """
        request = self._request(commit, BASELINE, purpose, seconds)
        spec = request.spec.model_copy(update={"keeps_guard": True})
        request = replace(request, spec=spec, calibration=has_score, traced=traced)
        outcome = await self._send(request, self._budget.seconds_left())
        return outcome, outcome.calibrated_spec or spec

    def timeout(self, purpose: Purpose = "first") -> float | None:
        """Return a run's time limit: the user's, or a generous multiple of the baseline's time.

        It is None as long as the baseline has had no run for that purpose.
        """
        if stated := self._environment.config.evaluation.timeout_seconds:
            return stated
        runs = self._history.evaluations_of.get(BASELINE, [])
        first = next((run.measurement for run in runs if run.purpose == purpose), None)
        if first is None:
            return None
        if first.score is None:
            least = TIMEOUT_SECONDS_WITHOUT_BASELINE
        elif self._journal.latest(Objective).is_duration:
            least = MIN_TIMEOUT_SECONDS_FOR_DURATIONS
        else:
            least = MIN_TIMEOUT_SECONDS
        return max(least, math.ceil(TIMEOUT_FACTOR * first.seconds))

    async def _trial(self, commit: str, experiment: int, seconds: float) -> EvaluationOutcome:
        return await self.run(commit, experiment, "trial", seconds)

    def _request(
        self, commit: str, id_: int, purpose: RunPurpose, seconds: float | None
    ) -> EvaluationRequest:
        history, objective = self._history, self._journal.find(Objective)
        experiment, submitted = (
            history.experiments.get(id_, _BASELINE),
            history.submissions.get(id_),
        )
        special = {"holdout": self.evaluators.holdout, "screen": self.evaluators.screen}
        editable, protect = file_globs(self._environment.launch, objective)
        return EvaluationRequest(
            spec=special.get(purpose) or self.evaluators.main,
            purpose=purpose,
            commit=commit,
            baseline=self._journal.baseline_commit,
            experiment=experiment,
            git_ref=experiment.branch if submitted and submitted.commit == commit else commit,
            parent_ref=history.experiments.get(experiment.parent, _BASELINE).branch,
            seconds=self.timeout("holdout" if purpose == "holdout" else "first") or seconds,
            timed=objective is None or objective.timed or objective.has_timed_constraint,
            # Repeats are compared with each other, so they all run on the same GPUs.
            worker=self._budget.worker_of(id_) if purpose in ("first", "trial", "screen") else 0,
            editable=editable,
            protect=protect,
            expected_outputs=self._journal.latest(Origin).evaluation_outputs,
        )

    async def _send(self, request: EvaluationRequest, time_left: float | None) -> EvaluationOutcome:
        """Have the backend run the request, and check the data before and after."""
        inputs, has_started = self._environment.inputs, False

        async def run() -> EvaluationOutcome:
            nonlocal has_started
            has_started = True
            return await self._backend.run(request)

        try:
            async with asyncio.timeout(time_left):
                return await inputs.unchanged_during(run)
        except TimeoutError:
            raise OutOfBudget("the time budget ended during an evaluation") from None
        except DataChanged as error:
            inputs.change = str(error)  # A Ray node may have been the one to find it.
            if has_started and request.keeps_artifacts:
                self._discard(request)
            raise

    def _discard(self, request: EvaluationRequest) -> None:
        """Drop what a run wrote while the data changed, such as weights trained on the new data.

        Code that changes the data itself would stop every resume, so it gets only one more try.
        """
        environment, id_ = self._environment, request.experiment.id
        Artifacts(environment.workspace.root).keep(id_, environment.workspace.root, ())
        is_unconfined = not environment.config.sandbox.enabled or request.spec.kind == "callback"
        if id_ != BASELINE and is_unconfined and environment.inputs.interrupted(id_):
            reason = "the data changed twice while its code ran unconfined"
            self._journal.append(Result(experiment=id_, status="invalid", reason=reason))
