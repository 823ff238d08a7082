"""The catalog searches the cards at one commit of the bank, with an index that it caches."""

import os
import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from kapso.errors import InputError
from kapso.files import replacing
from kapso.lessons.bank import CACHE, Bank
from kapso.lessons.cards import Card, Scope, required_labels
from kapso.lessons.keywords import goal_words
from kapso.runtime.text_index import Document, TextIndex

_SUFFIX = ".v1.sqlite"
_INDEXES_KEPT = 3
_TERMS_IN_A_SEARCH, _MOST_TERMS = 60, 600
_LIVE, _RETIRED = "live", "retired"
ANY = "0any"
"""A term that every card has."""


class Catalog:
    """The cards of the bank at the commit `head`, whatever is committed later."""

    def __init__(self, bank: Bank, head: str | None) -> None:
        self.bank, self.head = bank, head
        self._cards: dict[str, Card | None] = {}
        with bank.readable():
            self._index = self._cached() or self._fill(TextIndex(), None)

    def close(self) -> None:
        """Close the index."""
        self._index.close()

    def card(self, id_: str) -> Card | None:
        """Return the card with that id, or None if there is none."""
        if id_ not in self._cards:
            with self.bank.readable():
                self._cards[id_] = self.bank.card(self.head, id_)
        return self._cards[id_]

    def search(
        self, terms: Sequence[str], scope: Scope, limit: int, *, retired: bool = False
    ) -> list[Card]:
        """Return the cards in `scope` that share terms, either the live or the retired ones.

        The most alike come first, and then active ones and gains.
        """
        wanted = list(filter(self._index.has_word, _tokens(terms)[:_MOST_TERMS]))
        labels = [[_RETIRED if retired else _LIVE], *required_labels(scope)]
        scores: Counter[str] = Counter()
        for start in range(0, len(wanted), _TERMS_IN_A_SEARCH):
            query = " ".join(wanted[start : start + _TERMS_IN_A_SEARCH])
            hits = self._index.search(query, 4 * limit, labels)
            scores.update({hit.key: hit.score for hit in hits})
        return [card for id_, _ in scores.most_common(limit) if (card := self.card(id_))]

    def _cached(self) -> TextIndex | None:
        """Open the cached index. None if it cannot be used, as in a bank that may only be read."""
        if self.head is None:
            return None
        file = self.bank.home / CACHE / f"{self.head}{_SUFFIX}"
        try:
            if not file.exists():
                self._build(file)
            index = _open_index(file)
        except (OSError, sqlite3.DatabaseError):
            shutil.rmtree(file.parent, ignore_errors=True)
            return None
        return index

    def _build(self, file: Path) -> None:
        """Write the index to `file`, from the latest index and the cards changed since."""
        others = sorted(file.parent.glob(f"*{_SUFFIX}"), key=os.path.getmtime, reverse=True)
        latest = next((each for each in others if _head_of(each) in self.bank.git), None)
        with replacing(file) as draft:
            if latest:
                shutil.copyfile(latest, draft)
            with _open_index(draft) as index:
                self._fill(index, _head_of(latest) if latest else None)
        for old in others[_INDEXES_KEPT - 1 :]:
            with suppress(OSError):
                old.unlink()

    def _fill(self, index: TextIndex, since: str | None) -> TextIndex:
        """Bring an index of the commit `since` up to the head, and return it."""
        ids = self.bank.changed_cards(since, self.head)
        index.remove(ids if since else ())
        index.add(_document(card) for id_ in ids if (card := self.bank.card(self.head, id_)))
        return index


def prepare_serving(bank: Bank) -> None:
    """Commit a person's edits and build the index, so that the next campaign need not."""
    with bank.writing():
        Catalog(bank, bank.head).close()


def _open_index(file: Path) -> TextIndex:
    try:
        index = TextIndex(file)
    except InputError as error:
        raise sqlite3.DatabaseError(str(error)) from None
    index.has_word(ANY)  # which fails on a damaged file
    return index


def _head_of(file: Path) -> str:
    return file.name.removesuffix(_SUFFIX)


def _document(card: Card) -> Document:
    """Return what is indexed of a card. Active cards match more strongly, gains in more terms."""
    names = card.names if card.header.expects == "gain" else card.names[: len(card.names) // 2 + 1]
    said = goal_words(f"{card.title} {card.header.error or ''} {card.prose[:400]}")
    text = " ".join(_tokens([ANY, *names, *card.words, *said]))
    labels = [_RETIRED if card.status == "retired" else _LIVE, *card.labels]
    body, title = ("", text) if card.status == "active" else (text, "")
    return Document(card.id, body, title, labels)


def _tokens(terms: Iterable[str]) -> list[str]:
    """Drop the underscores, so that the index does not split a name into words."""
    return list(dict.fromkeys(term.lower().replace("_", "") for term in terms))
