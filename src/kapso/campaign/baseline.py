"""Finds the evaluator, measures the starting code and fixes the objective."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kapso.campaign.arguments import private_folder
from kapso.campaign.budget import Budget
from kapso.campaign.counsel import Counsel
from kapso.campaign.lab import Exam, Lab
from kapso.campaign.site import Site, local_repository
from kapso.errors import InputError
from kapso.evaluation.callback import IterationEvaluator
from kapso.evaluation.evaluator import Evaluator, find_evaluator
from kapso.evaluation.feedback import JUDGED, FeedbackGenerator, fix_criteria
from kapso.evaluation.goal import fix_objective, names_a_metric
from kapso.evaluation.output import EvaluatorOutput
from kapso.evaluation.scores import measure
from kapso.journal.evaluator import EvaluatorSpec
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Evaluation, Measurement, Result, Submission
from kapso.workspace.intake import walk
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.repository import BASELINE_BRANCH, file_entry


@dataclass(frozen=True)
class Opening:
    """A measured baseline that is not on record yet."""

    commit: str
    lab: Lab
    objective: Objective
    measurement: Measurement


@dataclass(frozen=True)
class Examiner:
    site: Site
    budget: Budget
    counsel: Counsel | None
    callback: IterationEvaluator | None

    def find(self, commit: str) -> EvaluatorSpec | None:
        with self.site.worktree("bench", commit, {}) as bench:
            files = list(self.site.workspace.files(commit))
            return find_evaluator(
                bench.path,
                files,
                eval_command=self._command(),
                callback=bool(self.callback),
                editable=self.site.launch.editable,
            )

    async def criteria(self) -> EvaluatorSpec | None:
        """What a model will judge, if the goal has no number and no program could score it."""
        site, launch = self.site, self.site.launch
        stated = (
            launch.metric or launch.direction or launch.target is not None or launch.holdout_dir
        )
        if self.counsel is None or stated or names_a_metric(launch.goal):
            return None
        return await fix_criteria(
            launch.goal, list(site.workspace.files(site.baseline)), self.counsel.ask
        )

    async def open(self, commit: str, spec: EvaluatorSpec, seconds: float | None = None) -> Opening:
        """Raises `InputError` if the evaluator is at fault, or lacks what the goal names."""
        workspace = self.site.workspace
        if spec.starter:
            program = {spec.editable[0]: workspace.files(commit)[spec.starter]}
            commit = workspace.commit(commit, program, "Start from the task's initial program")
        lab = self.lab(spec)
        lab.opening_seconds = seconds
        output = await lab.run(commit, BASELINE, "first", opening=True)
        objective = JUDGED if spec.kind == "judged" else await self.objective(output)
        return Opening(commit, lab, objective, measure(objective, output))

    async def objective(
        self, output: EvaluatorOutput | None, metric: str | None = None
    ) -> Objective:
        launch = self.site.launch
        return await fix_objective(
            launch.goal,
            output,
            metric=metric or launch.metric,
            direction=launch.direction,
            target=launch.target,
            ask=self.counsel.ask if self.counsel else None,
        )

    def freeze(self, opening: Opening) -> None:
        workspace, commit = self.site.workspace, opening.commit
        workspace.set_branch(BASELINE_BRANCH, commit)
        self.site.journal.append(
            opening.lab.exam.evaluator.spec,
            opening.objective,
            Submission(
                experiment=BASELINE, commit=commit, tree=workspace.tree_id(commit), summary=""
            ),
            Evaluation(experiment=BASELINE, purpose="first", measurement=opening.measurement),
            Result.of(BASELINE, opening.measurement),
        )

    def lab(self, spec: EvaluatorSpec) -> Lab:
        exam = Exam(self._evaluator(spec), private_folder(self.site.launch.eval_dir))
        return Lab(self.site, self.budget, exam)

    async def add_holdout(self, lab: Lab) -> None:
        """Its files are laid over the evaluation folder. Trying it now shows its faults early."""
        site, launch = self.site, self.site.launch
        if not launch.holdout_dir:
            return
        folder, private = Path(launch.holdout_dir), private_folder(launch.holdout_dir)
        names = walk(folder, [folder / "private"])
        files = {
            f"{EVALUATION_DIR}/{name}": file_entry(folder / name)
            for name in names
            if name != "private"
        }
        with site.worktree("bench", site.baseline, files) as bench:
            own = find_evaluator(bench.path, list(files), eval_command=None, callback=False)
        evaluator = lab.exam.evaluator
        if own and f"{EVALUATION_DIR}/" not in (self._command() or ""):
            evaluator = self._evaluator(own)
        lab.holdout = Exam(evaluator, private or lab.exam.private, files)
        tried = any(run.purpose == "holdout" for run in site.history.evaluations_of[BASELINE])
        if not tried and self.budget.affordable():
            output = await lab.run(site.baseline, BASELINE, "holdout", opening=True)
            measurement = lab.record(BASELINE, "holdout", output)
            if measurement.score is None and site.history.results[BASELINE].score is not None:
                raise InputError(
                    f"The baseline has a score, but none on the holdout: {measurement.failure}\n"
                    f"Make {folder} work as an evaluation folder, with the same metric."
                )

    def _evaluator(self, spec: EvaluatorSpec) -> Evaluator | FeedbackGenerator:
        if spec.kind == "judged" and self.counsel:
            return FeedbackGenerator(
                spec, self.site.launch.goal, self.counsel.ask, self.counsel.room
            )
        return Evaluator(
            spec,
            setup=self.site.launch.setup,
            callback=self.callback,
            failure_policy=self.site.launch.iteration_evaluator_failure_policy,
            confined=self.site.config.sandbox.enabled,
        )

    def _command(self) -> str | None:
        """`eval_command`, pointed at the frozen copies wherever it names the originals."""
        launch = self.site.launch
        command = launch.eval_command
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
