"""A context provider finds lessons or wiki pages for a brief.

A campaign is handed its providers, so that it need not import the lessons or the wiki.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import JsonValue

from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment, ReferenceKind


@dataclass(frozen=True)
class Reference:
    """One lesson card or wiki page, as a brief shows it."""

    kind: ReferenceKind
    id: str
    title: str
    text: str
    """What the brief says of it. The first sentences matter most, since it may be cut."""
    details: dict[str, JsonValue] = field(default_factory=dict)
    """Data for agents that read no text, such as the values that the tuner tries first."""


@dataclass(frozen=True)
class Topic:
    """What an experiment is about to work on, which a provider finds references for."""

    goal: str
    objective: Objective
    experiment: Experiment
    history: History
    files: Sequence[str]
    """The parent's editable files, the most relevant first. At most a few."""
    read: Callable[[str], str | None]
    """Gives the text of one of the parent's files, or None if it cannot be read."""


class ContextProvider(Protocol):
    """A source of references, such as the lesson bank or the wiki."""

    def references(self, topic: Topic) -> Sequence[Reference]:
        """Return the few references worth an agent's attention, best first, and often none.

        This is called for every experiment, on the event loop, so it has to be quick.
        """
        ...
