"""A strategy proposes the next experiment. It never runs one."""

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
    history: History
    objective: Objective
    in_flight: Sequence[Experiment]
    agents: Sequence[str]
    """The names of the agents on offer, the user's first choice first."""
    random: Random
    """Seeded for this experiment."""
    experiments_left: int
    """This one included."""
    evaluations_left: int
    """That the search can still afford, by every budget."""
    seconds_per_dollar: float
    """What a dollar is worth in time, going by the budgets."""
    can_tune: Callable[[int], bool]
    """Whether that experiment's code has constants that the tuner may change, and values to try."""
    can_merge: Callable[[int, int], bool]
    """Whether the second experiment's change applies cleanly to the first, and is new."""
    prunable_parts: Callable[[], int]
    """How many parts of the best's diff could be tried without; 0 if that is pointless."""
    has_learned_values: Callable[[], bool]
    """Whether earlier campaigns left values for this code's constants, for the tuner to try."""
    goal_achieved: bool = False
    """The search is over, and only a `prune` is still welcome."""
    declares_more: Callable[[int], bool] = lambda experiment: False
    """Whether that experiment declared a constant or a range that the code before it lacked."""


@dataclass(frozen=True)
class Proposal:
    parent: int
    operator: Operator = "improve"
    agent: str | None = None
    """One of `Situation.agents`; by default the first."""
    advice: str = ""
    """Added to the brief."""
    merged: int | None = None
    trials: int | None = None
    """The most evaluations that it should spend on trials."""


class SearchStrategy(Protocol):
    """Made with the mode's `params` as keywords. Whatever it knows, it reads from the situation."""

    def propose(self, situation: Situation) -> Proposal | None:
        """None waits for the experiments in flight or, if there are none, ends the search."""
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
