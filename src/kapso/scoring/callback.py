"""The user's own `iteration_evaluator`, which runs in Kapso's process."""

from __future__ import annotations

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
from typing import TYPE_CHECKING, Any

from kapso.errors import IterationEvaluationError
from kapso.scoring.request import EvaluationOutcome

if TYPE_CHECKING:
    from kapso.journal.records import Experiment


@dataclass(frozen=True)
class IterationEvaluationContext:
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
    metrics: Mapping[str, float]
    primary_metric: str | None = None
    """The metric that is the score, unless the objective names one."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Shown to the next agent."""


CallbackResult = float | Mapping[str, float] | IterationEvaluationResult

IterationEvaluator = Callable[
    [IterationEvaluationContext], CallbackResult | Awaitable[CallbackResult]
]


async def call_back(
    callback: IterationEvaluator,
    context: IterationEvaluationContext,
    seconds: float | None,
    failure_policy: str,
) -> EvaluationOutcome:
    started = time.monotonic()
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            result = await _in_thread(callback, context)
            output = _output(await result if inspect.isawaitable(result) else result)
    except Exception as error:
        if deadline.expired():
            output = EvaluationOutcome(failure=f"iteration_evaluator timed out after {seconds:g} s")
        else:
            failure = f"iteration_evaluator failed: {type(error).__name__}: {error}"
            if failure_policy == "raise":
                raise IterationEvaluationError(failure) from error
            output = EvaluationOutcome(log=traceback.format_exc(), failure=failure)
    return replace(output, seconds=time.monotonic() - started)


async def _in_thread(callback: IterationEvaluator, context: IterationEvaluationContext) -> Any:
    """A daemon thread, since Python waits at exit for the threads of an executor."""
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


def _output(result: Any) -> EvaluationOutcome:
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
    """NumPy's scalars and one-element tensors count; their arrays do not."""
    return (
        hasattr(value, "__float__") and not isinstance(value, str) and not getattr(value, "ndim", 0)
    )
