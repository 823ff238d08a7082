"""Carries out one evaluation on one machine. It knows nothing of budgets or of the journal."""

import asyncio
import errno
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from kapso.campaign.setup.arguments import private_folder
from kapso.contract.goal_reader import reports_the_score
from kapso.errors import InputError
from kapso.journal.records import BASELINE, EvaluatorSpec, Experiment
from kapso.record import Record
from kapso.runtime.policy import named_paths
from kapso.scoring.callback import IterationEvaluationContext, IterationEvaluator
from kapso.scoring.evaluator import Evaluator, Job
from kapso.scoring.evaluator_discovery import SCRIPT_NAMES
from kapso.scoring.judge import FeedbackGenerator
from kapso.scoring.request import EvaluationOutcome
from kapso.scoring.tracing import Trace, TracedShell
from kapso.text import printable
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.patterns import IGNORED, walk
from kapso.workspace.repository import Changes, TreeEntry, file_entry, link_entry
from kapso.workspace.session import ExperimentSession

HEAD_START_SECONDS = 0.1

MakeEvaluator = Callable[[EvaluatorSpec], Evaluator | FeedbackGenerator]


class EvaluationRequest(Record):
    commit: str
    baseline: str
    node: Experiment
    git_ref: str
    parent_ref: str
    spec: EvaluatorSpec
    holdout: bool
    seconds: float | None
    timed: bool
    """Nothing else of ours may compete with it for cores."""
    cold: bool
    """It starts a fresh interpreter."""
    opening: bool
    """The evaluator's first run, which refines its spec."""
    keep: bool
    """What it writes is kept among the campaign's artifacts."""
    expected_outputs: tuple[str, ...]
    editable: tuple[str, ...]
    protect: tuple[str, ...]
    worker: int
    traced: bool = False
    """Record what it asks of the system, which slows it down."""


@dataclass(frozen=True)
class Finding:
    output: EvaluationOutcome
    spec: EvaluatorSpec
    """As an opening run refined it."""
    touched: tuple[str, ...] = ()
    traces: tuple[Trace, ...] = ()
    """One for each command of a traced order."""


class EvaluationBackend(Protocol):
    async def run(self, request: EvaluationRequest) -> Finding:
        """Evaluate exactly the commit, in a worktree that no agent uses."""
        ...


class LocalBackend:
    def __init__(
        self, environment: ExecutionEnvironment, make_evaluator: MakeEvaluator | None = None
    ) -> None:
        self._environment = environment
        self._make_evaluator = make_evaluator or partial(evaluator_for, environment)
        self._evaluators: dict[tuple[EvaluatorSpec, bool], Evaluator | FeedbackGenerator] = {}
        self._artifacts = Artifacts(environment.workspace.root)
        self._cores = asyncio.Lock()
        self._starting = asyncio.Semaphore(os.cpu_count() or 1)

    async def run(self, request: EvaluationRequest) -> Finding:
        environment, launch = self._environment, self._environment.launch
        private = private_folder(launch.holdout_dir if request.holdout else None) or private_folder(
            launch.eval_dir
        )
        extras = dict(holdout_changes(environment, request.baseline)) if request.holdout else {}
        if private:
            extras |= {f"{place}private": link_entry(private) for place in _places(environment)}
        async with (
            self._cores if request.timed else self._turn_to_start(),
            environment.gpus.lease(request.worker) as gpus,
        ):
            with environment.worktree("bench", request.commit, extras) as bench:
                try:
                    job = await self._job(request, bench, private, gpus)
                except InputError as error:
                    if request.opening:
                        raise
                    return Finding(EvaluationOutcome(failure=str(error)), request.spec)
                traces: list[Trace] = []
                if request.traced:
                    job = replace(job, shell=TracedShell.of(job.shell, environment.python, traces))
                evaluator = self._evaluator(request)
                output = await (evaluator.baseline(job) if request.opening else evaluator.run(job))
                found = self._inspected(request, Finding(output, evaluator.spec), bench, private)
                return replace(found, traces=tuple(traces))

    @asynccontextmanager
    async def _turn_to_start(self) -> AsyncIterator[None]:
        """Quick evaluations that start all at once all end late, and hold up their workers."""
        await self._starting.acquire()
        release = cache(self._starting.release)  # only once
        timer = asyncio.get_running_loop().call_later(HEAD_START_SECONDS, release)
        try:
            yield
        finally:
            timer.cancel()
            release()

    def _evaluator(self, request: EvaluationRequest) -> Evaluator | FeedbackGenerator:
        if request.opening or (request.node.id == BASELINE and request.commit != request.baseline):
            return self._make_evaluator(request.spec)  # its files are not frozen yet
        key = (request.spec, request.holdout)
        if key not in self._evaluators:
            self._evaluators[key] = self._make_evaluator(request.spec)
        return self._evaluators[key]

    async def _job(
        self,
        request: EvaluationRequest,
        bench: ExperimentSession,
        private: Path | None,
        gpus: dict[str, str],
    ) -> Job:
        launch, workspace = self._environment.launch, self._environment.workspace
        shell = await self._environment.shell(bench, gpus)
        named = named_paths(f"{request.spec.command or ''} {launch.setup or ''}")
        context = (
            request.node.id,
            launch.goal,
            bench.path,
            request.git_ref,
            request.parent_ref,
            request.node,
        )
        return Job(
            shell=replace(shell, read=[*shell.read, *named]),
            seconds=request.seconds,
            exclusive=request.timed,
            private=private,
            cold=request.cold,
            timed=request.timed,
            changed=[] if request.opening else workspace.changed(request.baseline, request.commit),
            context=partial(IterationEvaluationContext, *context),
            files=workspace.files(request.commit),
            has_score=partial(reports_the_score, launch),
        )

    def _inspected(
        self,
        request: EvaluationRequest,
        found: Finding,
        bench: ExperimentSession,
        private: Path | None,
    ) -> Finding:
        """Look at what the run wrote: keep its artifacts, and catch a change to the evaluator."""
        output, redact = found.output, self._environment.sandbox.redact
        if output.failure and shutil.disk_usage(bench.path).free < 2**20:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(bench.path))
        touched = {
            path: entry for path, entry in bench.touched().items() if not IGNORED.match_file(path)
        }
        if request.node.id != BASELINE and (
            breach := self._breach(request, bench, touched, private)
        ):
            output = replace(output, failure=printable(breach), cheated=True)
        if request.keep and not output.failure:
            files = (path for path, entry in touched.items() if entry)
            self._artifacts.keep(request.node.id, bench.path, files)
        output = replace(
            output, log=redact(output.log), failure=output.failure and redact(output.failure)
        )
        return Finding(output, found.spec, tuple(touched))

    def _breach(
        self,
        request: EvaluationRequest,
        bench: ExperimentSession,
        touched: Changes,
        private: Path | None,
    ) -> str | None:
        unexpected = touched.keys() - set(request.expected_outputs)
        placed = [path for path in unexpected if bench.was_placed(path)]
        if placed and (path := _first_protected(placed, request)):
            return f"the code changed {path} while it was being evaluated"
        for path in unexpected:
            if private and Path(os.path.realpath(bench.path / path)).is_relative_to(private):
                return f"the code linked {path} to the evaluator's private files"
        return None


def _first_protected(paths: list[str], request: EvaluationRequest) -> str | None:
    """Merely lying outside `editable` does not count, since a build may write tracked files."""
    rules = EditRules(paths, evaluator_files=request.spec.files, protect=request.protect)
    freed = EditRules(evaluator_files=request.spec.files, editable=request.editable)
    refused = (path for path in sorted(paths) if rules.refusal(path))
    return next((path for path in refused if not request.editable or freed.refusal(path)), None)


def evaluator_for(
    environment: ExecutionEnvironment,
    spec: EvaluatorSpec,
    callback: IterationEvaluator | None = None,
    *,
    guarded: bool = True,
) -> Evaluator:
    return Evaluator(
        spec,
        setup=environment.launch.setup,
        callback=callback,
        failure_policy=environment.launch.iteration_evaluator_failure_policy,
        confined=environment.config.sandbox.enabled,
        guarded=guarded,
    )


def holdout_changes(environment: ExecutionEnvironment, baseline: str) -> Changes:
    """Each file or folder at the holdout's top takes the place of the evaluation folder's own.

    Mere data, for an evaluator at the root, takes the place of the repository's files.
    """
    folder, files = (
        Path(environment.launch.holdout_dir or ""),
        environment.workspace.files(baseline),
    )
    names = [name for name in walk(folder, [folder / "private"]) if name != "private"]
    tops = {name.partition("/")[0] for name in names}
    has_folder = any(path.startswith(f"{EVALUATION_DIR}/") for path in files)
    changes: dict[str, TreeEntry | None] = {}
    at_root = not has_folder and tops.isdisjoint(SCRIPT_NAMES)
    for place in [*_places(environment), *([""] if at_root else [])]:
        inside = (path for path in files if path.startswith(place))
        if place:  # at the root, a folder may also hold the code
            changes |= {
                path: None for path in inside if path[len(place) :].partition("/")[0] in tops
            }
        changes |= {
            place + name: file_entry(folder / name) for name in names if place or name in files
        }
    return changes


def _places(environment: ExecutionEnvironment) -> list[str]:
    """Where the evaluation folder lies in a worktree, as prefixes."""
    copy = environment.origin.evaluation_copy or EVALUATION_DIR
    return list(dict.fromkeys([f"{EVALUATION_DIR}/", "" if copy == "." else f"{copy}/"]))
