"""A backend carries out one evaluation on one machine. It knows no budget and no journal.

The stages are build, test and measure. A worktree keeps its build, and is put back to it after
each run, so a repeat only measures. The tests are a request of their own, which the service makes
once for a commit.
"""

import asyncio
import errno
import os
import shutil
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from kapso.errors import InputError
from kapso.journal.records import BASELINE, EvaluatorSpec
from kapso.runtime.policy import named_paths
from kapso.runtime.sandbox import Shell
from kapso.scoring.bench import read_benchmark, run_benchmarks
from kapso.scoring.evaluator import CommandEvaluator, Evaluator, outcome_of
from kapso.scoring.evaluator_discovery import SCRIPT_NAMES
from kapso.scoring.guard import Guard, planted_file
from kapso.scoring.outside_writes import OutsideWrites
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest
from kapso.scoring.tracing import Trace, TracedShell
from kapso.text import printable
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.edit_rules import EditRules, is_test
from kapso.workspace.environment import ExecutionEnvironment, private_folder
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.patterns import IGNORED, walk
from kapso.workspace.repository import Changes, TreeEntry, file_entry, link_entry
from kapso.workspace.session import ExperimentSession

HEAD_START_SECONDS = 0.1
_TRIES_WHILE_SUSPENDED = 3
_PATH_LENGTHS = 97
_COMPILE_PYTHON = "python -I -m compileall -qq -i -"


class EvaluationBackend(Protocol):
    """Where evaluations run: `LocalBackend`, or `RayBackend` in `cluster/`."""

    async def run(self, request: EvaluationRequest) -> EvaluationOutcome:
        """Evaluate exactly the request's commit, in a worktree that no agent uses."""
        ...


@dataclass(frozen=True)
class _Prepared:
    """A worktree with a request's code, which is built."""

    request: EvaluationRequest
    worktree: ExperimentSession
    private: Path | None
    traces: list[Trace]
    ready: Shell | EvaluationOutcome
    """The shell in which to run the code, or why it cannot run."""
    build_seconds: float = 0.0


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
        sandbox = environment.config.sandbox
        self._writable = [Path(path).expanduser() for path in sandbox.allow_write]
        is_known = sandbox.enabled or not environment.launch.setup
        self._outside = OutsideWrites(self._writable if is_known else None)
        self._all_cores = asyncio.Lock()
        self._starting = asyncio.Semaphore(os.cpu_count() or 1)

    async def run(self, request: EvaluationRequest) -> EvaluationOutcome:
        [outcome] = await self.run_together(request)
        return outcome

    async def run_together(self, *requests: EvaluationRequest) -> list[EvaluationOutcome]:
        """Carry out one request, or run the benchmarks of several at the same moment.

        A timed run during which the machine was suspended is made again.
        """
        for _ in range(_TRIES_WHILE_SUSPENDED):
            outcomes = await self._evaluate(requests)
            if not (requests[0].timed and any(outcome.suspended for outcome in outcomes)):
                return outcomes
        failure = f"it was suspended in each of {_TRIES_WHILE_SUSPENDED} runs, so it has no time"
        return [replace(outcome, failure=failure) for outcome in outcomes]

    async def _evaluate(self, requests: Sequence[EvaluationRequest]) -> list[EvaluationOutcome]:
        """Run the stages until one fails, and then inspect what they wrote in any case."""
        first = requests[0]
        async with AsyncExitStack() as held:
            await held.enter_async_context(
                self._all_cores if first.timed else self._turn_to_start()
            )
            gpus = await held.enter_async_context(self._environment.gpus.lease(first.worker))
            prepared = [await self._prepare(request, gpus, held) for request in requests]
            if len(prepared) > 1 and not self._outside.is_current(prepared[0].worktree.path):
                return [EvaluationOutcome(failure="their builds overwrite each other")] * len(
                    prepared
                )
            outcomes = await self._run_prepared(prepared)
            return [self._inspect(*each) for each in zip(prepared, outcomes, strict=True)]

    async def _prepare(
        self, request: EvaluationRequest, gpus: dict[str, str], held: AsyncExitStack
    ) -> _Prepared:
        """Borrow a worktree until `held` closes, and build the code there unless that is done."""
        environment, is_holdout = self._environment, request.purpose == "holdout"
        holdout_private = private_folder(environment.launch.holdout_dir) if is_holdout else None
        private = holdout_private or private_folder(environment.launch.eval_dir)
        extras = dict(holdout_changes(environment, request.baseline)) if is_holdout else {}
        if private:
            extras |= {f"{at}private": link_entry(private) for at in _prefixes(environment)}
        worktree = held.enter_context(
            environment.worktree(
                "evaluation",
                request.commit,
                request.baseline,
                extras,
                built=not request.calibration,
            )
        )
        if worktree.is_built and not self._outside.is_current(worktree.path):
            worktree.reset(request.commit, {**environment.links, **extras}, request.baseline)
        if request.spec.kind == "bench" and not (environment.launch.setup or request.calibration):
            # An interpreter keeps its path on its heap, where the length can favour either side by
            # a few percent. A build may have recorded the path, and so stays where it is.
            held.enter_context(worktree.with_longer_path(request.conditions.seed % _PATH_LENGTHS))
        traces: list[Trace] = []
        prepared = partial(_Prepared, request, worktree, private, traces)
        try:
            shell = await self._shell(request, worktree, gpus, traces)
        except InputError as error:  # Its requirements cannot be installed.
            if request.calibration:
                raise
            return prepared(EvaluationOutcome(failure=str(error)))
        if worktree.is_built:
            return prepared(shell)
        began = time.monotonic()
        failed = self._check_files(request, shell, private) or await self._build(request, shell)
        launch = environment.launch
        if not failed and (launch.setup or launch.bench_command):
            worktree.keep_build()
        return prepared(failed or shell, time.monotonic() - began)

    async def _run_prepared(self, prepared: list[_Prepared]) -> list[EvaluationOutcome]:
        """Run the tests, the benchmarks or the evaluator. Nothing runs if a build has failed."""
        request, shells = (
            prepared[0].request,
            [p.ready for p in prepared if isinstance(p.ready, Shell)],
        )
        if len(shells) < len(prepared):
            skipped = EvaluationOutcome(failure="its partner could not be built")
            return [skipped if isinstance(p.ready, Shell) else p.ready for p in prepared]
        if request.purpose == "tests":
            command = self._environment.launch.test_command or ""
            ended = await shells[0].run(command, seconds=request.seconds)
            return [outcome_of("the test command", ended)]
        if request.spec.kind != "bench":
            return [await self._measure(request, shells[0], prepared[0].private)]
        runs = await run_benchmarks(
            [(p.request, shell) for p, shell in zip(prepared, shells, strict=True)]
        )
        return [
            await read_benchmark(*run, each.request, each.worktree)
            for each, run in zip(prepared, runs, strict=True)
        ]

    def _check_files(
        self, request: EvaluationRequest, shell: Shell, private: Path | None
    ) -> EvaluationOutcome | None:
        """Return a failure if a changed file would subvert the evaluator before it runs."""
        is_run = request.spec.kind != "judged"
        reason = is_run and planted_file(shell.worktree, request.changed, private)
        return EvaluationOutcome(failure=reason, cheated=True) if reason else None

    async def _build(self, request: EvaluationRequest, shell: Shell) -> EvaluationOutcome | None:
        """Run `--setup`, and return its failure, if any. What it prints is never a score."""
        environment = self._environment
        if (setup := environment.launch.setup) and request.spec.kind != "judged":
            with self._outside.watching(shell.worktree):
                built = await shell.run(setup, seconds=request.build_seconds)
            if built.status:
                return replace(outcome_of("the setup command", built), report="")
        if environment.launch.bench_command and not request.traced:
            # Installed Python code is compiled, and compiling it in each run would dilute a gain.
            files = environment.workspace.files(request.commit)
            modules = (path for path in files if path.endswith(".py") and not is_test(path))
            if listing := "\n".join(path for path in modules if path not in request.spec.files):
                await shell.run(_COMPILE_PYTHON, stdin=listing, seconds=request.build_seconds)
        return None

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

    def _inspect(self, prepared: _Prepared, outcome: EvaluationOutcome) -> EvaluationOutcome:
        """Look at what the run wrote: catch a change to the evaluator, and keep the artifacts."""
        request, worktree, private = prepared.request, prepared.worktree, prepared.private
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
        # Copying a large build again for each repeat would cost more than the run.
        has_them = request.is_repeat and worktree.is_built and self._artifacts.has(id_)
        if request.keeps_artifacts and not (outcome.failure or has_them):
            written = (path for path, entry in touched.items() if entry)
            self._artifacts.keep(id_, worktree.path, written, copied=worktree.build_outputs)
        outcome = replace(
            outcome,
            touched=tuple(touched),
            traces=tuple(prepared.traces),
            build_seconds=prepared.build_seconds,
        )
        return redacted(outcome, self._environment)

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
        commands = request.spec.command, environment.launch.setup, environment.launch.test_command
        named = named_paths(" ".join(filter(None, commands)))
        # The longest path wins, so a named file would be read-only within a writable folder.
        named = [path for path in named if not any(map(path.is_relative_to, self._writable))]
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
