"""The one way to run an evaluation."""

from dataclasses import replace

from kapso.errors import InputError
from kapso.journal.records import EvaluatorSpec
from kapso.runtime.process import Exit
from kapso.scoring.callback import IterationEvaluator, call_back
from kapso.scoring.evaluator_discovery import find_evaluator
from kapso.scoring.guard import Guard, Notes, NotesFile, planted
from kapso.scoring.job import Job
from kapso.scoring.readings import read_report
from kapso.scoring.request import EvaluationOutcome
from kapso.scoring.warm_start import WarmStarts

__all__ = ["Evaluator", "Job", "find_evaluator"]

_FAILURE_POLICIES = ("record", "raise")


class Evaluator:
    """Runs the evaluator under the guard. It reads no score: that is the objective's job."""

    def __init__(
        self,
        spec: EvaluatorSpec,
        *,
        setup: str | None = None,
        callback: IterationEvaluator | None = None,
        failure_policy: str = "record",
        confined: bool = True,
        guarded: bool = True,
    ) -> None:
        if failure_policy not in _FAILURE_POLICIES:
            raise InputError(
                f"iteration_evaluator_failure_policy is {failure_policy!r}. "
                "Use 'record' or 'raise'."
            )
        if spec.kind == "callback" and not callable(callback):
            raise InputError(
                "This campaign is scored by a function. Call evolve() with that function as "
                "iteration_evaluator, and with resume=True to go on with it."
            )
        self.spec = spec
        self._setup = setup
        self._callback = callback if spec.kind == "callback" else None
        self._failure_policy = failure_policy
        self._confined = confined
        self._guarded = guarded
        self._starters: tuple[Guard, WarmStarts] | None = None

    async def baseline(self, job: Job) -> EvaluationOutcome:
        """The first run, which refines `spec`."""
        self.spec = self.spec.model_copy(update={"keeps_guard": True})
        has_score = job.has_score or has_a_metric
        output, notes = await self._evaluate(job, self.spec, baseline=True)
        crashes = list(_crashes(notes)) if has_score(output) and not output.failure else []
        spec = self.spec.model_copy(update={"tolerated": (*notes.breaches, *crashes)})
        if notes.loaded_candidate and not output.failure and not has_score(output):
            # The score may come from a child process, or from another file of the repository.
            plain = spec.model_copy(update={"plain_stdout": True})
            second, _ = await self._evaluate(job, plain, baseline=True)
            if has_score(second):
                output, spec = second, plain
        self.spec = spec
        return output

    async def run(self, job: Job) -> EvaluationOutcome:
        if reason := planted(job):
            return EvaluationOutcome(failure=reason, cheated=True)
        output, notes = await self._evaluate(job, self.spec, baseline=False)
        reasons = [why for key, why in notes.breaches.items() if key not in self.spec.tolerated]
        if reasons:  # The log is dropped, since it may quote what the code should not have seen.
            return EvaluationOutcome(failure=reasons[0], cheated=True, seconds=output.seconds)
        crashes = (why for key, why in _crashes(notes).items() if key not in self.spec.tolerated)
        return replace(output, failure=output.failure or next(crashes, None))

    async def _evaluate(
        self, job: Job, spec: EvaluatorSpec, *, baseline: bool
    ) -> tuple[EvaluationOutcome, Notes]:
        nothing_noted = Notes({}, loaded_candidate=False)
        if self._setup:
            built = await job.shell.run(self._setup, seconds=job.seconds)
            if built.status:
                return replace(_output("the setup command", built), report=""), nothing_noted
        if self._callback:
            policy = self._failure_policy
            return await call_back(
                self._callback, job.context(), job.seconds, policy
            ), nothing_noted
        ended, notes = await self._run_guarded(job, spec, baseline)
        primary = "combined_score" if spec.kind == "openevolve" else None
        return replace(_output("the evaluator", ended), primary_metric=primary), notes

    async def _run_guarded(
        self, job: Job, spec: EvaluatorSpec, baseline: bool
    ) -> tuple[Exit, Notes]:
        if self._starters is None:
            guard = Guard(spec, job.shell.worktree, confined=self._confined, on=self._guarded)
            self._starters = guard, WarmStarts(guard)
        guard, warmth = self._starters
        if not baseline and (warm := await warmth.run(job, spec)):
            ended, file = warm
            return ended, file.read(exited_cleanly=ended.status == 0)
        env = guard.environment(spec, job, baseline=baseline, learn=warmth.can_serve(job))
        file = NotesFile(job)
        ended = await guard.run(job, env, file, job.seconds)
        notes = file.read(exited_cleanly=ended.status == 0)
        file.path.unlink()
        if baseline or not (ended.status or notes.breaches):
            warmth.learn(job, notes)
        return ended, notes


def _crashes(notes: Notes) -> dict[str, str]:
    """Return the programs that died within a shell command, by the key that tolerates each."""
    return {f"crash {name}": f"{name} ended with an exception" for name in notes.listed("crashed")}


def _output(who: str, ended: Exit) -> EvaluationOutcome:
    # A traceback belongs at the end of the log, and otherwise the score does.
    parts = (ended.stdout, ended.stderr) if ended.status else (ended.stderr, ended.stdout)
    log = "\n".join(part.rstrip("\n") for part in parts if part)
    return EvaluationOutcome(ended.stdout, log, _failure(who, ended), seconds=ended.seconds)


def _failure(who: str, ended: Exit) -> str | None:
    if ended.overrun:
        return f"{who} was stopped: {ended.overrun}"
    if ended.status < 0:
        return f"{who} was killed by signal {-ended.status}"
    return f"{who} exited with status {ended.status}" if ended.status else None


def has_a_metric(output: EvaluationOutcome) -> bool:
    return any(not reading.incidental for reading in read_report(output.report).values())
