"""Finds the evaluator, measures the starting code and fixes the objective."""

import os
import re
from dataclasses import dataclass
from functools import partial

from kapso.agents.model_session import ModelSession
from kapso.budget import Budget
from kapso.campaign.context import CampaignContext
from kapso.campaign.diagnosis.failure import diagnose, refuse_if_it_cannot_run
from kapso.campaign.setup.arguments import private_folder
from kapso.campaign.setup.goal import GoalReader, failed_baseline, may_start_broken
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
from kapso.scoring.backend import (
    EvaluationBackend,
    Finding,
    LocalBackend,
    evaluator_for,
    holdout_changes,
)
from kapso.scoring.broken_code import BlindEvaluator
from kapso.scoring.callback import IterationEvaluator
from kapso.scoring.evaluator import Evaluator, find_evaluator
from kapso.scoring.evaluator_discovery import is_source
from kapso.scoring.judge import FeedbackGenerator, fix_criteria
from kapso.scoring.measurement import measure
from kapso.scoring.service import EvaluationService
from kapso.text import clip, is_text, printable
from kapso.workspace.environment import local_repository
from kapso.workspace.layout import EVALUATION_DIR


@dataclass(frozen=True)
class MeasuredBaseline:
    """A measured baseline that is not on record yet."""

    commit: str
    scorer: EvaluationService
    objective: Objective
    measurement: Measurement
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class BaselineRunner:
    context: CampaignContext
    budget: Budget
    counsel: ModelSession | None
    contract: GoalReader
    callback: IterationEvaluator | None
    remote: EvaluationBackend | None = None

    def find(
        self, commit: str, command: str | None = None, editable: tuple[str, ...] = ()
    ) -> EvaluatorSpec | None:
        with self.context.worktree("bench", commit, {}) as bench:
            files = list(self.context.workspace.files(commit))
            return find_evaluator(
                bench.path,
                files,
                eval_command=self._relocated(command or self.context.launch.eval_command),
                callback=bool(self.callback) and not command,
                editable=self.context.launch.editable or editable,
            )

    async def criteria(self) -> EvaluatorSpec | None:
        """Return what a model will judge, if the goal has no number and no program can score it."""
        context, launch = self.context, self.context.launch
        if self.counsel is None or launch.holdout_dir or self.remote:
            return None
        if not await self.contract.may_be_judged():
            return None
        return await fix_criteria(
            launch.goal, list(context.workspace.files(context.baseline)), self.counsel.ask
        )

    async def open(
        self,
        commit: str,
        spec: EvaluatorSpec,
        terms: Terms | None = None,
        seconds: float | None = None,
    ) -> MeasuredBaseline:
        """Measure the baseline, fix the contract and test the evaluator, or raise `InputError`.

        `terms` are the goal's, if it was read before the evaluator was written.
        """
        workspace = self.context.workspace
        if spec.starter:
            program = {spec.editable[0]: workspace.files(commit)[spec.starter]}
            commit = workspace.commit(commit, program, "Start from the task's initial program")
        scorer = self.scorer(spec)
        scorer.opening_seconds = seconds
        found = await scorer.run(commit, BASELINE, "first", opening=True)
        scorer.spec, outputs = found.spec, tuple(filter(is_text, found.touched))
        if spec.kind == "judged":
            objective = await self.contract.judged()
            return MeasuredBaseline(
                commit, scorer, objective, measure(objective, found.output), outputs
            )
        hint = await self._diagnose(commit, found, None)
        has_code = any(map(is_source, scorer.solution_files(None, commit, outputs)))
        try:
            terms = terms or await self.contract.terms(commit, found)
            objective = self.contract.objective(terms, commit, found, has_code=has_code)
        except InputError as error:
            raise _with_output(str(error), found, hint) from None
        # A script that the goal lets change is the solution, whatever its name suggests.
        other = self.find(commit, None, objective.editable) if objective.editable else None
        if other and not set(other.files) >= set(spec.files):
            return await self.open(commit, other, terms, seconds)
        is_empty = objective.editable and not scorer.solution_files(objective, commit, ())
        if is_empty and terms.task != "write_or_mend":
            raise InputError(
                f"The goal lets only {', '.join(objective.editable)} change, which belongs to the "
                "evaluator and is frozen. Name the files of the code that it evaluates."
            )
        if measure(objective, found.output).score is not None:
            objective = await self._tested(scorer, objective, commit, found, terms)
        elif objective.exact_names:  # It reported metrics, but the score is not a number.
            hint = await self._diagnose(commit, found, objective)
        measurement = measure(objective, found.output)
        if measurement.failure and not may_start_broken(terms, has_code=has_code):
            raise _with_output(failed_baseline(measurement.failure, terms), found, hint)
        if hint:
            self.context.progress.say(hint)
        return MeasuredBaseline(commit, scorer, objective, measurement, outputs)

    async def _tested(
        self,
        scorer: EvaluationService,
        objective: Objective,
        commit: str,
        found: Finding,
        terms: Terms,
    ) -> Objective:
        may_be_broken = terms.task == "write_or_mend"
        try:
            return await scorer.tested(
                objective, commit, BASELINE, found, may_be_broken=may_be_broken
            )
        except BlindEvaluator:
            # A score of 0 for all code may hide a failure that happens only under Kapso.
            if measure(objective, found.output).score == 0:
                zero = {"failure_signs": (FailureSign(score=0),)}
                if hint := await self._diagnose(commit, found, objective.model_copy(update=zero)):
                    self.context.progress.say(hint)
            raise

    async def _diagnose(self, commit: str, found: Finding, objective: Objective | None) -> str:
        return await diagnose(self.context, self.budget, commit, found, objective, self.remote)

    def freeze(self, opening: MeasuredBaseline) -> None:
        workspace, commit = self.context.workspace, opening.commit
        workspace.advance_baseline(commit)
        self.context.journal.append(
            opening.scorer.spec,
            opening.objective,
            self.context.origin.model_copy(update={"evaluation_outputs": opening.outputs}),
            Submission(
                experiment=BASELINE, commit=commit, tree=workspace.tree_id(commit), summary=""
            ),
            Evaluation(experiment=BASELINE, purpose="first", measurement=opening.measurement),
            Result.of(BASELINE, opening.measurement),
        )

    def scorer(self, spec: EvaluatorSpec) -> EvaluationService:
        """A callback and a judging model exist only in this process."""
        remote = None if spec.kind in ("callback", "judged") else self.remote
        return EvaluationService(
            self.context, self.budget, remote or LocalBackend(self.context, self._evaluator), spec
        )

    async def add_holdout(self, scorer: EvaluationService) -> None:
        """Trying it now shows its faults before anything is spent."""
        context = self.context
        if not context.launch.holdout_dir:
            return
        changes, before = (
            holdout_changes(context, context.baseline),
            context.workspace.files(context.baseline),
        )
        files = [path for path, entry in changes.items() if entry]
        with context.worktree("bench", context.baseline, changes) as bench:
            own = find_evaluator(bench.path, files, eval_command=None, callback=False)
        runs_it = not set(scorer.spec.files).isdisjoint(files)
        if not (
            own
            or private_folder(context.launch.holdout_dir)
            or before.keys() & changes.keys()
            or scorer.spec.kind == "callback"
        ):
            raise InputError(
                f"The holdout {context.launch.holdout_dir} would change nothing. Give it an "
                "evaluate.py, a private/ folder, or files named like the evaluator's own."
            )
        scorer.holdout_spec = own if own and not runs_it else scorer.spec
        scorer.holdout_is_whole = bool(own) or runs_it
        if tried := context.journal.find(HoldoutEvaluator):
            scorer.holdout_spec = tried.spec
        elif self.budget.affordable():
            found = await scorer.run(context.baseline, BASELINE, "holdout", opening=True)
            await refuse_if_it_cannot_run(context, self.budget, found, "holdout", self.remote)
            tolerated = (*scorer.holdout_spec.tolerated, *found.spec.tolerated)
            scorer.holdout_spec = found.spec.model_copy(update={"tolerated": tolerated})
            measurement = scorer.record(BASELINE, "holdout", found.output)
            if measurement.score is None and context.history.results[BASELINE].score is not None:
                raise InputError(
                    f"The baseline has a score, but none on the holdout: {measurement.failure}\n"
                    f"Make {context.launch.holdout_dir} work as an evaluation folder."
                )
            context.journal.append(HoldoutEvaluator(spec=scorer.holdout_spec))

    async def add_screen(self, scorer: EvaluationService) -> None:
        context = self.context
        if not context.launch.screen_command:
            return
        scorer.screen_spec = self.find(context.baseline, context.launch.screen_command)
        found = await scorer.run(context.baseline, BASELINE, "screen", opening=True)
        await refuse_if_it_cannot_run(context, self.budget, found, "screen", self.remote)
        scorer.screen_spec = found.spec
        if found.output.failure and context.history.results[BASELINE].score is not None:
            raise InputError(
                f"The baseline has a score, but fails --screen-command: {found.output.failure}\n"
                f"{found.output.log[-1000:]}\nCorrect the command, or drop it."
            )

    def _evaluator(self, spec: EvaluatorSpec) -> Evaluator | FeedbackGenerator:
        if spec.kind == "judged" and (counsel := self.counsel):
            return FeedbackGenerator(spec, self.context.launch.goal, counsel.ask, counsel.room)
        return evaluator_for(self.context, spec, self.callback)

    def _relocated(self, command: str | None) -> str | None:
        """The command, pointed at the frozen copies wherever it names the originals."""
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


def _with_output(message: str, found: Finding, hint: str) -> InputError:
    log = clip(printable(found.output.log).strip(), 800)
    parts = [message, log and f"The evaluator printed: {log}", hint]
    return InputError("\n".join(filter(None, parts)))
