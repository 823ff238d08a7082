"""The evaluation service is the one way to run an evaluation.

`evaluate` makes the request, counts it against the budget, hands it to a backend, reads the score
from the outcome, and journals the measurement. `run` and `calibrate` only return the outcome, for
the launch and the screen, which decide for themselves what to journal.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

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
from kapso.scoring.backend import EvaluationBackend, LocalBackend
from kapso.scoring.check_stage import CheckStage
from kapso.scoring.evaluator_check import TIMEOUT_FACTOR, EvaluatorCheck
from kapso.scoring.instruments import conditions_for, refuse_fixed_duration
from kapso.scoring.measurement import (
    fail_if_output_changed,
    read_measurement,
)
from kapso.scoring.permissions import file_globs
from kapso.scoring.request import (
    Conditions,
    EvaluationOutcome,
    EvaluationRequest,
    HasScore,
    RunPurpose,
)
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.inputs import DataChanged
from kapso.workspace.repository import BASELINE_BRANCH

MIN_TIMEOUT_SECONDS = 600
MIN_TIMEOUT_SECONDS_FOR_DURATIONS = 30
TIMEOUT_SECONDS_WITHOUT_BASELINE = 3600
RUNS_TO_KNOW_THE_OUTPUT = 4
_SHORTEST_STALL, _LONGEST_STALL = 0.25, 10

_T = TypeVar("_T")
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
        self.tests = CheckStage(journal, environment, partial(self.run, purpose="tests"))
        self._journal = journal
        self._history = journal.history
        self._environment = environment
        self._budget = budget
        self._backend = backend
        self._in_conflict: set[frozenset[int]] = set()
        """The pairs of experiments that failed when they ran at the same moment."""

    @property
    def data_change(self) -> str | None:
        """What has changed in the data, once a run has found that. No further run can start."""
        return self._environment.inputs.change

    def affordable(self) -> int:
        """Return how many more evaluations the budget allows now."""
        return self._budget.affordable()

    async def evaluate(
        self,
        experiment: int,
        purpose: Purpose,
        commit: str | None = None,
        *,
        partner: int | None = None,
        conditions: Conditions | None = None,
    ) -> Measurement:
        """Evaluate an experiment's code, and journal the measurement.

        `purpose` is `first` for the run that scores a submission, and else a trial or a repeat.
        `commit` is for work in progress. By default it is what the experiment submitted.
        `partner` is the place among the evaluations of the run with which this one makes a pair.
        """
        commit = commit or self._history.commit_of(experiment)
        with self._budget.evaluation(experiment, is_submission=purpose == "first"):
            is_new = purpose in ("first", "trial")
            is_due = is_new and self.tests.is_due(commit)
            if is_due and (failed := await self.tests.failure(experiment, commit)):
                self._journal.append(
                    Evaluation(experiment=experiment, purpose=purpose, measurement=failed)
                )
                return failed
            conditions = conditions or Conditions()
            outcome = await self.run(commit, experiment, purpose, conditions=conditions)
            if purpose == "first" and self._history.results[BASELINE].score is None:
                await self.evaluator_check.on_first_score(commit, experiment, outcome)
            if outcome.timing:
                await self._learn_what_varies(experiment, purpose, outcome, conditions.seed)
            if purpose == "trial" and not is_due:
                outcome = replace(outcome, log=f"{outcome.log}\n(The tests were not run.)")
            return self.record(experiment, purpose, outcome, partner)

    async def evaluate_pair(self, first: int, second: int, purpose: Purpose) -> None:
        """Evaluate two experiments as a pair: at the same moment, or else one after the other."""
        history, backend, pair = self._history, self._backend, (first, second)
        is_benchmark = self.evaluators.main.kind == "bench"
        conditions = (
            conditions_for(history, pair, holdout=purpose == "holdout")
            if is_benchmark
            else Conditions()
        )
        may_share = conditions.shared_core and frozenset(pair) not in self._in_conflict
        if not (
            may_share
            and isinstance(backend, LocalBackend)
            and await self._share_core(backend, pair, purpose, conditions)
        ):
            conditions = replace(conditions, shared_core=False)
            await self.evaluate(first, purpose, conditions=conditions)
            partner = len(history.evaluations) - 1
            await self.evaluate(second, purpose, partner=partner, conditions=conditions)
        refuse_fixed_duration(history)

    def record(
        self,
        experiment: int,
        purpose: Purpose,
        outcome: EvaluationOutcome,
        partner: int | None = None,
    ) -> Measurement:
        """Read the score from an outcome, journal it, and charge what the run says that it cost."""
        measurement = self._read(experiment, purpose, outcome)
        self._journal.append(
            Evaluation(
                experiment=experiment, purpose=purpose, measurement=measurement, partner=partner
            )
        )
        self._budget.charge(experiment, measurement.metrics.get("cost_usd", 0.0))
        return measurement

    async def run(
        self,
        commit: str,
        experiment: int,
        purpose: RunPurpose,
        seconds: float | None = None,
        conditions: Conditions | None = None,
    ) -> EvaluationOutcome:
        """Evaluate a commit, without counting or journaling the run.

        `seconds` is the time limit as long as there is no baseline to derive one from.

        Raises `OutOfBudget` if the time budget cuts the run short, and `DataChanged` if the data is
        not what the other scores were measured on. Neither says anything about the code.
        """
        request = self._request(commit, experiment, purpose, seconds)
        request = self._with_changes(request, conditions)
        # A repeat starts only if the budget has room for it, and is never cut short.
        time_left = None if request.is_repeat else self._budget.scoring_seconds()
        return await self._send(request, partial(self._backend.run, request), time_left)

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
        outcome = await self._send(
            request, partial(self._backend.run, request), self._budget.seconds_left()
        )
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

    async def _share_core(
        self, backend: LocalBackend, pair: tuple[int, int], purpose: Purpose, conditions: Conditions
    ) -> bool:
        """Run two benchmarks at once, and journal them. Return False if they must take turns.

        They may both need one port or file, which is no fault of either. That is taken to be the
        cause if the baseline fails, or if there is a failure twice in a row.
        """
        requests = [
            self._with_changes(
                self._request(self._history.commit_of(id_), id_, purpose, None), conditions
            )
            for id_ in pair
        ]
        count = partial(self._budget.evaluation, is_submission=False)
        send = partial(self._send, requests[0], partial(backend.run_together, *requests), None)
        with count(pair[0]), count(pair[1]):
            runs = await send()
            failed = {pair[side] for side, outcome in enumerate(runs) if outcome.failure}
            if failed and (BASELINE in failed or any(again.failure for again in await send())):
                self._in_conflict.add(frozenset(pair))
                return False
        if not failed and any(
            self._read(pair[at], purpose, run).failure for at, run in enumerate(runs)
        ):
            return False  # Whether other output is the code's fault shows when it runs alone.
        self.record(pair[0], purpose, runs[0])
        self.record(pair[1], purpose, runs[1], partner=len(self._history.evaluations) - 1)
        return True

    async def _learn_what_varies(
        self, experiment: int, purpose: Purpose, outcome: EvaluationOutcome, seed: int
    ) -> None:
        """If a benchmark's output is unlike the baseline's, look harder for what varies in that.

        The baseline runs with the same `seed`, then with others until it has had a few runs, and
        once with stalls, in which a rounded time varies too.
        """
        history = self._history
        same: Purpose = "holdout" if purpose == "holdout" else "trial"
        known = [
            e.measurement
            for e in history.evaluations_of[BASELINE]
            if (e.purpose == "holdout") == (purpose == "holdout") and e.measurement.timing
        ]
        alone = [run.timing for run in known if run.timing and not run.timing.shared_core]
        tries = [Conditions(seed + n) for n in range(max(1, RUNS_TO_KNOW_THE_OUTPUT - len(alone)))]
        if known and not any(timing.is_stalled for timing in alone):
            seconds = min(_LONGEST_STALL, max(_SHORTEST_STALL, known[0].seconds))
            tries.append(Conditions(stall_seconds=seconds))
        for conditions in tries:
            if not (self._read(experiment, purpose, outcome).failure and self.affordable()):
                return
            commit = history.commit_of(BASELINE)
            self.record(BASELINE, same, await self.run(commit, BASELINE, same, None, conditions))

    def _read(self, experiment: int, purpose: Purpose, outcome: EvaluationOutcome) -> Measurement:
        measurement = read_measurement(self._journal.latest(Objective), outcome)
        return fail_if_output_changed(self._history, experiment, purpose, measurement)

    def _time_limits(
        self, purpose: RunPurpose, default: float | None
    ) -> tuple[float | None, float | None]:
        """Return the time limits of a run and of its build. Each follows the baseline's time."""
        if stated := self._environment.config.evaluation.timeout_seconds:
            return stated, stated
        run = self.timeout("holdout" if purpose == "holdout" else "first") or default
        firsts = self._history.evaluations_of.get(BASELINE, [])[:1]
        built = (TIMEOUT_FACTOR * first.measurement.build_seconds for first in firsts)
        build = run and max([run, *built])
        if purpose != "tests":
            return run, build
        if (tested := self.tests.baseline) is None or tested.failure:
            return TIMEOUT_SECONDS_WITHOUT_BASELINE if firsts else None, build
        usual = math.ceil(TIMEOUT_FACTOR * tested.seconds)
        return max(MIN_TIMEOUT_SECONDS_FOR_DURATIONS, usual), build

    def _with_changes(
        self, request: EvaluationRequest, conditions: Conditions | None
    ) -> EvaluationRequest:
        changed = self._environment.workspace.changed(request.baseline, request.commit)
        return replace(request, changed=changed, conditions=conditions or Conditions())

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
        spec = special.get(purpose) or self.evaluators.main
        seconds, build_seconds = self._time_limits(purpose, seconds)
        is_timed = objective is None or objective.timed or objective.has_timed_constraint
        return EvaluationRequest(
            spec=spec,
            purpose=purpose,
            commit=commit,
            baseline=self._journal.baseline_commit,
            experiment=experiment,
            git_ref=experiment.branch if submitted and submitted.commit == commit else commit,
            parent_ref=history.experiments.get(experiment.parent, _BASELINE).branch,
            seconds=seconds,
            build_seconds=build_seconds,
            timed=purpose != "tests" and (is_timed or spec.kind == "bench"),
            # Repeats are compared with each other, so they all run on the same GPUs.
            worker=self._budget.worker_of(id_) if purpose in ("first", "trial", "screen") else 0,
            editable=editable,
            protect=protect,
            expected_outputs=self._journal.latest(Origin).evaluation_outputs,
        )

    async def _send(
        self, request: EvaluationRequest, send: Callable[[], Awaitable[_T]], time_left: float | None
    ) -> _T:
        """Hand the request to the backend with `send`, and check the data before and after."""
        inputs, has_started = self._environment.inputs, False

        async def run() -> _T:
            nonlocal has_started
            has_started = True
            return await send()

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
