"""What one campaign adds to the bank: evidence for the cards that are there, and new cards."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import get_args

from kapso.lessons.analysis import CampaignAnalysis, Comparison
from kapso.lessons.cards import FAMILY, Card, Expectation, names_touched
from kapso.lessons.catalog import Catalog
from kapso.lessons.keywords import goal_words, likeness
from kapso.lessons.ledger import LedgerEntry, LinkKind
from kapso.lessons.relevance import MOST_GOAL_WORDS, Subject

_CONSIDERED = 200
_MOST_NEW: dict[Expectation, int] = {"gain": 12, "fix": 5, "dead end": 5}
_SAME_IDEA = 0.75


@dataclass(frozen=True)
class Wording:
    """A model's version of a new card."""

    title: str = ""
    claim: str = ""
    same_as: str = ""


class Lesson:
    def __init__(self, mine: CampaignAnalysis, catalog: Catalog) -> None:
        self._mine, self._catalog = mine, catalog
        self.trajectory = mine.trajectory
        self.known = {card.id: card for card in self._related()}
        """The cards that the campaign may bear on, as they were before it."""
        entries = {id_: self._evidence(card) for id_, card in self.known.items()}
        self.entries = {id_: entry for id_, entry in entries.items() if entry}
        self.new: dict[str, Card] = {}
        made: Counter[Expectation] = Counter()
        for expects, found in mine.findings():
            if made[expects] < _MOST_NEW[expects] and not self._is_covered(expects, found):
                made[expects] += 1
                self._add(mine.draft(expects, found))

    def reword(self, wordings: Mapping[str, Wording]) -> None:
        for id_, wording in wordings.items():
            if (card := self.new.get(id_)) and not self._merged(card, wording.same_as):
                body = f"{wording.claim}\n\n{card.body}".strip()
                self.new[id_] = replace(card, title=wording.title or card.title, body=body)

    def updated(self) -> dict[str, Card]:
        return {id_: self._with(self.known[id_], entry) for id_, entry in self.entries.items()}

    def _related(self) -> Iterator[Card]:
        trajectory, catalog, mine = self.trajectory, self._catalog, self._mine
        words = goal_words(trajectory.goal)[:MOST_GOAL_WORDS]
        changes = (each.change for each in (*mine.tunings, *mine.changes, *mine.repairs))
        terms = [*words, *(name for c in changes for name in names_touched(c.diff, c.new))]
        home = trajectory.home
        found = [
            *catalog.search(terms, home, _CONSIDERED),
            *catalog.search(terms, home, _CONSIDERED, retired=True),
            *filter(None, (catalog.card(mine.draft(*each).id) for each in mine.findings())),
        ]
        subject = Subject(trajectory.objective, words, trajectory.scope)
        yield from (card for card in found if self._is_at_home(card) and subject.shares_aim(card))
        yield from filter(None, map(catalog.card, trajectory.served))

    def _is_at_home(self, card: Card) -> bool:
        home = self.trajectory.home
        return card.within(home) if FAMILY in home else card.header.scope == home

    def _evidence(self, card: Card) -> LedgerEntry | None:
        """One entry for the campaign: by the surest link, and then the most in its favour."""
        expects = card.header.expects
        entries = [each.entry(self.trajectory, expects, link) for each, link in self._links(card)]
        entry = min(entries, key=_precedence, default=None)
        return entry if card.values or entry is None else entry.model_copy(update={"values": {}})

    def _links(self, card: Card) -> Iterator[tuple[Comparison, LinkKind]]:
        mine, expects = self._mine, card.header.expects
        trials = list(mine.trials(card.id))
        outcomes = {each.effect.outcome for each in trials}
        if expects == "gain" and (not trials or outcomes & {"gain", "unclear"}):
            # The values that the campaign ended with refine a card that led it the right way.
            for each in mine.tunings:
                led = "gain" in outcomes and 2 * len(card.values.keys() & each.change.new) >= len(
                    card.values
                )
                if each.effect.outcome == "gain" and (led or each.change.is_near(card.values)):
                    yield each, "matched"
                    return
        yield from ((each, "tried") for each in trials)
        for each in mine.repairs if expects == "fix" else mine.changes:
            if each.change.is_that_of(card) or _says_the_same(each, card):
                yield each, "matched"
            elif (
                card.id in each.step.used
                and card.id not in each.step.trials
                and expects != "dead end"
            ):
                yield each, "used"

    def _is_covered(self, expects: Expectation, found: Comparison) -> bool:
        """A loss needs no card of its own where it already counts against one."""
        if expects == "gain" and found.change.new:
            place = ("for", "matched", found.step.id, found.base.id)
            return any(
                (e.verdict, e.link, e.experiment, e.base) == place and self.known[id_].values
                for id_, e in self.entries.items()
            )
        kinds = (expects, "gain") if expects == "dead end" else (expects,)
        cards = (*self.known.values(), *self.new.values())
        return any(c.header.expects in kinds and found.change.is_that_of(c) for c in cards)

    def _add(self, card: Card) -> None:
        id_, number = card.id, 1
        while id_ in self.new or self._catalog.card(id_):
            number += 1
            id_ = f"{card.id}-{self.trajectory.digest[:4]}{number}"
        self.new[id_] = replace(card, id=id_)

    def _merged(self, card: Card, into: str) -> bool:
        """Gives a new card's evidence to the one that a model finds to say the same."""
        other = self.known.get(into) or self.new.get(into)
        if other is None or other is card or card.values or other.values:
            return False
        if other.header.expects != card.header.expects:
            return False
        if into in self.known:
            entry = card.ledger[0].model_copy(update={"link": "merged"})
            self.entries[into] = min(entry, self.entries.get(into, entry), key=_precedence)
        del self.new[card.id]
        return True

    def _with(self, card: Card, entry: LedgerEntry) -> Card:
        """A card's scope grows by each campaign of its family in which it held."""
        scope = dict(card.header.scope)
        if entry.verdict == "for" and self._is_at_home(card):
            for key, values in self.trajectory.scope.items():
                scope[key] = list(dict.fromkeys([*scope.get(key, []), *values]))
        return replace(card.with_header(scope=scope), ledger=(*card.ledger, entry))


def _precedence(entry: LedgerEntry) -> tuple[int, int]:
    return get_args(LinkKind).index(entry.link), ("for", "against", "unclear").index(entry.verdict)


def _says_the_same(each: Comparison, card: Card) -> bool:
    """All that a card with neither code nor values can be known by."""
    title, summary = goal_words(card.title), goal_words(each.step.summary)
    in_words = not (card.diff or card.values) and len(title) > 1
    return in_words and likeness(title, summary) >= _SAME_IDEA
