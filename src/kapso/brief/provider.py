"""Lessons and wiki pages, as a campaign sees them. It is handed the shelves that hold them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import JsonValue

from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment, ReferenceKind


@dataclass(frozen=True)
class Reference:
    kind: ReferenceKind
    id: str
    title: str
    text: str
    """What the brief says of it. The first sentences matter most, since it may be cut."""
    details: dict[str, JsonValue] = field(default_factory=dict)
    """For agents that do not read, such as the values that the tuner tries first."""


@dataclass(frozen=True)
class Topic:
    """What an experiment is about to work on."""

    goal: str
    objective: Objective
    experiment: Experiment
    history: History
    files: Sequence[str]
    """The parent's editable files, the most relevant first. At most a few."""
    read: Callable[[str], str | None]


class ContextProvider(Protocol):
    def references(self, topic: Topic) -> Sequence[Reference]:
        """The few that are worth an agent's attention, best first, and often none.

        It is asked for every experiment, on the event loop, so it has to be quick.
        """
        ...
