"""Builds a campaign's briefs."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from kapso.evaluation.rules import EditRules
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment
from kapso.memory.attempts import Attempts
from kapso.memory.brief import Brief
from kapso.memory.repo_memory import RepoMemory
from kapso.memory.shelf import Reference


class ContextManager:
    def __init__(
        self,
        *,
        goal: str,
        context: str,
        rules: EditRules,
        history: History,
        redact: Callable[[str], str],
        data_dir: Path | None = None,
        hidden: Sequence[Path] = (),
    ) -> None:
        self._rules = rules
        self._history = history
        self._redact = redact
        self._brief = partial(
            Brief, goal=goal, context=context, redact=redact, data_dir=data_dir, hidden=hidden
        )

    def brief(
        self,
        experiment: Experiment,
        worktree: Path,
        files: Sequence[str],
        objective: Objective,
        *,
        evaluator: str | None,
        evaluator_file: str | None,
        repo_memory: Callable[[], RepoMemory] | None = None,
        answers: Sequence[str] = (),
        advice: str = "",
        consult: Callable[[Brief], Sequence[Reference]] | None = None,
        invites_ranges: bool = False,
    ) -> Brief:
        """`evaluator` is the command that scores, and `evaluator_file` its script.

        `answers` are the user's replies to this experiment's requests. They alone are not redacted,
        since a secret may be just what was asked for. `advice` is from the search strategy.
        """
        return self._brief(
            rules=self._rules,
            worktree=worktree,
            files=files,
            objective=objective.describe(),
            evaluator=evaluator,
            evaluator_file=evaluator_file,
            parent=self._history.results.get(experiment.parent),
            attempts=None
            if experiment.operator == "restart"
            else Attempts(self._history, experiment.id, self._redact),
            repo_memory=repo_memory,
            answers=answers,
            advice=advice,
            hints=[hint.text for hint in self._history.hints],
            consult=consult,
            invites_ranges=invites_ranges,
        )

    def evaluator_brief(
        self,
        worktree: Path,
        files: Sequence[str],
        *,
        metric: str,
        limited: Sequence[str] = (),
        rejected: str | None,
    ) -> Brief:
        """Asks for an evaluator. `rejected` says why the one in the worktree was refused."""
        return self._brief(
            rules=EditRules(writing_evaluator=True),
            worktree=worktree,
            files=files,
            wanted_metric=metric,
            limited_metrics=limited,
            rejected=rejected,
            hints=[hint.text for hint in self._history.hints],
        )
