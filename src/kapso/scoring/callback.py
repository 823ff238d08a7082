"""A callback evaluator calls the user's `iteration_evaluator`, in Kapso's own process."""

import asyncio
import inspect
import json
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kapso.errors import IterationEvaluationError
from kapso.journal.records import Experiment
from kapso.runtime.sandbox import Shell
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest


@dataclass(frozen=True)
class IterationEvaluationContext:
    """What an `iteration_evaluator` is told about the code that it is to score."""

    iteration: int
    """The experiment's id; 0 for the baseline."""
    goal: str
    workspace_dir: Path
    """Holds exactly `git_ref`, until the callback returns."""
    git_ref: str
    parent_ref: str
    node: Experiment


@dataclass(frozen=True)
class IterationEvaluationResult:
    """What an `iteration_evaluator` returns when a number or a mapping is not enough."""

    metrics: Mapping[str, float]
    primary_metric: str | None = None
    """The metric that is the score, unless the objective names one."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Shown to the next agent."""


CallbackResult = float | Mapping[str, float] | IterationEvaluationResult

IterationEvaluator = Callable[
    [IterationEvaluationContext], CallbackResult | Awaitable[CallbackResult]
]


@dataclass(frozen=True)
class CallbackEvaluator:
    """Calls the user's function, and turns what it returns into a report."""

    callback: IterationEvaluator
    goal: str
    failure_policy: str
    """`record` makes an exception the experiment's failure. `raise` ends the campaign."""

    async def run(self, request: EvaluationRequest, shell: Shell) -> EvaluationOutcome:
        node, seconds = request.experiment, request.seconds
        context = IterationEvaluationContext(
            node.id, self.goal, shell.worktree, request.git_ref, request.parent_ref, node
        )
        started, deadline = time.monotonic(), asyncio.timeout(seconds)
        try:
            async with deadline:
                result = await _in_thread(self.callback, context)
                outcome = _outcome(await result if inspect.isawaitable(result) else result)
        except Exception as error:
            failure = f"iteration_evaluator failed: {type(error).__name__}: {error}"
            if deadline.expired():
                outcome = EvaluationOutcome(
                    failure=f"iteration_evaluator timed out after {seconds:g} s"
                )
            elif self.failure_policy == "raise":
                raise IterationEvaluationError(failure) from error
            else:
                outcome = EvaluationOutcome(log=traceback.format_exc(), failure=failure)
        return replace(outcome, seconds=time.monotonic() - started)


async def _in_thread(callback: IterationEvaluator, context: IterationEvaluationContext) -> Any:
    """Call it in a daemon thread. An executor's thread would keep Python from exiting."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(callback(context))
        except (SystemExit, StopIteration) as error:  # asyncio gives both a meaning of its own
            outcome.set_exception(RuntimeError(f"the callback raised {error!r}"))
        except BaseException as error:  # noqa: BLE001 - raised again by the await
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def _outcome(result: Any) -> EvaluationOutcome:
    if _is_number(result):
        result = IterationEvaluationResult({"score": result}, "score")
    elif isinstance(result, Mapping):
        result = IterationEvaluationResult(result)
    elif not isinstance(result, IterationEvaluationResult):
        raise TypeError(
            f"it returned {type(result).__name__}; return a number, a mapping of metrics or an "
            "IterationEvaluationResult"
        )
    metrics = {
        str(name): float(value) for name, value in result.metrics.items() if _is_number(value)
    }
    if result.primary_metric is not None and result.primary_metric not in metrics:
        raise ValueError(f"primary_metric {result.primary_metric!r} is not among its metrics")
    notes = {name: value for name, value in result.metrics.items() if not _is_number(value)}
    lines = [f"{name}: {value}" for name, value in {**notes, **result.metadata}.items()]
    report = json.dumps(metrics)
    return EvaluationOutcome(
        report, "\n".join([*lines, report]), primary_metric=result.primary_metric
    )


def _is_number(value: Any) -> bool:
    """Say whether it is a scalar. NumPy's scalars and tensors of no dimension count."""
    return (
        hasattr(value, "__float__") and not isinstance(value, str) and not getattr(value, "ndim", 0)
    )
