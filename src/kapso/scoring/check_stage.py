"""The check stage runs `--test-command`, once for each version of the code, and journals that."""

import re
from collections.abc import Awaitable, Callable

from kapso.journal.records import BASELINE, Measurement, Tested
from kapso.journal.store import Journal
from kapso.scoring.measurement import excerpt
from kapso.scoring.request import EvaluationOutcome
from kapso.workspace.environment import ExecutionEnvironment

SLOW_SECONDS, SLOW_RUNS = 5, 10
"""Tests are slow if they take longer than so many seconds, and than so many measurements."""

_SUMMARY = re.compile(r"\d+ passed|Ran [1-9]\d* tests? in|test result: ok")
"""How pytest, unittest and cargo end. Code under test can exit with status 0 before that."""


class CheckStage:
    """A campaign's tests. `run` has a backend run them on a commit, for an experiment."""

    def __init__(
        self,
        journal: Journal,
        environment: ExecutionEnvironment,
        run: Callable[[str, int], Awaitable[EvaluationOutcome]],
    ) -> None:
        self._journal, self._history = journal, journal.history
        self._command = environment.launch.test_command
        self._tree_of = environment.workspace.tree_id
        self._run = run

    @property
    def baseline(self) -> Tested | None:
        """The baseline's run of the tests, if it has had one."""
        return self._history.tested.get(self._tree_of(self._journal.baseline_commit))

    @property
    def is_put_off(self) -> bool:
        """Whether the tests are so slow that they run only for code which would become the best."""
        runs = self._history.evaluations_of.get(BASELINE)
        if not (self._command and runs) or (tested := self.baseline) is None or tested.failure:
            return False
        return tested.seconds > max(SLOW_SECONDS, SLOW_RUNS * runs[0].measurement.seconds)

    def is_due(self, commit: str) -> bool:
        """Say whether to ask for the `failure` of new code before it is measured."""
        return not self.is_put_off or self._tree_of(commit) in self._history.tested

    async def failure(self, experiment: int, commit: str | None = None) -> Measurement | None:
        """Return how the code fails the tests, or None. They are run unless that has been done.

        `commit` is by default what the experiment submitted.
        """
        if not self._command:
            return None
        commit = commit or self._history.commit_of(experiment)
        tree = self._tree_of(commit)
        # A baseline whose tests were refused may pass now, with what the user has installed since.
        if tree not in self._history.tested or BASELINE not in self._history.results:
            self._journal.append(self._read(tree, await self._run(commit, experiment)))
        tested = self._history.tested[tree]
        return tested.as_measurement() if tested.failure else None

    def _read(self, tree: str, outcome: EvaluationOutcome) -> Tested:
        has_summary, failure = bool(_SUMMARY.search(outcome.log)), outcome.failure
        if not failure and self.baseline and self.baseline.has_summary and not has_summary:
            failure = "the tests ended early, without their summary"
        return Tested(
            tree=tree,
            failure=failure,
            cheated=outcome.cheated,
            diagnostics=excerpt(outcome.log) if failure else "",
            seconds=outcome.seconds,
            has_summary=has_summary,
        )
