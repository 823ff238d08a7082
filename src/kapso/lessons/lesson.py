"""A lesson is what one campaign adds to the bank: evidence for its cards, and new cards."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import get_args

from kapso.lessons.analysis import CampaignAnalysis, Comparison
from kapso.lessons.cards import FAMILY, Card, Expectation, LedgerEntry, LinkKind, names_touched
from kapso.lessons.catalog import Catalog
from kapso.lessons.keywords import goal_words, similarity
from kapso.lessons.relevance import MOST_GOAL_WORDS, TaskProfile

_CONSIDERED = 200
_MOST_NEW: dict[Expectation, int] = {"gain": 12, "fix": 5, "dead end": 5}
_SAME_IDEA = 0.75


@dataclass(frozen=True)
class Wording:
    """A model's title and claim for a new card, or the id of a card that says the same."""

    title: str = ""
    claim: str = ""
    same_as: str = ""


class Lesson:
    """The `new` cards from one campaign, and its `entries` for the ledgers of `known` cards."""

    def __init__(self, analysis: CampaignAnalysis, catalog: Catalog) -> None:
        self._analysis, self._catalog = analysis, catalog
        self.trajectory = analysis.trajectory
        self.known = {card.id: card for card in self._related()}
        """The cards that the campaign may bear on, as they were before it."""
        entries = {id_: self._evidence(card) for id_, card in self.known.items()}
        self.entries = {id_: entry for id_, entry in entries.items() if entry}
        self.new: dict[str, Card] = {}
        made: Counter[Expectation] = Counter()
        for expects, found in analysis.findings():
            if made[expects] < _MOST_NEW[expects] and not self._is_covered(expects, found):
                made[expects] += 1
                self._add(analysis.draft(expects, found))

    def reword(self, wordings: Mapping[str, Wording]) -> None:
        """Give the new cards a model's wording, and merge those that it finds to be duplicates."""
        for id_, wording in wordings.items():
            if (card := self.new.get(id_)) and not self._merge_into(card, wording.same_as):
                body = f"{wording.claim}\n\n{card.body}".strip()
                self.new[id_] = replace(card, title=wording.title or card.title, body=body)

    def updated(self) -> dict[str, Card]:
        """Return the known cards that have new evidence, with that evidence added."""
        return {
            id_: self._with_entry(self.known[id_], entry) for id_, entry in self.entries.items()
        }

    def _related(self) -> Iterator[Card]:
        """Yield the bank's cards that the campaign may bear on, and those that it was served."""
        trajectory, catalog, analysis = self.trajectory, self._catalog, self._analysis
        words = goal_words(trajectory.goal)[:MOST_GOAL_WORDS]
        changes = (
            each.change for each in (*analysis.tunings, *analysis.changes, *analysis.repairs)
        )
        terms = [*words, *(name for c in changes for name in names_touched(c.diff, c.new))]
        family = trajectory.family_scope
        found = [
            *catalog.search(terms, family, _CONSIDERED),
            *catalog.search(terms, family, _CONSIDERED, retired=True),
            *filter(None, (catalog.card(analysis.draft(*each).id) for each in analysis.findings())),
        ]
        task = TaskProfile(trajectory.objective, words, trajectory.scope)
        yield from (card for card in found if self._is_in_family(card) and task.shares_aim(card))
        yield from filter(None, map(catalog.card, trajectory.served))

    def _is_in_family(self, card: Card) -> bool:
        family = self.trajectory.family_scope
        return card.within(family) if FAMILY in family else card.header.scope == family

    def _evidence(self, card: Card) -> LedgerEntry | None:
        """Pick the campaign's one entry for a card: the surest link, then the best verdict."""
        expects = card.header.expects
        entries = [each.entry(self.trajectory, expects, link) for each, link in self._links(card)]
        entry = min(entries, key=_precedence, default=None)
        return entry if card.values or entry is None else entry.model_copy(update={"values": {}})

    def _links(self, card: Card) -> Iterator[tuple[Comparison, LinkKind]]:
        """Yield each comparison that bears on the card, and how that is known."""
        analysis, expects = self._analysis, card.header.expects
        trials = list(analysis.trials(card.id))
        outcomes = {each.effect.outcome for each in trials}
        if expects == "gain" and (not trials or outcomes & {"gain", "unclear"}):
            # The values that the campaign ended with refine a card that led it the right way.
            for each in analysis.tunings:
                shared = card.values.keys() & each.change.new
                led = "gain" in outcomes and 2 * len(shared) >= len(card.values)
                if each.effect.outcome == "gain" and (led or each.change.is_near(card.values)):
                    yield each, "matched"
                    return
        yield from ((each, "tried") for each in trials)
        for each in analysis.repairs if expects == "fix" else analysis.changes:
            used = card.id in each.step.used and card.id not in each.step.trials
            if each.change.matches(card) or _summary_matches(each, card):
                yield each, "matched"
            elif used and expects != "dead end":
                yield each, "used"

    def _is_covered(self, expects: Expectation, found: Comparison) -> bool:
        """Tell whether a card covers the finding already.

        A loss needs no card of its own where it already counts against one.
        """
        if expects == "gain" and found.change.new:
            place = ("for", "matched", found.step.id, found.base.id)
            return any(
                (e.verdict, e.link, e.experiment, e.base) == place and self.known[id_].values
                for id_, e in self.entries.items()
            )
        kinds = (expects, "gain") if expects == "dead end" else (expects,)
        cards = (*self.known.values(), *self.new.values())
        return any(c.header.expects in kinds and found.change.matches(c) for c in cards)

    def _add(self, card: Card) -> None:
        """Add a new card, under another id if its own is taken."""
        id_, number = card.id, 1
        while id_ in self.new or self._catalog.card(id_):
            number += 1
            id_ = f"{card.id}-{self.trajectory.digest[:4]}{number}"
        self.new[id_] = replace(card, id=id_)

    def _merge_into(self, card: Card, into: str) -> bool:
        """Drop a new card in favour of the card `into`, and tell whether that was allowed.

        A known card gets the new one's evidence.
        """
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

    def _with_entry(self, card: Card, entry: LedgerEntry) -> Card:
        """Add the entry. A card's scope grows by each campaign of its family in which it held."""
        scope = dict(card.header.scope)
        if entry.verdict == "for" and self._is_in_family(card):
            for key, values in self.trajectory.scope.items():
                scope[key] = list(dict.fromkeys([*scope.get(key, []), *values]))
        return replace(card.with_header(scope=scope), ledger=(*card.ledger, entry))


def _precedence(entry: LedgerEntry) -> tuple[int, int]:
    return get_args(LinkKind).index(entry.link), ("for", "against", "unclear").index(entry.verdict)


def _summary_matches(each: Comparison, card: Card) -> bool:
    """Tell whether the agent's summary says what the card's title does.

    That is all that a card with neither code nor values can be recognised by.
    """
    title, summary = goal_words(card.title), goal_words(each.step.summary)
    in_words = not (card.diff or card.values) and len(title) > 1
    return in_words and similarity(title, summary) >= _SAME_IDEA
