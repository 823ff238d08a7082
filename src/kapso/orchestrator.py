"""The orchestrator runs a campaign on the problem that a `ProblemHandler` describes."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso.errors import InputError
from kapso.handlers import ProblemHandler
from kapso.journal.launch import FINAL_STOPS
from kapso.kapso import Kapso, StrPath
from kapso.workspace.stored import read_journal

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult


class OrchestratorAgent:
    """Solves a handler's problem by calling `Kapso.evolve`.

    `options` are keywords of `Kapso.evolve`, and take precedence over the handler's own.
    """

    def __init__(
        self,
        problem_handler: ProblemHandler,
        config_path: StrPath | None = None,
        *,
        kg_index: StrPath | None = None,
        bank: StrPath | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(problem_handler, ProblemHandler):
            raise InputError(
                f"Expected a ProblemHandler, not {type(problem_handler).__name__}. "
                "For a problem in words, pass GenericProblemHandler(description)."
            )
        self.problem_handler = problem_handler
        self._kapso = Kapso(config_path, kg_index, bank)
        self._options = _checked_options(options)
        self._cost = 0.0
        self._graded: SolutionResult | None = None
        self._grade: Mapping[str, Any] | None = None

    def solve(
        self,
        experiment_max_iter: int | None = None,
        time_budget_minutes: float | None = None,
        cost_budget: float | None = None,
    ) -> SolutionResult:
        """Search until a budget is spent or the handler says to stop, and deliver the best code.

        The handler's final evaluation is in `metadata["final_grade"]`. Calling this again goes on
        with the same campaign, and the budgets count from its start.
        """
        budgets = _without_none(
            max_iterations=experiment_max_iter,
            time_budget_minutes=time_budget_minutes,
            cost_budget=cost_budget,
        )
        solution = self._evolve(_evolve_arguments(self.problem_handler, self._options | budgets))
        if solution != self._graded:  # a benchmark may allow just one final evaluation
            # After any other stop the search is only paused, and a grade could steer the rest.
            ended = solution.metadata["stopped_reason"] in FINAL_STOPS
            self._grade = self.problem_handler.final_evaluate(solution) if ended else None
            self._graded = solution
        return replace(solution, metadata=solution.metadata | {"final_grade": self._grade})

    def get_cumulative_cost(self) -> float:
        """Return the dollars known to be spent so far, on models and on evaluations.

        A model with no price adds nothing here; the result's `cost_usd` is then None.
        """
        return self._cost

    def _evolve(self, arguments: Mapping[str, Any]) -> SolutionResult:
        """Run the campaign, keep its cost up to date, and make the next call resume it."""

        def track_cost(status: dict[str, Any]) -> None:
            self._cost = status["budgets"]["dollars"]["used"] or self._cost
            if on_status := arguments.get("on_status"):
                on_status(status)

        solution = self._kapso.evolve(**{**arguments, "on_status": track_cost})
        self._options |= {"output_path": solution.code_path, "resume": True}
        with read_journal(Path(solution.code_path)) as journal:
            self._cost = journal.known_cost
        return solution


def _evolve_arguments(handler: ProblemHandler, overrides: Mapping[str, Any]) -> dict[str, Any]:
    goal, context = handler.get_goal(), handler.get_problem_context()
    has_evaluator = getattr(handler.evaluate, "__func__", None) is not ProblemHandler.evaluate
    arguments = {
        "goal": goal,
        "direction": handler.direction,
        "iteration_evaluator": handler.evaluate if has_evaluator else None,
        "stop_condition": handler.stop_condition,
        **_checked_options(handler.get_options()),
        **overrides,
    }
    if context != arguments["goal"]:
        arguments["additional_context"] = "\n\n".join(
            filter(None, [context, arguments.get("additional_context")])
        )
    return arguments


def _checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are not None. Raises `InputError` for an unknown one."""
    known = inspect.signature(Kapso.evolve).parameters.keys() - {"self"}
    if "stop_condition" in options:
        raise InputError("stop_condition is not an option here. Give it to the handler.")
    if unknown := sorted(options.keys() - known):
        raise InputError(
            f"Unknown option {', '.join(unknown)}. Options are the keywords of Kapso.evolve."
        )
    return _without_none(**options)


def _without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
