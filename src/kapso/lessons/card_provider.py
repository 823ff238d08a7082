"""The card provider chooses the few cards that an experiment is shown."""

import sqlite3
from collections.abc import Collection, Sequence
from contextlib import suppress

from pydantic import JsonValue

from kapso.brief.provider import Reference, Topic
from kapso.errors import KapsoError
from kapso.journal.history import History
from kapso.lessons.cards import Card, Scope
from kapso.lessons.catalog import ANY, Catalog
from kapso.lessons.keywords import distinctive_names, goal_words, identifiers
from kapso.lessons.relevance import MOST_GOAL_WORDS, TaskProfile

_CONSIDERED = 20
_WEIGHTS = {"gain": 1.0, "dead end": 0.35, "fix": 0.3}
_DECAY = 0.7
"""A card's weight falls to this share each time it is shown, so that others get a turn."""
_MOST_VALUE_SETS = 4
_RECENT_EXPERIMENTS = 200
_BANK_ERRORS = (KapsoError, OSError, sqlite3.DatabaseError)
"""If the bank is lost in mid-campaign, the campaign goes on without cards."""


class CardProvider:
    """Serves the cards in one scope to a campaign's briefs and tools."""

    def __init__(self, catalog: Catalog, scope: Scope, cards_in_brief: int) -> None:
        self._catalog, self._scope, self._most = catalog, scope, cards_in_brief
        self._found: tuple[list[str], list[Card]] = ([], [])

    def close(self) -> None:
        """Close the catalog."""
        self._catalog.close()

    def references(self, topic: Topic) -> Sequence[Reference]:
        """Return the cards for a brief, by their relevance, reliability and usefulness."""
        code = "\n".join(topic.read(path) or "" for path in topic.files)
        words = goal_words(topic.goal)[:MOST_GOAL_WORDS]
        task, names = TaskProfile(topic.objective, words, self._scope), set(identifiers(code))
        usefulness = _Usefulness(topic, code)
        worth = [
            (
                task.relevance(card, names) * card.track_record.reliability * usefulness.of(card),
                card,
            )
            for card in self._candidates([*words, *_likeliest_names(code)])
        ]
        ranked = sorted(worth, key=lambda pair: (-pair[0], pair[1].id))[: self._most]
        chosen = (card for value, card in ranked if value > 0)
        return [_reference(card, code=task.may_see_code(card, names)) for card in chosen]

    def search(self, query: str, limit: int) -> list[Card]:
        """Return the cards that have a word of `query`; with no words, the most reliable."""
        terms = [*goal_words(query), *identifiers(query[:1000])]
        found = self._search(terms or [ANY])
        if terms:
            found = [card for card in found if _mentions(card, {term.lower() for term in terms})]
        else:
            found.sort(key=lambda card: -card.track_record.reliability)
        return found[:limit]

    def card(self, id_: str) -> Card | None:
        """Return a card, or None if it is absent, retired or out of scope."""
        card = None
        with suppress(*_BANK_ERRORS):
            card = self._catalog.card(id_) if id_.isprintable() else None
        return card if card and card.within(self._scope) and card.status != "retired" else None

    def _candidates(self, terms: list[str]) -> list[Card]:
        if terms != self._found[0]:
            self._found = terms, self._search(terms)
        return self._found[1]

    def _search(self, terms: list[str]) -> list[Card]:
        with suppress(*_BANK_ERRORS):
            return self._catalog.search(terms, self._scope, _CONSIDERED)
        return []


class _Usefulness:
    """Weighs how much a card can still help at this point of the campaign."""

    def __init__(self, topic: Topic, code: str) -> None:
        self._tuning = topic.experiment.agent == "tuner"
        self._lines = {line.strip() for line in code.splitlines()}
        parent = topic.history.results.get(topic.experiment.parent)
        failed = parent is not None and parent.score is None
        self._failure = f"{parent.reason} {parent.diagnostics}" if parent and failed else ""
        self._shown, self._used = _shown_and_used(topic.history, topic.experiment.id)

    def of(self, card: Card) -> float:
        """Return the card's weight, which is 0 if it has nothing to offer."""
        expects, error = card.header.expects, card.header.error
        if self._tuning:
            return float(expects == "gain" and bool(card.values))
        if expects == "fix" and error and error.partition(":")[0] in self._failure:
            return 3.0
        if expects != "dead end" and (card.id in self._used or self._is_applied(card)):
            return 0.0
        return _WEIGHTS[expects] * _DECAY ** min(20, self._shown.count(card.id))

    def _is_applied(self, card: Card) -> bool:
        """Tell whether the code has the card's change already."""
        if card.values:
            return all(f"{name} = {value}" in self._lines for name, value in card.values.items())
        lines = [line for line in card.diff.splitlines() if line[1:].strip()]
        added, removed = ({each[1:].strip() for each in lines if each[0] == m} for m in "+-")
        still_there = (removed - added) & self._lines
        return bool(added - removed) and added <= self._lines and not still_there


def _shown_and_used(history: History, current: int) -> tuple[list[str], set[str]]:
    """Return the cards that recent experiments were shown, and those that scored ones used."""
    recent = range(max(0, current - _RECENT_EXPERIMENTS), current)
    seen = [each for id_ in recent for each in history.consulted.get(id_, ())]
    cards, results = [each for each in seen if each.kind == "card"], history.results
    scored = {id_ for id_ in recent if id_ in results and results[id_].score is not None}
    return (
        [each.id for each in cards if each.how == "shown"],
        {each.id for each in cards if each.how == "used" and each.experiment in scored},
    )


def _likeliest_names(code: str) -> list[str]:
    """Return the names in `code`, constants and compound names first, as a search takes few."""
    distinctive = sorted(
        distinctive_names(code), key=lambda name: (not name.isupper(), "_" not in name)
    )
    return [*distinctive, *identifiers(code)]


def _mentions(card: Card, terms: Collection[str]) -> bool:
    own = [*card.words, *card.names, *goal_words(card.headline(code=True))]
    return any(term.lower() in terms for term in own)


def _reference(card: Card, *, code: bool) -> Reference:
    value_sets: list[JsonValue] = [
        dict(value_set) for value_set in card.value_sets[:_MOST_VALUE_SETS]
    ]
    is_advice = card.header.expects == "gain"
    details: dict[str, JsonValue] = {"values": value_sets} if value_sets and is_advice else {}
    return Reference("card", card.id, card.title, card.headline(code=code), details)
