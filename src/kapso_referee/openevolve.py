"""This runs an OpenEvolve task: `python -m kapso_referee.openevolve EVALUATOR PROGRAM`.

SkyDiscover's Python evaluators follow the same protocol. The metrics go to standard output as JSON.
All else that is printed goes to standard error.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from types import CoroutineType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCORE = "combined_score"

_HOMES_OF_THE_RESULT_CLASS = (
    "openevolve.evaluation_result",
    "skydiscover.evaluation.evaluation_result",
)


class EvaluationResult:
    """A stand-in for OpenEvolve's and SkyDiscover's classes of this name."""

    def __init__(self, metrics: dict[str, Any], artifacts: dict[str, Any] | None = None) -> None:
        self.metrics = metrics
        self.artifacts = artifacts or {}

    @classmethod
    def from_dict(cls, metrics: dict[str, Any]) -> EvaluationResult:
        return cls(metrics)

    def to_dict(self) -> dict[str, Any]:
        return self.metrics


def main(evaluator: str, program: str) -> None:
    """Call the evaluator's `evaluate` on `program`, and print its metrics."""
    stdout, sys.stdout = sys.stdout, sys.stderr
    for module in _HOMES_OF_THE_RESULT_CLASS:
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            _stand_in_for(module)
    result = _load(os.path.abspath(evaluator)).evaluate(os.path.abspath(program))
    if isinstance(result, CoroutineType):
        import asyncio

        result = asyncio.run(result)
    metrics = getattr(result, "metrics", result)
    if not isinstance(metrics, dict):
        sys.exit(f"evaluate() returned {type(result).__name__}; return a dict of metrics")
    print(report(metrics, getattr(result, "artifacts", {})), file=stdout, flush=True)


def report(metrics: dict[str, Any], artifacts: dict[str, Any]) -> str:
    """Return the numbers and booleans among `metrics` as JSON, and log the rest and the artifacts.

    Exits if there are none, or if an `error` text comes with no score or a score of zero.
    """
    numbers = {name: _plain(value) for name, value in metrics.items() if _is_number(value)}
    notes = {**{name: metrics[name] for name in metrics if name not in numbers}, **artifacts}
    log(notes)
    # Zero is how these evaluators report a failure, and it would beat every negative score.
    if notes.get("error") and not numbers.get(SCORE):
        sys.exit(f"The evaluator reported an error: {notes['error']}")
    if not numbers:
        sys.exit("The evaluator reported no metrics")
    return json.dumps(numbers)


def log(notes: dict[str, Any]) -> None:
    """Print `notes` to standard error, which the next agent reads."""
    for name, value in notes.items():
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        print(f"{name}: {text}", file=sys.stderr)


def _stand_in_for(name: str) -> ModuleType:
    """Make a module of this name and its parent packages, each holding `EvaluationResult`."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(EvaluationResult=EvaluationResult, __path__=[])
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(_stand_in_for(parent), child, module)
    return module


def _load(path: str) -> ModuleType:
    folder, file = os.path.split(path)
    sys.path.insert(0, folder)
    return importlib.import_module(os.path.splitext(file)[0])


def _is_number(value: Any) -> bool:
    # NumPy's arrays and strings have __float__ too.
    is_scalar = not getattr(value, "ndim", 0) and not isinstance(value, (str, bytes))
    return is_scalar and hasattr(value, "__float__")


def _plain(number: Any) -> bool | float:
    return bool(number) if type(number).__name__ in ("bool", "bool_") else float(number)


if __name__ == "__main__":
    main(*sys.argv[1:])
