"""The goal reader fixes a campaign's contract from its goal, its flags and the baseline's run."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from kapso.campaign.context import CampaignContext
from kapso.contract.flags import Flags, uncovered_files
from kapso.contract.goal_reader import ContractReader, failure_of
from kapso.contract.model_reading import GoalModel
from kapso.contract.terms import Baseline, Terms
from kapso.errors import InputError
from kapso.journal.objective import Objective
from kapso.journal.records import EvaluatorSpec
from kapso.scoring.judge import JUDGED
from kapso.scoring.measurement import not_reported
from kapso.scoring.readings import SCORE, read_metrics
from kapso.scoring.request import EvaluationOutcome
from kapso.workspace.edit_rules import EditRules

if TYPE_CHECKING:  # A comparison has no model, and starts sooner without the agents.
    from kapso.agents.model_session import ModelSession
_TEST_RUNNER = re.compile(r"\b(?:pytest|unittest|ctest|tox|jest|(?:cargo|go|npm|make|mvn) test)\b")
_PASSED = "passed"


class GoalReader:
    """Connects `kapso.contract` to a campaign.

    Each method raises `InputError` for an unclear goal.
    """

    def __init__(self, context: CampaignContext, model: "ModelSession | None") -> None:
        reader = GoalModel(model.ask, model.room) if model and not model.is_small else None
        self._context = context
        self._reader = ContractReader(context.launch, reader)
        self._early_terms: Terms | None = None

    async def terms(self, commit: str, spec: EvaluatorSpec, run: EvaluationOutcome) -> Terms:
        """Read the goal, with the names that the baseline's run reported."""
        baseline, frozen = self._baseline(commit, run), self._context.edit_rules(None, spec)
        if baseline.readings == {}:
            raise InputError(f"There is {not_reported(self._context.launch.metric or SCORE, {})}.")
        try:
            return await self._reader.terms(baseline, frozen)
        except InputError as error:
            if not (failure := self._failure(run)):
                raise
            raise InputError(f"The baseline has no score: {failure}.\n{error}") from None

    def objective(
        self,
        terms: Terms,
        commit: str,
        spec: EvaluatorSpec,
        run: EvaluationOutcome,
        *,
        has_code: bool,
    ) -> Objective:
        """Return the contract, with its bounds worked out from the baseline's run."""
        failure, launch = self._failure(run), self._context.launch
        if failure and not may_start_broken(terms, has_code=has_code):
            raise InputError(failed_baseline(failure, terms))
        frozen = self._context.edit_rules(None, spec)
        objective = self._reader.objective(terms, self._baseline(commit, run), frozen)
        wants_no_number = (launch.metric or terms.metric) in (None, _PASSED) and not (
            objective.constraints or objective.target is not None
        )
        if run.failure and wants_no_number and _TEST_RUNNER.search(spec.command or ""):
            passing = {"metric": _PASSED, "direction": "maximize", "target": 1, "pass_fail": True}
            return objective.model_copy(update=passing)
        return objective

    async def terms_for_new_evaluator(self) -> Terms:
        """Read the goal before an agent is paid to write its evaluator."""
        terms, baseline = (
            await self._terms_without_evaluator(),
            self._baseline(self._context.baseline),
        )
        # Bounds wait for the evaluator, whose baseline they may count from.
        self._reader.objective(replace(terms, target=None, constraints=[]), baseline, EditRules())
        return terms

    async def may_be_judged(self) -> bool:
        """Say whether neither the goal nor a flag is known to name something to measure."""
        launch = self._context.launch
        if launch.metric or launch.direction or launch.constraint or launch.target is not None:
            return False
        with suppress(InputError):
            terms = await self._terms_without_evaluator()
            return not (terms.metric or terms.constraints)
        return True

    async def judged(self) -> Objective:
        """Return the contract of a goal that a model judges, which may still limit the files."""
        if terms := self._early_terms:
            editable = () if self._context.launch.editable else tuple(terms.editable)
            return JUDGED.model_copy(update={"editable": editable, "protect": tuple(terms.protect)})
        launch, baseline = self._context.launch, self._baseline(self._context.baseline)
        if named := uncovered_files(launch.goal, Flags.of(launch, baseline), baseline, EditRules()):
            raise InputError(
                f"Kapso cannot tell what the goal says of {', '.join(named[:10])}. Say which files "
                "may change, with --editable, or which must not, with --protect."
            )
        return JUDGED

    async def _terms_without_evaluator(self) -> Terms:
        if self._early_terms is None:
            baseline = self._baseline(self._context.baseline)
            self._early_terms = await self._reader.terms(baseline, EditRules())
        return self._early_terms

    def _baseline(self, commit: str, run: EvaluationOutcome | None = None) -> Baseline:
        files = list(self._context.workspace.files(commit))
        if run is None or self._failure(run):
            return Baseline(files)
        readings, primary = read_metrics(run.report), run.primary_metric
        primary = primary or "combined_score"
        return Baseline(files, readings, primary if primary in readings else None)

    def _failure(self, run: EvaluationOutcome) -> str | None:
        return failure_of(self._context.launch, run)


def may_start_broken(terms: Terms, *, has_code: bool) -> bool:
    """Say whether the campaign may go on from a baseline that has no score."""
    return terms.task == "write_or_mend" or (terms.task == "improve" and not has_code)


def failed_baseline(failure: str, terms: Terms) -> str:
    """Return the refusal of a baseline that has no score, with its remedy."""
    remedy = (
        "Code that does not work cannot be made faster or smaller, so make it work first."
        if terms.task == "make_faster_or_smaller"
        else 'Make it work first. If that is the agent\'s job, start the goal with "Fix the code."'
    )
    if verdict := re.fullmatch("the evaluator says (.+): false", failure):
        remedy += f" If {verdict[1]} is no verdict, pass --constraint '{verdict[1]} >= 0'."
    return f"The baseline has no score: {failure}. {remedy}"
