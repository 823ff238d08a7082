"""A backend carries out one evaluation on one machine. It knows no budget and no journal.

The stages are in `LocalBackend._evaluate`: check the files, build, measure, and inspect the result.
Nothing is kept between requests: a trial or a repeat goes through the stages again.
"""

import asyncio
import errno
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from kapso.errors import InputError
from kapso.journal.records import BASELINE, EvaluatorSpec
from kapso.runtime.policy import named_paths
from kapso.runtime.sandbox import Shell
from kapso.scoring.evaluator import CommandEvaluator, Evaluator, outcome_of
from kapso.scoring.evaluator_discovery import SCRIPT_NAMES
from kapso.scoring.guard import Guard, planted_file
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest
from kapso.scoring.tracing import Trace, TracedShell
from kapso.text import printable
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.environment import ExecutionEnvironment, private_folder
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.patterns import IGNORED, walk
from kapso.workspace.repository import Changes, TreeEntry, file_entry, link_entry
from kapso.workspace.session import ExperimentSession

HEAD_START_SECONDS = 0.1


class EvaluationBackend(Protocol):
    """Where evaluations run: `LocalBackend`, or `RayBackend` in `cluster/`."""

    async def run(self, request: EvaluationRequest) -> EvaluationOutcome:
        """Evaluate exactly the request's commit, in a worktree that no agent uses."""
        ...


class LocalBackend:
    """Evaluates on this machine. Each Ray node has one of its own."""

    def __init__(
        self,
        environment: ExecutionEnvironment,
        in_process: Evaluator | None = None,
        *,
        guarded: bool = True,
    ) -> None:
        """`in_process` is the user's function or the judging model, for specs of those kinds."""
        self._environment = environment
        self._in_process = in_process
        self._guarded = guarded
        self._commands: dict[tuple[EvaluatorSpec, bool], CommandEvaluator] = {}
        self._artifacts = Artifacts(environment.workspace.root)
        self._all_cores = asyncio.Lock()
        self._starting = asyncio.Semaphore(os.cpu_count() or 1)

    async def run(self, request: EvaluationRequest) -> EvaluationOutcome:
        environment, is_holdout = self._environment, request.purpose == "holdout"
        holdout_private = private_folder(environment.launch.holdout_dir) if is_holdout else None
        private = holdout_private or private_folder(environment.launch.eval_dir)
        extras = dict(holdout_changes(environment, request.baseline)) if is_holdout else {}
        if private:
            extras |= {f"{at}private": link_entry(private) for at in _prefixes(environment)}
        async with (
            self._all_cores if request.timed else self._turn_to_start(),
            environment.gpus.lease(request.worker) as gpus,
        ):
            with environment.worktree("evaluation", request.commit, request.baseline, extras) as at:
                return await self._evaluate(request, at, private, gpus)

    async def _evaluate(
        self,
        request: EvaluationRequest,
        worktree: ExperimentSession,
        private: Path | None,
        gpus: dict[str, str],
    ) -> EvaluationOutcome:
        """Run the stages until one fails, and then inspect what they wrote in any case."""
        traces: list[Trace] = []
        try:
            shell = await self._shell(request, worktree, gpus, traces)
        except InputError as error:  # Its requirements cannot be installed.
            if request.calibration:
                raise
            return EvaluationOutcome(failure=str(error))
        failed = self._check_files(request, shell, private) or await self._build(request, shell)
        outcome = failed or await self._measure(request, shell, private)
        return replace(self._inspect(request, outcome, worktree, private), traces=tuple(traces))

    def _check_files(
        self, request: EvaluationRequest, shell: Shell, private: Path | None
    ) -> EvaluationOutcome | None:
        """Return a failure if a changed file would subvert the evaluator before it runs."""
        is_run = request.spec.kind != "judged"
        reason = is_run and planted_file(shell.worktree, request.changed, private)
        return EvaluationOutcome(failure=reason, cheated=True) if reason else None

    async def _build(self, request: EvaluationRequest, shell: Shell) -> EvaluationOutcome | None:
        """Run `--setup`, and return its failure, if any. What it prints is never a score."""
        if not (setup := self._environment.launch.setup) or request.spec.kind == "judged":
            return None
        built = await shell.run(setup, seconds=request.seconds)
        return replace(outcome_of("the setup command", built), report="") if built.status else None

    async def _measure(
        self, request: EvaluationRequest, shell: Shell, private: Path | None
    ) -> EvaluationOutcome:
        """Run the evaluator. A command's is kept between runs, with its warm interpreters."""
        if self._in_process and request.spec.kind in ("callback", "judged"):
            return await self._in_process.run(request, shell)
        key = (request.spec, request.purpose == "holdout")
        is_test_of_evaluator = (
            request.experiment.id == BASELINE and request.commit != request.baseline
        )
        is_frozen = not (request.calibration or is_test_of_evaluator)
        if not (is_frozen and (evaluator := self._commands.get(key))):
            confined = self._environment.config.sandbox.enabled
            guard = Guard(
                request.spec, shell.worktree, private, confined=confined, on=self._guarded
            )
            evaluator = CommandEvaluator(guard)
            if is_frozen:
                self._commands[key] = evaluator
        if request.calibration:
            rebuild = partial(self._build, request, shell)
            return await evaluator.calibrate(request, shell, request.calibration, rebuild)
        return await evaluator.run(request, shell)

    def _inspect(
        self,
        request: EvaluationRequest,
        outcome: EvaluationOutcome,
        worktree: ExperimentSession,
        private: Path | None,
    ) -> EvaluationOutcome:
        """Look at what the run wrote: catch a change to the evaluator, and keep the artifacts."""
        if outcome.failure and shutil.disk_usage(worktree.path).free < 2**20:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(worktree.path))
        touched = {
            path: entry
            for path, entry in worktree.touched().items()
            if not IGNORED.match_file(path)
        }
        id_ = request.experiment.id
        if id_ != BASELINE and (breach := _breach(request, worktree, touched, private)):
            outcome = replace(outcome, failure=printable(breach), cheated=True)
        if request.keeps_artifacts and not outcome.failure:
            written = (path for path, entry in touched.items() if entry)
            self._artifacts.keep(id_, worktree.path, written)
        return redacted(replace(outcome, touched=tuple(touched)), self._environment)

    async def _shell(
        self,
        request: EvaluationRequest,
        worktree: ExperimentSession,
        gpus: dict[str, str],
        traces: list[Trace],
    ) -> Shell:
        """Return a confined shell that may also read the files which the user's commands name."""
        environment = self._environment
        shell = await environment.shell(worktree, gpus)
        named = named_paths(f"{request.spec.command or ''} {environment.launch.setup or ''}")
        shell = replace(shell, read=[*shell.read, *named])
        return TracedShell.of(shell, environment.python, traces) if request.traced else shell

    @asynccontextmanager
    async def _turn_to_start(self) -> AsyncIterator[None]:
        """Stagger the starts. Quick evaluations that start at once all end late."""
        await self._starting.acquire()
        release = cache(self._starting.release)  # only once
        timer = asyncio.get_running_loop().call_later(HEAD_START_SECONDS, release)
        try:
            yield
        finally:
            timer.cancel()
            release()


def redacted(outcome: EvaluationOutcome, environment: ExecutionEnvironment) -> EvaluationOutcome:
    """Mask the secrets that this machine knows in the outcome's log and failure."""
    redact, failure = environment.sandbox.redact, outcome.failure
    return replace(outcome, log=redact(outcome.log), failure=failure and redact(failure))


def _breach(
    request: EvaluationRequest, worktree: ExperimentSession, touched: Changes, private: Path | None
) -> str | None:
    """Return how the running code tampered with protected or private files, if it did.

    Merely lying outside `editable` does not protect a file here: a build may write tracked files.
    """
    unexpected = sorted(touched.keys() - set(request.expected_outputs))
    if rewritten := [path for path in unexpected if worktree.was_placed(path)]:
        own = request.spec.files
        protected = EditRules(rewritten, evaluator_files=own, protect=request.protect)
        editable = EditRules(evaluator_files=own, editable=request.editable)
        for path in rewritten:
            # `--editable` overrides the protection of tests and of `--protect`.
            is_named_editable = request.editable and not editable.refusal(path)
            if protected.refusal(path) and not is_named_editable:
                return f"the code changed {path} while it was being evaluated"
    for path in unexpected:
        if private and Path(os.path.realpath(worktree.path / path)).is_relative_to(private):
            return f"the code linked {path} to the evaluator's private files"
    return None


def holdout_changes(environment: ExecutionEnvironment, baseline: str) -> Changes:
    """Return the changes that lay the holdout over a commit.

    Each file or folder at the holdout's top replaces the evaluation folder's own. If the evaluator
    is at the root and the holdout has only data, that replaces the repository's files.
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
    for place in [*_prefixes(environment), *([""] if at_root else [])]:
        inside = (path for path in files if path.startswith(place))
        if place:  # at the root, a folder may also hold the code
            changes |= {
                path: None for path in inside if path[len(place) :].partition("/")[0] in tops
            }
        changes |= {
            place + name: file_entry(folder / name) for name in names if place or name in files
        }
    return changes


def _prefixes(environment: ExecutionEnvironment) -> list[str]:
    """Return the places of the evaluation folder in a worktree, as prefixes of paths."""
    copy = environment.origin.evaluation_copy or EVALUATION_DIR
    return list(dict.fromkeys([f"{EVALUATION_DIR}/", "" if copy == "." else f"{copy}/"]))
