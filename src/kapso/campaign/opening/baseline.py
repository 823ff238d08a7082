"""Finds the evaluator, measures the starting code and fixes the objective."""

import os
import re
from dataclasses import dataclass
from functools import partial

from kapso.campaign.budget import Budget
from kapso.campaign.counsel import Counsel
from kapso.campaign.diagnosis.failure import diagnose, refuse_if_it_cannot_run
from kapso.campaign.machine import local_repository
from kapso.campaign.opening.arguments import private_folder
from kapso.campaign.opening.contract import Contract, failed_baseline, may_start_broken
from kapso.campaign.scoring.bench import Bench, Finding, LocalBench, evaluator_for, holdout_changes
from kapso.campaign.scoring.lab import Lab
from kapso.campaign.site import Site
from kapso.contract.terms import Terms
from kapso.errors import InputError
from kapso.evaluation.broken_code import BlindEvaluator
from kapso.evaluation.callback import IterationEvaluator
from kapso.evaluation.discovery import is_source
from kapso.evaluation.evaluator import Evaluator, find_evaluator
from kapso.evaluation.feedback import FeedbackGenerator, fix_criteria
from kapso.evaluation.scores import measure
from kapso.journal.evaluator import EvaluatorSpec
from kapso.journal.launch import HoldoutEvaluator
from kapso.journal.objective import FailureSign, Objective
from kapso.journal.records import BASELINE, Evaluation, Measurement, Result, Submission
from kapso.text import clip, is_text, printable
from kapso.workspace.layout import EVALUATION_DIR


@dataclass(frozen=True)
class Opening:
    """A measured baseline that is not on record yet."""

    commit: str
    lab: Lab
    objective: Objective
    measurement: Measurement
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Examiner:
    site: Site
    budget: Budget
    counsel: Counsel | None
    contract: Contract
    callback: IterationEvaluator | None
    remote: Bench | None = None

    def find(
        self, commit: str, command: str | None = None, editable: tuple[str, ...] = ()
    ) -> EvaluatorSpec | None:
        with self.site.worktree("bench", commit, {}) as bench:
            files = list(self.site.workspace.files(commit))
            return find_evaluator(
                bench.path,
                files,
                eval_command=self._relocated(command or self.site.launch.eval_command),
                callback=bool(self.callback) and not command,
                editable=self.site.launch.editable or editable,
            )

    async def criteria(self) -> EvaluatorSpec | None:
        """Return what a model will judge, if the goal has no number and no program can score it."""
        site, launch = self.site, self.site.launch
        if self.counsel is None or launch.holdout_dir or self.remote:
            return None
        if not await self.contract.may_be_judged():
            return None
        return await fix_criteria(
            launch.goal, list(site.workspace.files(site.baseline)), self.counsel.ask
        )

    async def open(
        self,
        commit: str,
        spec: EvaluatorSpec,
        terms: Terms | None = None,
        seconds: float | None = None,
    ) -> Opening:
        """Measure the baseline, fix the contract and test the evaluator, or raise `InputError`.

        `terms` are the goal's, if it was read before the evaluator was written.
        """
        workspace = self.site.workspace
        if spec.starter:
            program = {spec.editable[0]: workspace.files(commit)[spec.starter]}
            commit = workspace.commit(commit, program, "Start from the task's initial program")
        lab = self.lab(spec)
        lab.opening_seconds = seconds
        found = await lab.run(commit, BASELINE, "first", opening=True)
        lab.spec, outputs = found.spec, tuple(filter(is_text, found.touched))
        if spec.kind == "judged":
            objective = await self.contract.judged()
            return Opening(commit, lab, objective, measure(objective, found.output), outputs)
        hint = await self._diagnose(commit, found, None)
        has_code = any(map(is_source, lab.solution_files(None, commit, outputs)))
        try:
            terms = terms or await self.contract.terms(commit, found)
            objective = self.contract.objective(terms, commit, found, has_code=has_code)
        except InputError as error:
            raise _with_output(str(error), found, hint) from None
        # A script that the goal lets change is the solution, whatever its name suggests.
        other = self.find(commit, None, objective.editable) if objective.editable else None
        if other and not set(other.files) >= set(spec.files):
            return await self.open(commit, other, terms, seconds)
        is_empty = objective.editable and not lab.solution_files(objective, commit, ())
        if is_empty and terms.task != "write_or_mend":
            raise InputError(
                f"The goal lets only {', '.join(objective.editable)} change, which belongs to the "
                "evaluator and is frozen. Name the files of the code that it evaluates."
            )
        if measure(objective, found.output).score is not None:
            objective = await self._tested(lab, objective, commit, found, terms)
        elif objective.exact_names:  # It reported metrics, but the score is not a number.
            hint = await self._diagnose(commit, found, objective)
        measurement = measure(objective, found.output)
        if measurement.failure and not may_start_broken(terms, has_code=has_code):
            raise _with_output(failed_baseline(measurement.failure, terms), found, hint)
        if hint:
            self.site.progress.say(hint)
        return Opening(commit, lab, objective, measurement, outputs)

    async def _tested(
        self, lab: Lab, objective: Objective, commit: str, found: Finding, terms: Terms
    ) -> Objective:
        may_be_broken = terms.task == "write_or_mend"
        try:
            return await lab.tested(objective, commit, BASELINE, found, may_be_broken=may_be_broken)
        except BlindEvaluator:
            # A score of 0 for all code may hide a failure that happens only under Kapso.
            if measure(objective, found.output).score == 0:
                zero = {"failure_signs": (FailureSign(score=0),)}
                if hint := await self._diagnose(commit, found, objective.model_copy(update=zero)):
                    self.site.progress.say(hint)
            raise

    async def _diagnose(self, commit: str, found: Finding, objective: Objective | None) -> str:
        return await diagnose(self.site, self.budget, commit, found, objective, self.remote)

    def freeze(self, opening: Opening) -> None:
        workspace, commit = self.site.workspace, opening.commit
        workspace.advance_baseline(commit)
        self.site.journal.append(
            opening.lab.spec,
            opening.objective,
            self.site.origin.model_copy(update={"evaluation_outputs": opening.outputs}),
            Submission(
                experiment=BASELINE, commit=commit, tree=workspace.tree_id(commit), summary=""
            ),
            Evaluation(experiment=BASELINE, purpose="first", measurement=opening.measurement),
            Result.of(BASELINE, opening.measurement),
        )

    def lab(self, spec: EvaluatorSpec) -> Lab:
        """A callback and a judging model exist only in this process."""
        remote = None if spec.kind in ("callback", "judged") else self.remote
        return Lab(self.site, self.budget, remote or LocalBench(self.site, self._evaluator), spec)

    async def add_holdout(self, lab: Lab) -> None:
        """Trying it now shows its faults before anything is spent."""
        site = self.site
        if not site.launch.holdout_dir:
            return
        changes, before = holdout_changes(site, site.baseline), site.workspace.files(site.baseline)
        files = [path for path, entry in changes.items() if entry]
        with site.worktree("bench", site.baseline, changes) as bench:
            own = find_evaluator(bench.path, files, eval_command=None, callback=False)
        runs_it = not set(lab.spec.files).isdisjoint(files)
        if not (
            own
            or private_folder(site.launch.holdout_dir)
            or before.keys() & changes.keys()
            or lab.spec.kind == "callback"
        ):
            raise InputError(
                f"The holdout {site.launch.holdout_dir} would change nothing. Give it an "
                "evaluate.py, a private/ folder, or files named like the evaluator's own."
            )
        lab.holdout_spec = own if own and not runs_it else lab.spec
        lab.holdout_is_whole = bool(own) or runs_it
        if tried := site.journal.find(HoldoutEvaluator):
            lab.holdout_spec = tried.spec
        elif self.budget.affordable():
            found = await lab.run(site.baseline, BASELINE, "holdout", opening=True)
            await refuse_if_it_cannot_run(site, self.budget, found, "holdout", self.remote)
            tolerated = (*lab.holdout_spec.tolerated, *found.spec.tolerated)
            lab.holdout_spec = found.spec.model_copy(update={"tolerated": tolerated})
            measurement = lab.record(BASELINE, "holdout", found.output)
            if measurement.score is None and site.history.results[BASELINE].score is not None:
                raise InputError(
                    f"The baseline has a score, but none on the holdout: {measurement.failure}\n"
                    f"Make {site.launch.holdout_dir} work as an evaluation folder."
                )
            site.journal.append(HoldoutEvaluator(spec=lab.holdout_spec))

    async def add_screen(self, lab: Lab) -> None:
        site = self.site
        if not site.launch.screen_command:
            return
        lab.screen_spec = self.find(site.baseline, site.launch.screen_command)
        found = await lab.run(site.baseline, BASELINE, "screen", opening=True)
        await refuse_if_it_cannot_run(site, self.budget, found, "screen", self.remote)
        lab.screen_spec = found.spec
        if found.output.failure and site.history.results[BASELINE].score is not None:
            raise InputError(
                f"The baseline has a score, but fails --screen-command: {found.output.failure}\n"
                f"{found.output.log[-1000:]}\nCorrect the command, or drop it."
            )

    def _evaluator(self, spec: EvaluatorSpec) -> Evaluator | FeedbackGenerator:
        if spec.kind == "judged" and (counsel := self.counsel):
            return FeedbackGenerator(
                spec, self.site.launch.goal, counsel.ask, counsel.consultant.room
            )
        return evaluator_for(self.site, spec, self.callback)

    def _relocated(self, command: str | None) -> str | None:
        """The command, pointed at the frozen copies wherever it names the originals."""
        launch = self.site.launch
        for folder, copy in ((launch.eval_dir, EVALUATION_DIR), (local_repository(launch), ".")):
            if command and folder:
                own_file = rf"(?<![\w./-]){re.escape(str(folder))}(?=/([^\s'\"]*))"
                command = re.sub(own_file, partial(self._copied, copy), command)
        return command

    def _copied(self, copy: str, found: re.Match[str]) -> str:
        files = self.site.workspace.files(self.site.baseline)
        path = os.path.normpath(f"{copy}/{found[1]}")
        inside = any(f"{name}/".startswith(f"{path}/") for name in files) or found[1].startswith(
            "private"
        )
        return copy if inside else found[0]


def _with_output(message: str, found: Finding, hint: str) -> InputError:
    log = clip(printable(found.output.log).strip(), 800)
    parts = [message, log and f"The evaluator printed: {log}", hint]
    return InputError("\n".join(filter(None, parts)))
