"""A strategy proposes the next experiment. It never runs one."""

from dataclasses import dataclass
from typing import Protocol

from kapso.journal.history import History
from kapso.runtime.registry import Registry


@dataclass(frozen=True)
class Proposal:
    parent: int


class SearchStrategy(Protocol):
    """Made with the mode's `params` as keywords. Whatever it knows, it reads from the history."""

    def propose(self, history: History) -> Proposal: ...


SearchStrategyFactory: Registry[SearchStrategy] = Registry(
    "search strategy", "kapso.strategies", {"linear": "kapso.search.linear:LinearSearch"}
)
register_strategy = SearchStrategyFactory.register
