"""One evaluation to run."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso.runtime.sandbox import Shell
from kapso.scoring.callback import IterationEvaluationContext
from kapso.scoring.request import EvaluationOutcome


@dataclass(frozen=True)
class Job:
    shell: Shell
    """Its worktree holds exactly the commit."""
    seconds: float | None
    exclusive: bool
    private: Path | None
    """The real folder that `kapso_evaluation/private` links to."""
    changed: Sequence[str]
    """The files that differ from the baseline."""
    context: Callable[[], IterationEvaluationContext]
    files: Collection[str] = ()
    has_score: Callable[[EvaluationOutcome], bool] | None = None
    """For the baseline: whether an output holds the metric that the goal is after."""
    cold: bool = True
    """Start a new interpreter, even where a fork of a warm one should give the same result."""
    timed: bool = False
    """The metric is a time. A fork skips imports and pays for page faults, so none is used."""
