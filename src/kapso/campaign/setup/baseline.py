"""The baseline runner finds the evaluator, measures the starting code, and fixes the objective."""

import os
import re
import shlex
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from kapso.campaign.context import CampaignContext
from kapso.campaign.diagnosis.failure import diagnose, refuse_if_it_cannot_run
from kapso.campaign.setup.goal import GoalReader, failed_baseline, may_start_broken
from kapso.contract.goal_reader import reports_the_score
from kapso.contract.terms import Terms
from kapso.errors import InputError
from kapso.journal.launch import HoldoutEvaluator
from kapso.journal.objective import FailureSign, Objective
from kapso.journal.records import (
    BASELINE,
    Evaluation,
    EvaluatorSpec,
    Measurement,
    Result,
    Submission,
)
from kapso.scoring.backend import EvaluationBackend, LocalBackend, holdout_changes
from kapso.scoring.broken_code import BlindEvaluator
from kapso.scoring.callback import CallbackEvaluator, IterationEvaluator
from kapso.scoring.evaluator_discovery import find_evaluator, harness_files, is_source
from kapso.scoring.judge import FeedbackGenerator, fix_criteria
from kapso.scoring.measurement import read_measurement, unreadable_checksum
from kapso.scoring.request import EvaluationOutcome, RunPurpose
from kapso.scoring.service import EvaluationService, EvaluatorSet
from kapso.scoring.suites import tool_in
from kapso.text import clip, is_text, printable
from kapso.workspace.environment import local_repository, private_folder
from kapso.workspace.layout import EVALUATION_DIR

if TYPE_CHECKING:  # A comparison has no model, and starts sooner without the agents.
    from kapso.agents.model_session import ModelSession


@dataclass(frozen=True)
class MeasuredBaseline:
    """A measured baseline that is not in the journal yet."""

    commit: str
    spec: EvaluatorSpec
    objective: Objective
    measurement: Measurement
    outputs: tuple[str, ...]
    """The files that its evaluation wrote."""
    may_be_broken: bool = False
    """The goal is to write or mend the code."""


class BaselineRunner:
    """Makes each evaluator's first run, and refuses one that cannot serve.

    `callback` is the user's `iteration_evaluator`, and `cluster` is the backend for `--ray`.
    With `only_compares`, no agent will change the code. The evaluator is then not tested on broken
    code, and the files of the tests do not count as its own.
    """

    def __init__(
        self,
        context: CampaignContext,
        model: "ModelSession | None",
        callback: IterationEvaluator | None,
        cluster: EvaluationBackend | None,
        *,
        only_compares: bool = False,
    ) -> None:
        self.context = context
        self.goal_reader = GoalReader(context, model)
        self._model = model
        self._callback = callback
        self._cluster = cluster
        self._only_compares = only_compares

    def find(
        self, commit: str, command: str | None = None, editable: tuple[str, ...] = ()
    ) -> EvaluatorSpec | None:
        """Return the evaluator that `command` or the launch names, or else the commit's own."""
        launch = self.context.launch
        with self.context.worktree("evaluation", commit) as worktree:
            files, editable = (
                list(self.context.workspace.files(commit)),
                launch.editable or editable,
            )
            harness = partial(harness_files, worktree.path, files, editable=editable)
            if not command and (bench := self._relocated(launch.bench_command)):
                built = (path for path in harness(launch.setup or "") if "bench" in path.lower())
                own = (*harness(bench, timed=True), *built)
                script = next((path for path in own if path in bench), None)
                spec = EvaluatorSpec(kind="bench", command=bench, script=script, files=own)
            elif found := find_evaluator(
                worktree.path,
                files,
                eval_command=self._relocated(command or launch.eval_command),
                callback=bool(self._callback) and not command,
                editable=editable,
            ):
                spec = found
            else:
                return None
            tests = [] if self._only_compares else harness(launch.test_command or "")
            own = (*spec.files, *tests)
            return spec.model_copy(update={"files": tuple(dict.fromkeys(own))})

    async def criteria(self) -> EvaluatorSpec | None:
        """Return what a model will judge, if the goal has no number and no program can score it."""
        context, launch = self.context, self.context.launch
        if self._model is None or launch.holdout_dir or self._cluster:
            return None
        if not await self.goal_reader.may_be_judged():
            return None
        files = list(context.workspace.files(context.baseline))
        return await fix_criteria(launch.goal, files, self._model)

    def service(self, evaluators: EvaluatorSet) -> EvaluationService:
        """Make the service for these evaluators.

        A function or a judge runs only in this process.
        """
        context, launch, kind = self.context, self.context.launch, evaluators.main.kind
        backend = self._cluster or LocalBackend(context.environment)
        if kind == "callback" and self._callback:
            policy = launch.iteration_evaluator_failure_policy
            callback = CallbackEvaluator(self._callback, launch.goal, policy)
            backend = LocalBackend(context.environment, callback)
        elif kind == "judged" and self._model:
            judge = FeedbackGenerator(launch.goal, self._model, context.workspace)
            backend = LocalBackend(context.environment, judge)
        elif kind == "judged":
            raise InputError("A model judges this campaign, and none was found. Pass --model.")
        elif kind == "callback":
            raise InputError(
                "This campaign is scored by a function. Call evolve() with that function as "
                "iteration_evaluator, and with resume=True to go on with it."
            )
        return context.evaluation_service(backend, evaluators)

    async def measure(
        self,
        commit: str,
        spec: EvaluatorSpec,
        terms: Terms | None = None,
        seconds: float | None = None,
    ) -> MeasuredBaseline:
        """Measure the baseline, fix the contract and test the evaluator, or raise `InputError`.

        `terms` are the goal's, if it was read before the evaluator was written.
        """
        workspace, reader = self.context.workspace, self.goal_reader
        if spec.starter:
            program = {spec.editable[0]: workspace.files(commit)[spec.starter]}
            commit = workspace.commit(commit, program, "Start from the task's initial program")
        run, spec = await self._calibrate(EvaluatorSet(spec), commit, "first", seconds)
        outputs = tuple(filter(is_text, run.touched))
        if spec.kind == "judged":
            objective = await reader.judged()
            return MeasuredBaseline(
                commit, spec, objective, read_measurement(objective, run), outputs
            )
        check = self.service(EvaluatorSet(spec)).evaluator_check
        diagnosed = partial(diagnose, self.context, self._cluster, commit, spec, run)
        if spec.kind != "bench":
            _refuse_benchmark_tool(spec, run)
        hint = await diagnosed(None)
        has_code = any(map(is_source, check.solution_files(None, commit, outputs)))
        try:
            terms = terms or await reader.terms(commit, spec, run)
            objective = reader.objective(terms, commit, spec, run, has_code=has_code)
        except InputError as error:
            raise _with_output(str(error), run, hint) from None
        # A script that the goal lets change is the solution, whatever its name suggests.
        other = self.find(commit, None, objective.editable) if objective.editable else None
        if other and not set(other.files) >= set(spec.files):
            return await self.measure(commit, other, terms, seconds)
        is_empty = objective.editable and not check.solution_files(objective, commit, ())
        if is_empty and terms.task != "write_or_mend":
            raise InputError(
                f"The goal lets only {', '.join(objective.editable)} change, which belongs to the "
                "evaluator and is frozen. Name the files of the code that it evaluates."
            )
        if read_measurement(objective, run).score is not None:
            objective = await self._with_failure_signs(objective, commit, spec, run, terms)
        elif objective.exact_names:  # It reported metrics, but the score is not a number.
            hint = await diagnosed(objective)
        measurement = read_measurement(objective, run)
        if measurement.failure and not may_start_broken(terms, has_code=has_code):
            raise _with_output(failed_baseline(measurement.failure, terms), run, hint)
        if not measurement.failure and (name := unreadable_checksum(run, measurement)):
            raise InputError(
                f"Kapso cannot compare {name} with the baseline's, since it is not a number on "
                "standard output. Print a checksum in decimal, as with zlib.crc32(data) or "
                "int(digest[:12], 16)."
            )
        if hint:
            self.context.progress.say(hint)
        may_be_broken = may_start_broken(terms, has_code=has_code)
        return MeasuredBaseline(commit, spec, objective, measurement, outputs, may_be_broken)

    async def tested(self, baseline: MeasuredBaseline) -> MeasuredBaseline:
        """Run the tests on the baseline. Raise `InputError` if they fail, and may not."""
        if not (command := self.context.launch.test_command):
            return baseline
        self.context.progress.say(f"Testing the baseline with {command}")
        service = self.service(EvaluatorSet(baseline.spec))
        if (failed := await service.tests.failure(BASELINE, baseline.commit)) is None:
            return baseline
        if baseline.may_be_broken:
            return replace(baseline, measurement=failed)
        raise InputError(
            f"The baseline fails its tests: {failed.failure}. Mend or deselect those that fail. "
            "If they need files that git ignores, such as node_modules, pass --link. "
            'If mending is the agent\'s job, start the goal with "Fix the code."\n'
            f"They printed: {printable(failed.diagnostics)[-1500:]}"
        )

    async def freeze(self, baseline: MeasuredBaseline) -> None:
        """Journal the baseline with its evaluator and objective, which no experiment can change."""
        workspace, commit = self.context.workspace, baseline.commit
        if not self._only_compares:  # Nobody resumes a comparison, or looks into its folder.
            await workspace.flush()
            workspace.advance_baseline(commit)
        self.context.journal.append(
            baseline.spec,
            baseline.objective,
            self.context.origin.model_copy(update={"evaluation_outputs": baseline.outputs}),
            Submission(
                experiment=BASELINE, commit=commit, tree=workspace.tree_id(commit), summary=""
            ),
            Evaluation(experiment=BASELINE, purpose="first", measurement=baseline.measurement),
            Result.of(BASELINE, baseline.measurement),
        )

    async def with_holdout(self, evaluators: EvaluatorSet) -> EvaluatorSet:
        """Add the holdout, and try it on the baseline, so that a fault shows at once."""
        context, main = self.context, evaluators.main
        if not (folder := context.launch.holdout_dir):
            return evaluators
        changes = holdout_changes(context.environment, context.baseline)
        files = [path for path, entry in changes.items() if entry]
        with context.worktree("evaluation", context.baseline, changes) as worktree:
            own = find_evaluator(worktree.path, files, eval_command=None, callback=False)
        replaces_files = context.workspace.files(context.baseline).keys() & changes.keys()
        if not (own or private_folder(folder) or replaces_files or main.kind == "callback"):
            raise InputError(
                f"The holdout {folder} would change nothing. Give it an "
                "evaluate.py, a private/ folder, or files named like the evaluator's own."
            )
        replaces_main = not set(main.files).isdisjoint(files)
        spec = own if own and not replaces_main else main
        evaluators = replace(
            evaluators, holdout=spec, holdout_has_evaluator=bool(own) or replaces_main
        )
        if tried := context.journal.find(HoldoutEvaluator):
            return replace(evaluators, holdout=tried.spec)
        if not context.budget.affordable():
            return evaluators
        run, calibrated = await self._calibrate(evaluators, context.baseline, "holdout")
        await refuse_if_it_cannot_run(context, self._cluster, calibrated, run, "holdout")
        spec = calibrated.model_copy(update={"tolerated": (*spec.tolerated, *calibrated.tolerated)})
        measurement = self.service(evaluators).record(BASELINE, "holdout", run)
        if measurement.score is None and context.history.results[BASELINE].score is not None:
            raise InputError(
                f"The baseline has a score, but none on the holdout: {measurement.failure}\n"
                f"Make {folder} work as an evaluation folder."
            )
        context.journal.append(HoldoutEvaluator(spec=spec))
        return replace(evaluators, holdout=spec)

    async def with_screen(self, evaluators: EvaluatorSet) -> EvaluatorSet:
        """Add `--screen-command`, and refuse it if a working baseline does not pass it."""
        context = self.context
        if not (command := context.launch.screen_command):
            return evaluators
        evaluators = replace(evaluators, screen=self.find(context.baseline, command))
        run, spec = await self._calibrate(evaluators, context.baseline, "screen")
        await refuse_if_it_cannot_run(context, self._cluster, spec, run, "screen")
        if run.failure and context.history.results[BASELINE].score is not None:
            raise InputError(
                f"The baseline has a score, but fails --screen-command: {run.failure}\n"
                f"{run.log[-1000:]}\nCorrect the command, or drop it."
            )
        return replace(evaluators, screen=spec)

    async def _calibrate(
        self,
        evaluators: EvaluatorSet,
        commit: str,
        purpose: RunPurpose,
        seconds: float | None = None,
    ) -> tuple[EvaluationOutcome, EvaluatorSpec]:
        has_score = partial(reports_the_score, self.context.launch.goal, self.context.launch.metric)
        return await self.service(evaluators).calibrate(commit, purpose, has_score, seconds)

    async def _with_failure_signs(
        self,
        objective: Objective,
        commit: str,
        spec: EvaluatorSpec,
        run: EvaluationOutcome,
        terms: Terms,
    ) -> Objective:
        """Test the evaluator on broken code, and add to the objective how it shows a failure."""
        if self._only_compares:
            return objective
        check = self.service(EvaluatorSet(spec)).evaluator_check
        try:
            return await check.with_failure_signs(
                objective, commit, BASELINE, run, may_be_broken=terms.task == "write_or_mend"
            )
        except BlindEvaluator:
            # A score of 0 for all code may hide a failure that happens only under Kapso.
            if read_measurement(objective, run).score == 0:
                zero_fails = objective.model_copy(update={"failure_signs": (FailureSign(score=0),)})
                if hint := await diagnose(
                    self.context, self._cluster, commit, spec, run, zero_fails
                ):
                    self.context.progress.say(hint)
            raise

    def _relocated(self, command: str | None) -> str | None:
        """Point the command at the frozen copies, wherever it names the user's own files."""
        launch = self.context.launch
        for folder, copy in ((launch.eval_dir, EVALUATION_DIR), (local_repository(launch), ".")):
            if command and folder:
                own_file = rf"(?<![\w./-]){re.escape(str(folder))}(?=/([^\s'\"]*))"
                command = re.sub(own_file, partial(self._copied, copy), command)
        return command

    def _copied(self, copy: str, found: re.Match[str]) -> str:
        files = self.context.workspace.files(self.context.baseline)
        path = os.path.normpath(f"{copy}/{found[1]}")
        inside = any(f"{name}/".startswith(f"{path}/") for name in files) or found[1].startswith(
            "private"
        )
        return copy if inside else found[0]


def _refuse_benchmark_tool(spec: EvaluatorSpec, run: EvaluationOutcome) -> None:
    """Refuse an evaluator that prints a benchmark tool's results, and no metric of its own."""
    if spec.command and (tool := tool_in(run.report)) and not _has_own_metric(run.report):
        raise InputError(
            f"The evaluator prints the results of {tool}. Pass it as --bench-command "
            f"{shlex.quote(spec.command)}, so that Kapso reads each workload."
        )


def _has_own_metric(report: str) -> bool:
    """Say whether the last line is a metric, as when a script sums up what a tool printed."""
    return bool(re.search(r"(?:^|\n)[\w.]+ *[:=] *[-+.\d]\S*(?: \S+)?\s*$", report[-500:]))


def _with_output(message: str, run: EvaluationOutcome, hint: str) -> InputError:
    log = clip(printable(run.log).strip(), 800)
    parts = [message, log and f"The evaluator printed: {log}", hint]
    return InputError("\n".join(filter(None, parts)))
