"""The one place where code is evaluated, counted against the budget and journaled."""

import asyncio
import errno
import math
import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kapso.campaign.budget import Budget
from kapso.campaign.site import Site
from kapso.errors import InputError, OutOfBudget
from kapso.evaluation.callback import IterationEvaluationContext
from kapso.evaluation.evaluator import Evaluator, Job
from kapso.evaluation.feedback import FeedbackGenerator
from kapso.evaluation.goal import reports_the_metric
from kapso.evaluation.output import EvaluatorOutput
from kapso.evaluation.rules import EditRules
from kapso.evaluation.scores import measure
from kapso.journal.launch import Origin
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Evaluation, Experiment, Measurement, Purpose
from kapso.runtime.commands import named_paths
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.layout import PRIVATE_DIR
from kapso.workspace.patterns import LITTER
from kapso.workspace.repository import BASELINE_BRANCH, Changes, Files, link_entry
from kapso.workspace.session import ExperimentSession

TIMEOUT_FACTOR = 10
MIN_TIMEOUT_SECONDS = 600
MIN_TIMEOUT_SECONDS_FOR_DURATIONS = 30
TIMEOUT_SECONDS_WITHOUT_BASELINE = 3600


@dataclass(frozen=True)
class Exam:
    """An evaluator, with the files that it has besides the commit's."""

    evaluator: Evaluator | FeedbackGenerator
    private: Path | None
    files: Files = field(default_factory=dict)


class Lab:
    def __init__(self, site: Site, budget: Budget, exam: Exam) -> None:
        self.exam = exam
        self.holdout: Exam | None = None
        self.opening_seconds: float | None = None
        self.affordable = budget.affordable
        self.artifacts = Artifacts(site.workspace.root)
        self.rules = EditRules(evaluator_files=exam.evaluator.spec.files)
        self._site = site
        self._journal = site.journal
        self._budget = budget
        self._named = named_paths(f"{exam.evaluator.spec.command or ''} {site.launch.setup or ''}")
        self._lease = asyncio.Lock()
        self._shares_gpu = _has_gpu()

    async def measure(self, experiment: int, purpose: Purpose) -> Measurement:
        """Run an experiment's commit afresh."""
        return await self.measure_commit(self._site.commit_of(experiment), experiment, purpose)

    async def measure_commit(self, commit: str, experiment: int, purpose: Purpose) -> Measurement:
        with self._budget.evaluation(experiment, last=purpose == "first"):
            output = await self.run(commit, experiment, purpose)
            return self.record(experiment, purpose, output)

    def record(self, experiment: int, purpose: Purpose, output: EvaluatorOutput) -> Measurement:
        measurement = measure(self._journal.latest(Objective), output)
        self._journal.append(
            Evaluation(experiment=experiment, purpose=purpose, measurement=measurement)
        )
        return measurement

    async def run(
        self, commit: str, experiment: int, purpose: Purpose, *, opening: bool = False
    ) -> EvaluatorOutput:
        """The evaluator's output on exactly `commit`, in a worktree that no agent uses.

        In an `opening` run, a fault of the evaluator itself raises `InputError`.
        """
        exam = self.holdout if purpose == "holdout" and self.holdout else self.exam
        extras = {**exam.files, **({PRIVATE_DIR: link_entry(exam.private)} if exam.private else {})}
        objective = self._journal.find(Objective)
        timed = objective is None or objective.timed
        async with self._lease if timed or self._shares_gpu else nullcontext():
            with self._site.worktree("bench", commit, extras) as bench:
                try:
                    shell = await self._site.shell(bench)
                except InputError as error:
                    if opening:
                        raise
                    return EvaluatorOutput(failure=str(error))
                job = Job(
                    shell=replace(shell, read=[*shell.read, *self._named]),
                    seconds=self.timeout("holdout" if purpose == "holdout" else "first"),
                    exclusive=timed,
                    private=exam.private,
                    changed=[]
                    if opening
                    else self._site.workspace.changed(self._site.baseline, commit),
                    context=lambda: self._context(bench, experiment),
                    files=self._site.workspace.files(commit),
                    has_score=partial(
                        reports_the_metric, self._site.launch.goal, self._site.launch.metric
                    ),
                )
                run = exam.evaluator.baseline if opening else exam.evaluator.run
                output = await self._within_budget(run, job, purpose, opening=opening)
                return self._inspected(output, bench, experiment, purpose, opening=opening)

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

    async def _within_budget(
        self,
        run: Callable[[Job], Awaitable[EvaluatorOutput]],
        job: Job,
        purpose: Purpose,
        *,
        opening: bool,
    ) -> EvaluatorOutput:
        """A run that the budget cuts short says nothing about the code, so it is not recorded."""
        if purpose not in ("first", "trial") and not opening:
            return await run(job)
        seconds = self._budget.seconds_left() if opening else self._budget.scoring_seconds()
        try:
            async with asyncio.timeout(seconds):
                return await run(job)
        except TimeoutError:
            raise OutOfBudget("the time budget ended during an evaluation") from None

    def _inspected(
        self,
        output: EvaluatorOutput,
        bench: ExperimentSession,
        experiment: int,
        purpose: Purpose,
        *,
        opening: bool,
    ) -> EvaluatorOutput:
        """Look at what the run wrote: keep its artifacts, and catch a change to the evaluator."""
        if output.failure and shutil.disk_usage(bench.path).free < 2**20:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(bench.path))
        touched = {
            path: entry for path, entry in bench.touched().items() if not LITTER.match_file(path)
        }
        origin = self._journal.latest(Origin)
        if opening and purpose == "first":
            self._journal.append(origin.model_copy(update={"evaluation_outputs": tuple(touched)}))
        elif experiment != BASELINE and (breach := self._breach(bench, touched, origin)):
            output = replace(output, failure=breach, cheated=True)
        if not output.failure and purpose not in ("trial", "holdout"):
            written = (
                path for path, entry in touched.items() if entry and isinstance(entry.content, Path)
            )
            self.artifacts.keep(experiment, bench.path, written)
        redact = self._site.sandbox.redact
        return replace(
            output, log=redact(output.log), failure=output.failure and redact(output.failure)
        )

    def _breach(self, bench: ExperimentSession, touched: Changes, origin: Origin) -> str | None:
        if path := self._site.changed_data():
            return f"{path} is read-only data, and has changed"
        for path in touched.keys() - set(origin.evaluation_outputs):
            if bench.was_placed(path) and self.rules.is_frozen(path):
                return f"the code changed {path} while it was being evaluated"
            file, private = bench.path / path, self.exam.private
            if (
                private
                and file.is_symlink()
                and Path(os.path.realpath(file)).is_relative_to(private)
            ):
                return f"the code linked {path} to the evaluator's private files"
        return None

    def _context(self, bench: ExperimentSession, id_: int) -> IterationEvaluationContext:
        experiments = self._site.history.experiments
        baseline = Experiment(id=BASELINE, parent=BASELINE, branch=BASELINE_BRANCH, agent="")
        node = experiments.get(id_, baseline)
        submitted = self._site.history.submissions.get(id_)
        return IterationEvaluationContext(
            iteration=id_,
            goal=self._site.launch.goal,
            workspace_dir=bench.path,
            git_ref=node.branch if submitted and submitted.commit == bench.commit else bench.commit,
            parent_ref=experiments.get(node.parent, baseline).branch,
            node=node,
        )


def _has_gpu() -> bool:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    return visible and any(
        os.path.exists(device) for device in ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
    )
