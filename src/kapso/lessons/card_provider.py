"""Chooses the few cards that an experiment is shown."""

import sqlite3
from collections.abc import Collection, Sequence
from contextlib import suppress

from pydantic import JsonValue

from kapso.brief.provider import Reference, Topic
from kapso.errors import KapsoError
from kapso.journal.history import History
from kapso.lessons.cards import Card, Scope
from kapso.lessons.catalog import ANY, Catalog
from kapso.lessons.keywords import goal_words, identifiers, telling_names
from kapso.lessons.relevance import MOST_GOAL_WORDS, Subject

_CONSIDERED = 20
_WORTH = {"gain": 1.0, "dead end": 0.35, "fix": 0.3}
_FADING = 0.7
"""For each time that a card was shown and passed over, so that others get their turn."""
_MOST_POINTS = 4
_REMEMBERED = 200
_LOST = (KapsoError, OSError, sqlite3.DatabaseError)
"""A bank that goes in mid-campaign has no more to give. The campaign does not need it."""


class CardProvider:
    def __init__(self, catalog: Catalog, scope: Scope, cards_in_brief: int) -> None:
        self._catalog, self._scope, self._most = catalog, scope, cards_in_brief
        self._found: tuple[list[str], list[Card]] = ([], [])

    def close(self) -> None:
        self._catalog.close()

    def references(self, topic: Topic) -> Sequence[Reference]:
        code = "\n".join(topic.read(path) or "" for path in topic.files)
        words = goal_words(topic.goal)[:MOST_GOAL_WORDS]
        subject, names = Subject(topic.objective, words, self._scope), set(identifiers(code))
        turn = _Turn(topic, code)
        worth = [
            (subject.relevance(card, names) * card.track_record.reliability * turn.use(card), card)
            for card in self._candidates([*words, *_likeliest_names(code)])
        ]
        ranked = sorted(worth, key=lambda pair: (-pair[0], pair[1].id))[: self._most]
        chosen = (card for value, card in ranked if value > 0)
        return [_reference(card, code=subject.may_see_code(card, names)) for card in chosen]

    def search(self, query: str, limit: int) -> list[Card]:
        """Cards in the scope that have a word of `query`. Without one, the most reliable."""
        terms = [*goal_words(query), *identifiers(query[:1000])]
        found = self._search(terms or [ANY])
        if terms:
            found = [card for card in found if _mentions(card, {term.lower() for term in terms})]
        else:
            found.sort(key=lambda card: -card.track_record.reliability)
        return found[:limit]

    def card(self, id_: str) -> Card | None:
        card = None
        with suppress(*_LOST):
            card = self._catalog.card(id_) if id_.isprintable() else None
        return card if card and card.within(self._scope) and card.status != "retired" else None

    def _candidates(self, terms: list[str]) -> list[Card]:
        if terms != self._found[0]:
            self._found = terms, self._search(terms)
        return self._found[1]

    def _search(self, terms: list[str]) -> list[Card]:
        with suppress(*_LOST):
            return self._catalog.search(terms, self._scope, _CONSIDERED)
        return []


class _Turn:
    """What a card is still good for at this point of the campaign."""

    def __init__(self, topic: Topic, code: str) -> None:
        self._tuning = topic.experiment.agent == "tuner"
        self._lines = {line.strip() for line in code.splitlines()}
        parent = topic.history.results.get(topic.experiment.parent)
        failed = parent is not None and parent.score is None
        self._failure = f"{parent.reason} {parent.diagnostics}" if parent and failed else ""
        self._shown, self._used = _earlier(topic.history, topic.experiment.id)

    def use(self, card: Card) -> float:
        expects, error = card.header.expects, card.header.error
        if self._tuning:
            return float(expects == "gain" and bool(card.values))
        if expects == "fix" and error and error.partition(":")[0] in self._failure:
            return 3.0
        if expects != "dead end" and (card.id in self._used or self._is_applied(card)):
            return 0.0
        return _WORTH[expects] * _FADING ** min(20, self._shown.count(card.id))

    def _is_applied(self, card: Card) -> bool:
        if card.values:
            return all(f"{name} = {value}" in self._lines for name, value in card.values.items())
        lines = [line for line in card.diff.splitlines() if line[1:].strip()]
        added, removed = ({each[1:].strip() for each in lines if each[0] == m} for m in "+-")
        return (
            bool(added - removed) and added <= self._lines and not (removed - added) & self._lines
        )


def _earlier(history: History, current: int) -> tuple[list[str], set[str]]:
    """The cards that recent experiments were shown, and those that scored ones used."""
    recent = range(max(0, current - _REMEMBERED), current)
    seen = [
        each for id_ in recent for each in history.consulted.get(id_, ()) if each.kind == "card"
    ]
    scored = {
        id_ for id_ in recent if id_ in history.results and history.results[id_].score is not None
    }
    return (
        [each.id for each in seen if each.how == "shown"],
        {each.id for each in seen if each.how == "used" and each.experiment in scored},
    )


def _likeliest_names(code: str) -> list[str]:
    """A search takes only so many, so constants and compound names go first."""
    telling = sorted(telling_names(code), key=lambda name: (not name.isupper(), "_" not in name))
    return [*telling, *identifiers(code)]


def _mentions(card: Card, terms: Collection[str]) -> bool:
    own = [*card.words, *card.names, *goal_words(card.headline(code=True))]
    return any(term.lower() in terms for term in own)


def _reference(card: Card, *, code: bool) -> Reference:
    points: list[JsonValue] = [dict(point) for point in card.points[:_MOST_POINTS]]
    is_advice = card.header.expects == "gain"
    details: dict[str, JsonValue] = {"values": points} if points and is_advice else {}
    return Reference("card", card.id, card.title, card.headline(code=code), details)
