"""Runs an OpenEvolve task: `python -m kapso_referee.openevolve EVALUATOR PROGRAM`.

The metrics go to standard output as JSON. All else that is printed goes to standard error.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCORE = "combined_score"


class EvaluationResult:
    """Stands in for OpenEvolve's class of this name."""

    def __init__(self, metrics: dict[str, Any], artifacts: dict[str, Any] | None = None) -> None:
        self.metrics = metrics
        self.artifacts = artifacts or {}

    @classmethod
    def from_dict(cls, metrics: dict[str, Any]) -> EvaluationResult:
        return cls(metrics)

    def to_dict(self) -> dict[str, Any]:
        return self.metrics


def main(evaluator: str, program: str) -> None:
    report, sys.stdout = sys.stdout, sys.stderr
    if importlib.util.find_spec("openevolve") is None:
        _stand_in_for_openevolve()
    result = _load(os.path.abspath(evaluator)).evaluate(os.path.abspath(program))
    returned = getattr(result, "metrics", result)
    if not isinstance(returned, dict):
        sys.exit(f"evaluate() returned {type(result).__name__}; return a dict of metrics")
    metrics = {name: float(value) for name, value in returned.items() if _is_number(value)}
    notes = {name: value for name, value in returned.items() if name not in metrics}
    notes.update(getattr(result, "artifacts", {}))
    for name, value in notes.items():
        print(f"{name}: {value.decode(errors='replace') if isinstance(value, bytes) else value}")
    if not metrics:
        sys.exit("evaluate() returned no metrics")
    score = metrics.setdefault(SCORE, sum(metrics.values()) / len(metrics))
    # Zero is how these evaluators report a failure, and it would beat every negative score.
    if score == 0 and notes.get("error"):
        sys.exit(f"evaluate() reported an error: {notes['error']}")
    print(json.dumps(metrics), file=report, flush=True)


def _stand_in_for_openevolve() -> None:
    package, module = ModuleType("openevolve"), ModuleType("openevolve.evaluation_result")
    vars(module).update(EvaluationResult=EvaluationResult)
    vars(package).update(EvaluationResult=EvaluationResult, evaluation_result=module, __path__=[])
    sys.modules.update({package.__name__: package, module.__name__: module})


def _load(path: str) -> ModuleType:
    folder, file = os.path.split(path)
    sys.path.insert(0, folder)
    return importlib.import_module(os.path.splitext(file)[0])


def _is_number(value: Any) -> bool:
    is_flag = type(value).__name__ in ("bool", "bool_")
    return hasattr(value, "__float__") and not is_flag and not getattr(value, "ndim", 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
