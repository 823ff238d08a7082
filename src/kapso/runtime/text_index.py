"""The text index searches documents by their words, with SQLite's FTS5, stemming and BM25.

This module also says how any text is split into words.
"""

import json
import re
import sqlite3
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import accumulate, filterfalse
from pathlib import Path
from typing import Self

from kapso.errors import InputError

_APPLICATION, _VERSION = 0x4B545831, 1
_MOST_WORDS = 64
_MOST_SCORED = 3000
TITLE_WEIGHT = 3
_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])")
_UNSPACED_PAIR = re.compile(r"(?=([\u3040-\u30ff\u3400-\u9fff]{2}))")
_STOP_WORDS = frozenset(
    """a about all also am an and any anyone anything are as at be been being between both but by
    can could did do does each for from had has have how i if in into is it its may me might must my
    not of on or other our should so some such than that the their them then there these they this
    those to upon us very was we were what when where whether which while who whose why will with
    would you your""".split()  # noqa: SIM905
)
GOAL_WORDS = _STOP_WORDS | frozenset(
    """without most least more less much many only under over above below per out use using used
    make makes get keep keeping possible maximize maximise minimize minimise optimize optimise
    improve increase decrease reduce raise lower higher better best good find tune change edit write
    build reach achieve score metric target goal task problem code file function program script
    solution repository evaluate evaluator evaluation print prints printed return returns value
    values constant constants parameter parameters result results set step
    experiment""".split()  # noqa: SIM905
)
"""Words that any goal may have, and which so do not tell one goal from another."""
TABLES = """
CREATE TABLE IF NOT EXISTS keys (row INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE);
CREATE VIRTUAL TABLE IF NOT EXISTS texts USING fts5(title, body, tokenize='porter unicode61');
CREATE TABLE IF NOT EXISTS labels (row INTEGER, label TEXT, PRIMARY KEY (row, label)) WITHOUT ROWID;
"""
_SCHEMA = f"""
BEGIN;
{TABLES}
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_SEARCH = f"""
SELECT key, -cost FROM keys JOIN (
    SELECT rowid AS row, bm25(texts, {TITLE_WEIGHT}, 1.0) AS cost FROM texts
    WHERE texts MATCH ? {{}} ORDER BY cost, rowid DESC LIMIT ?
) USING (row) ORDER BY cost, row DESC
"""
_COUNT = "SELECT count(*) FROM texts WHERE texts MATCH ?"
_ANY_MATCH = "SELECT 1 FROM texts WHERE texts MATCH ? LIMIT 1"
_ALSO_MATCHING = "AND +rowid IN (SELECT rowid FROM texts WHERE texts MATCH ?)"
_LABELLED = """
AND EXISTS (
    SELECT 1 FROM labels WHERE row = texts.rowid AND +label IN (SELECT value FROM json_each(?))
)
"""


@dataclass(frozen=True)
class Document:
    """A text to index, under a unique key."""

    key: str
    body: str
    title: str = ""
    """Words that count for more than those of the body."""
    labels: Sequence[str] = ()
    """What a search can be narrowed to."""


@dataclass(frozen=True)
class Hit:
    """The key of a document that matches, with its score."""

    key: str
    score: float
    """Positive; higher is better. Comparable within one search."""


class TextIndex:
    """A full-text index in memory, in the file at `path`, or `inside` another database.

    Each change is one transaction. A database that is given as `inside` must have `TABLES`, and its
    owner commits. Only one thread may use an index at a time.
    """

    def __init__(
        self, path: Path | None = None, *, inside: sqlite3.Connection | None = None
    ) -> None:
        self._change: AbstractContextManager[object] = nullcontext()
        if inside:
            self._db = inside
            return
        try:
            self._db = self._change = sqlite3.connect(path or ":memory:", check_same_thread=False)
            mark = self._db.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            tables = [name for (name,) in self._db.execute("SELECT name FROM sqlite_master")]
            if tables and mark != (_APPLICATION, _VERSION):
                self._db.close()
                raise sqlite3.DatabaseError("it has another format")
            if "labels" not in tables:
                self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot open {path} as a text index: {error}. Check the path, or upgrade Kapso."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database."""
        self._db.close()

    def add(self, documents: Iterable[Document]) -> None:
        """Index `documents`. Each replaces the document that has its key."""
        with self._change:
            for document in documents:
                self._remove(document.key)
                added = self._db.execute("INSERT INTO keys (key) VALUES (?)", [document.key])
                self._db.execute(
                    "INSERT INTO texts (rowid, title, body) VALUES (?, ?, ?)",
                    [
                        added.lastrowid,
                        *(" ".join(words(t)) for t in (document.title, document.body)),
                    ],
                )
                self._db.executemany(
                    "INSERT OR IGNORE INTO labels VALUES (?, ?)",
                    [(added.lastrowid, label) for label in document.labels],
                )

    def remove(self, keys: Iterable[str]) -> None:
        """Remove the documents that have these keys, if there are any."""
        with self._change:
            for key in keys:
                self._remove(key)

    def search(
        self, query: str, limit: int = 10, labels: Sequence[Sequence[str]] = ()
    ) -> list[Hit]:
        """Return the documents with any word of the plain text `query`: best first, then newest.

        With groups of `labels`, a document needs at least one label of each group.
        """
        wanted = query_words(query)
        if not wanted or limit < 1:
            return []
        narrowing = [(_LABELLED, json.dumps(list(group))) for group in labels]
        rarest = self._rarest(wanted, max(_MOST_SCORED, 10 * limit))
        if len(rarest) < len(wanted):
            hits = self._best(wanted, limit, [(_ALSO_MATCHING, _any_of(rarest)), *narrowing])
            if len(hits) == limit:
                return hits
        return self._best(wanted, limit, narrowing)

    def has_word(self, word: str) -> bool:
        """Return whether any document has `word`. This is far quicker than a search."""
        return bool(self._db.execute(_ANY_MATCH, [_any_of(words(word) or [""])]).fetchone())

    def labelled(self, label: str) -> list[str]:
        """Return the keys of the documents that have `label`."""
        rows = self._db.execute(
            "SELECT key FROM labels JOIN keys USING (row) WHERE label = ?", [label]
        )
        return [key for (key,) in rows]

    def _best(self, wanted: list[str], limit: int, narrowing: list[tuple[str, str]]) -> list[Hit]:
        """Run the search. Each of `narrowing` is a further SQL condition with its value."""
        statement = _SEARCH.format("".join(test for test, _ in narrowing))
        values = [_any_of(wanted), *(value for _, value in narrowing), limit]
        return [Hit(key, score) for key, score in self._db.execute(statement, values)]

    def _rarest(self, wanted: list[str], enough: int) -> list[str]:
        """Return the rarest of the `wanted` words that together have `enough` matches.

        A document with none of them is seldom among the best, so a large index need not score it.
        """
        if (self._db.execute("SELECT max(row) FROM keys").fetchone()[0] or 0) <= enough:
            return wanted
        counts = {word: self._db.execute(_COUNT, [f'"{word}"']).fetchone()[0] for word in wanted}
        rising = sorted(wanted, key=counts.__getitem__)
        return rising[: 1 + bisect_left([*accumulate(map(counts.__getitem__, rising))], enough)]

    def _remove(self, key: str) -> None:
        if row := self._db.execute("SELECT row FROM keys WHERE key = ?", [key]).fetchone():
            self._db.execute("DELETE FROM keys WHERE row = ?", row)
            self._db.execute("DELETE FROM texts WHERE rowid = ?", row)
            self._db.execute("DELETE FROM labels WHERE row = ?", row)


def count_shared_words(texts: Mapping[str, str], wanted: Iterable[str]) -> Counter[str]:
    """Count how many of the `wanted` words each of `texts` has, by its key. Words match by stem."""
    with TextIndex() as index:
        index.add(Document(key, text) for key, text in texts.items())
        return Counter(hit.key for word in wanted for hit in index.search(word, len(texts)))


def _any_of(wanted: list[str]) -> str:
    return " OR ".join(f'"{word}"' for word in wanted)


def query_words(query: str) -> list[str]:
    """Return the distinct words of `query` in lower case.

    Stop words such as `the` are left out, unless there are no others.
    """
    every = list(dict.fromkeys(word.lower() for word in words(query)))
    return ([word for word in every if word not in _STOP_WORDS] or every)[:_MOST_WORDS]


def rough_stems(text: str) -> list[str]:
    """Return a crude stem of each word but the stop words, to compare texts without an index."""
    every = _WORD.findall(text.casefold())
    return [word.removesuffix("s")[:6] for word in every if word not in _STOP_WORDS]


def words(text: str) -> list[str]:
    """Split `text` into words, and add the parts that people search for.

    `parseRow` also gives `parse` and `Row`. Chinese or Japanese text also gives each pair of its
    characters.
    """
    whole = _WORD.findall(text := unicodedata.normalize("NFC", text))
    mixed = [word for word in filterfalse(str.islower, whole) if _HUMP.search(word)]
    pairs = [] if text.isascii() else _UNSPACED_PAIR.findall(text)
    return whole + [part for word in mixed for part in _HUMP.split(word)] + pairs
