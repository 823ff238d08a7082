"""A command evaluator runs the user's evaluation command, confined and under the guard."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Protocol

from kapso.runtime.process import Exit
from kapso.runtime.sandbox import Shell
from kapso.scoring.guard import Guard, GuardFindings, GuardLog
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest, HasScore
from kapso.scoring.warm_start import WarmStarts


class Evaluator(Protocol):
    """The measure stage of an evaluation: a command, a function, or a model that judges."""

    async def run(self, request: EvaluationRequest, shell: Shell) -> EvaluationOutcome:
        """Evaluate the code in the shell's worktree. A failure is an outcome, not an exception."""
        ...


class CommandEvaluator:
    """Runs one evaluator's command. It reads no score: `measurement.py` does that."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._warm_starts = WarmStarts(guard)

    async def run(self, request: EvaluationRequest, shell: Shell) -> EvaluationOutcome:
        outcome, findings = await self._run_guarded(request, shell)
        tolerated = request.spec.tolerated
        if breaches := [why for key, why in findings.breaches.items() if key not in tolerated]:
            # The log is dropped, since it may quote what the code should not have seen.
            return EvaluationOutcome(failure=breaches[0], cheated=True, seconds=outcome.seconds)
        crashes = (why for key, why in findings.crashes.items() if key not in tolerated)
        return replace(outcome, failure=outcome.failure or next(crashes, None))

    async def calibrate(
        self,
        request: EvaluationRequest,
        shell: Shell,
        has_score: HasScore,
        rebuild: Callable[[], Awaitable[object]],
    ) -> EvaluationOutcome:
        """Run the baseline, and record in the spec what the guard must tolerate from then on.

        `rebuild` is awaited before a second run, since the first may have used up what was built.
        """
        outcome, findings = await self._run_guarded(request, shell)
        crashes = findings.crashes if has_score(outcome) and not outcome.failure else {}
        tolerated = (*findings.breaches, *crashes)
        spec = request.spec.model_copy(update={"tolerated": tolerated})
        if findings.loaded_candidate and not outcome.failure and not has_score(outcome):
            # The score may come from a child process, or from another file of the repository.
            plain = spec.model_copy(update={"plain_stdout": True})
            await rebuild()
            second, _ = await self._run_guarded(replace(request, spec=plain), shell)
            if has_score(second):
                outcome, spec = second, plain
        return replace(outcome, calibrated_spec=spec)

    async def _run_guarded(
        self, request: EvaluationRequest, shell: Shell
    ) -> tuple[EvaluationOutcome, GuardFindings]:
        """Fork a warm interpreter if that is safe, and else start the command afresh."""
        warm = await self._warm_starts.run(request, shell)
        ended, findings = warm or await self._run_cold(request, shell)
        primary = "combined_score" if request.spec.kind == "openevolve" else None
        return replace(outcome_of("the evaluator", ended), primary_metric=primary), findings

    async def _run_cold(
        self, request: EvaluationRequest, shell: Shell
    ) -> tuple[Exit, GuardFindings]:
        env = self._guard.environment(request, shell, learn=self._warm_starts.can_serve(request))
        log = GuardLog(shell)
        ended = await self._guard.run(shell, env, log, request.seconds, exclusive=request.timed)
        findings = log.read(exited_cleanly=ended.status == 0)
        log.path.unlink()
        if request.calibration or not (ended.status or findings.breaches):
            self._warm_starts.learn(shell, findings)
        return ended, findings


def outcome_of(who: str, ended: Exit) -> EvaluationOutcome:
    """Turn a command's exit into an outcome. `who` names the command in a failure."""
    # A traceback belongs at the end of the log, and otherwise the score does.
    parts = (ended.stdout, ended.stderr) if ended.status else (ended.stderr, ended.stdout)
    log = "\n".join(part.rstrip("\n") for part in parts if part)
    failure = None
    if ended.overrun:
        failure = f"{who} was stopped: {ended.overrun}"
    elif ended.status < 0:
        failure = f"{who} was killed by signal {-ended.status}"
    elif ended.status:
        failure = f"{who} exited with status {ended.status}"
    return EvaluationOutcome(
        ended.stdout, log, failure, seconds=ended.seconds, suspended=ended.suspended
    )
