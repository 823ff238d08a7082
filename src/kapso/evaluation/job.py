"""One evaluation to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso.evaluation.callback import IterationEvaluationContext
from kapso.runtime.sandbox import Shell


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
