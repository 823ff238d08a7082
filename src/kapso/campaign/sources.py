"""Context sources give briefs their lessons and wiki pages, and journal who saw which."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

from kapso.brief.brief import Brief
from kapso.brief.file_ranking import SCANNED_BYTES
from kapso.brief.provider import ContextProvider, Reference, Topic
from kapso.config import Config
from kapso.journal.launch import Launch
from kapso.journal.objective import Objective
from kapso.journal.records import Consulted, Experiment, ReferenceKind
from kapso.journal.store import Journal

FILES_IN_TOPIC = 8


@dataclass(frozen=True)
class ContextSources:
    """A campaign's providers of lessons and pages. `tools/context_sources.py` opens them."""

    journal: Journal
    providers: Mapping[ReferenceKind, ContextProvider] = field(default_factory=dict)
    starter_repository: Callable[[], str | None] = lambda: None
    pages_in_briefs: bool = True

    def consult(self, experiment: Experiment, brief: Brief) -> Sequence[Reference]:
        """Return the references for an experiment's brief, and journal them as shown."""
        providers = [
            s for kind, s in self.providers.items() if kind != "page" or self.pages_in_briefs
        ]
        if not providers:
            return ()
        topic = self._topic(experiment, brief)
        found = [each for provider in providers for each in provider.references(topic)]
        for each in found:
            self.record(experiment.id, "shown", each.kind, each.id, each.title)
        return found

    def has_values(self, experiment: Experiment, brief: Brief) -> bool:
        """Say whether it would get a lesson with values for constants. Nothing is journaled."""
        cards = self.providers["card"].references(self._topic(experiment, brief))
        return any("values" in card.details for card in cards)

    def _topic(self, experiment: Experiment, brief: Brief) -> Topic:
        journal = self.journal
        return Topic(
            goal=journal.latest(Launch).goal,
            objective=journal.latest(Objective),
            experiment=experiment,
            history=journal.history,
            files=list(islice(brief.ranking.editable(), FILES_IN_TOPIC)),
            read=lambda path: brief.folder.text(path, SCANNED_BYTES),
        )

    def record(
        self,
        experiment: int,
        how: Literal["shown", "opened", "used"],
        kind: ReferenceKind,
        id_: str,
        title: str,
    ) -> None:
        """Journal, once, that an experiment's agent has met a lesson or a page."""
        entry = Consulted(experiment=experiment, kind=kind, id=id_, title=title, how=how)
        if entry not in self.journal.history.consulted.get(experiment, ()):
            self.journal.append(entry)

    def record_use(self, experiment: int, ids: Iterable[str]) -> None:
        """Journal the references that an agent says it used, if it has really seen them."""
        named = set(ids)
        for seen in list(self.journal.history.consulted.get(experiment, ())):
            if seen.id in named:
                self.record(experiment, "used", seen.kind, seen.id, seen.title)


Ask = Callable[[str], Awaitable[str]]
OpenSources = Callable[
    [Journal, Config, Ask | None, Callable[[str], None]],
    AbstractAsyncContextManager[ContextSources],
]
