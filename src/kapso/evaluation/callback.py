"""The user's own `iteration_evaluator`, which runs in Kapso's process."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
