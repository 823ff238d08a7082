"""The evaluator check commits broken copies of the code, to learn how the evaluator shows failure.

`broken_code.py` decides what to break and what the runs mean. This module runs them.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from pygit2.enums import FileMode

from kapso.errors import IterationEvaluationError
from kapso.journal.objective import Objective
from kapso.journal.records import EvaluatorSpec
from kapso.journal.store import Journal
from kapso.models.usage import Usage
from kapso.scoring.broken_code import MAX_ROUNDS, BlindEvaluator, BrokenCodeTest, CodeBreaker
from kapso.scoring.evaluator_discovery import is_source
from kapso.scoring.measurement import read_measurement
from kapso.scoring.permissions import edit_rules
from kapso.scoring.request import EvaluationOutcome
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.repository import TreeEntry
from kapso.workspace.requirements import REQUIREMENT_FILES

TIMEOUT_FACTOR = 10
"""A run may take this many times as long as that of working code."""
MIN_TIMEOUT_SECONDS = 30


class EvaluatorCheck:
    """Tests one evaluator. `run` evaluates a commit for an experiment, within a time limit."""

    def __init__(
        self,
        journal: Journal,
        environment: ExecutionEnvironment,
        spec: EvaluatorSpec,
        run: Callable[[str, int, float], Awaitable[EvaluationOutcome]],
    ) -> None:
        self._journal = journal
        self._environment = environment
        self._workspace = environment.workspace
        self._spec = spec
        self._run = run
        self._testing = asyncio.Lock()

    async def with_failure_signs(
        self,
        objective: Objective,
        commit: str,
        experiment: int,
        working: EvaluationOutcome,
        *,
        may_be_broken: bool,
    ) -> Objective:
        """Return `objective` with the signs that the evaluator gives of broken copies of `commit`.

        `working` is its run on `commit` itself. These runs are not counted as evaluations, but
        what they cost is. Raises `BlindEvaluator`.
        """
        workspace, entries = self._workspace, self._workspace.files(commit)
        seconds = max(MIN_TIMEOUT_SECONDS, TIMEOUT_FACTOR * working.seconds)

        async def run(changes: Mapping[str, bytes]) -> tuple[EvaluationOutcome, Sequence[str]]:
            replaced = {path: TreeEntry(entries[path].mode, text) for path, text in changes.items()}
            broken = workspace.commit(commit, replaced, "Break the code to test the evaluator")
            try:
                outcome = await self._run(broken, experiment, seconds)
            except IterationEvaluationError as error:
                return EvaluationOutcome(failure=str(error)), ()
            if cost := read_measurement(objective, outcome).metrics.get("cost_usd"):
                self._journal.append(Usage(cost_usd=max(0.0, cost)))
            return outcome, outcome.touched

        if not (files := self.solution_files(objective, commit, working.touched)):
            return objective
        source = self._evaluator_source(commit)
        test = BrokenCodeTest(objective, working, run, is_callback=self._spec.kind == "callback")
        # A later round can take as long as an evaluation, and finds only errors that are caught.
        is_slow = working.seconds > self._environment.config.evaluation.slow_seconds
        signs = await test.signs(
            files,
            CodeBreaker(files, lambda path: workspace.read(entries[path]), source),
            rounds=1 if is_slow and "except" not in source else MAX_ROUNDS,
            may_be_broken=may_be_broken,
        )
        return objective.model_copy(update={"failure_signs": signs})

    async def on_first_score(self, commit: str, experiment: int, run: EvaluationOutcome) -> None:
        """Test the evaluator on the first code that it scores, if the baseline had no score."""
        async with self._testing:
            objective = self._journal.latest(Objective)
            if objective.failure_signs is not None or objective.pass_fail or self._spec.criteria:
                return
            if read_measurement(objective, run).score is None:
                return
            try:
                tested = await self.with_failure_signs(
                    objective, commit, experiment, run, may_be_broken=True
                )
            except BlindEvaluator as error:
                branch = self._journal.history.experiments[experiment].branch
                raise BlindEvaluator(
                    f"{error} This campaign's evaluator is frozen, so start a new one with the "
                    f"mended evaluator. The code so far is on the branch {branch} of "
                    f"{self._workspace.root}."
                ) from None
            self._journal.append(tested)

    def solution_files(
        self, objective: Objective | None, commit: str, outputs: Collection[str]
    ) -> list[str]:
        """Return the files that experiments may change, less the `outputs` of evaluations."""
        rules = edit_rules(self._environment, self._journal.baseline_commit, objective, self._spec)
        others = {*outputs, *REQUIREMENT_FILES, "pyproject.toml"}
        return [
            path
            for path, entry in self._workspace.files(commit).items()
            if entry.mode != FileMode.LINK and path not in others and not rules.refusal(path)
        ]

    def _evaluator_source(self, commit: str) -> str:
        own = (
            self._workspace.text(commit, path)
            for path in self._workspace.files(commit)
            if is_source(path)
            and (path in self._spec.files or path.startswith(f"{EVALUATION_DIR}/"))
        )
        return "\n".join([self._spec.command or "", *own])
