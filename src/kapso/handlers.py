"""A problem handler describes a problem as an object, for `OrchestratorAgent` to solve."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult
    from kapso.scoring.callback import CallbackResult, IterationEvaluationContext


class ProblemHandler(ABC):
    """The base class of a problem. A subclass needs only `get_problem_context`."""

    direction: Literal["maximize", "minimize"] | None = None
    """Which way the score should go. With None, that is read from the goal."""

    @abstractmethod
    def get_problem_context(self) -> str:
        """Return what an agent has to know about the problem."""

    def get_goal(self) -> str:
        """Return the words that the metric, the target and the constraints are read from.

        Give a short goal, such as "Minimize the distance", since it takes a model to read a long
        one. By default this is the whole problem context.
        """
        return self.get_problem_context()

    def get_options(self) -> Mapping[str, Any]:
        """Return keywords of `Kapso.evolve`, such as `initial_repo` and `eval_command`."""
        return {}

    def evaluate(self, context: IterationEvaluationContext) -> CallbackResult:
        """Override this to score a candidate in Kapso's own process, which is not confined."""
        raise NotImplementedError

    def stop_condition(self) -> bool:
        """Return True to end the campaign with the best so far. Called between experiments."""
        return False

    def final_evaluate(self, solution: SolutionResult) -> Mapping[str, Any] | None:
        """Grade the delivered code. It runs after the search, so it cannot steer it."""
        return None


class GenericProblemHandler(ProblemHandler):
    """A problem that is described in words. `options` are keywords of `Kapso.evolve`."""

    def __init__(
        self,
        problem_description: str,
        *,
        stop_condition: Callable[[], bool] = lambda: False,
        **options: Any,
    ) -> None:
        self.problem_description = problem_description
        self.direction = options.pop("direction", self.direction)
        self._should_stop = stop_condition
        self._options = options

    def get_problem_context(self) -> str:
        return self.problem_description

    def get_options(self) -> Mapping[str, Any]:
        return self._options

    def stop_condition(self) -> bool:
        return self._should_stop()
