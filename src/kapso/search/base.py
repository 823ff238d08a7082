"""A search strategy proposes the next experiment, and never runs one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol

from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment, Operator
from kapso.runtime.registry import Registry


@dataclass(frozen=True)
class Situation:
    """Everything that a strategy may know when it proposes an experiment."""

    history: History
    objective: Objective
    in_flight: Sequence[Experiment]
    """The experiments that have started and have no result yet."""
    agents: Sequence[str]
    """The names of the agents on offer, the user's first choice first."""
    random: Random
    """A generator that is seeded for this experiment, so that a resume repeats the choice."""
    experiments_left: int
    """How many experiments may still start, including this one."""
    evaluations_left: int
    """How many evaluations the search can still afford, by every budget."""
    seconds_per_dollar: float
    """What a dollar is worth in time, going by the budgets."""
    can_tune: Callable[[int], bool]
    """Whether that experiment's code has constants that the tuner may change, and values to try."""
    can_merge: Callable[[int, int], bool]
    """Whether the second experiment's change applies cleanly to the first, and is new."""
    prunable_parts: Callable[[], int]
    """Counts the parts of the best's diff that `prune` could try without; 0 if it is pointless."""
    has_learned_values: Callable[[], bool]
    """Whether earlier campaigns left values for this code's constants, for the tuner to try."""
    goal_achieved: bool = False
    """Whether the target is met. The search is then over, and only a `prune` is still accepted."""
    declares_more: Callable[[int], bool] = lambda experiment: False
    """Whether that experiment declared a constant or a range that the code before it lacked."""


@dataclass(frozen=True)
class Proposal:
    """The next experiment that a strategy asks for."""

    parent: int
    """The experiment whose code it starts from. The baseline is 0."""
    operator: Operator = "improve"
    agent: str | None = None
    """One of `Situation.agents`; by default the first."""
    advice: str = ""
    """A direction for the agent, which is added to the brief."""
    merged: int | None = None
    """For a `merge`, the experiment whose change is applied to the parent."""
    trials: int | None = None
    """The most evaluations that it should spend on trials."""


class SearchStrategy(Protocol):
    """A strategy is made with the mode's `params` as keywords.

    It should keep no state and read everything from the situation, so that a resume goes on alike.
    """

    def propose(self, situation: Situation) -> Proposal | None:
        """Return the next experiment to run.

        None waits for the experiments in flight or, if there are none, ends the search.
        """
        ...


SearchStrategyFactory: Registry[SearchStrategy] = Registry(
    "search strategy",
    "kapso.strategies",
    {
        "benchmark_tree_search": "kapso.search.tree_search:WideTreeSearch",
        "generic": "kapso.search.tree_search:TreeSearch",
        "linear": "kapso.search.linear:LinearSearch",
    },
)
register_strategy = SearchStrategyFactory.register
