"""The one text index: SQLite's FTS5, with Porter stemming and BM25."""

import re
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kapso.errors import InputError

_APPLICATION, _VERSION = 0x4B545831, 1
_MOST_WORDS = 64
_TITLE_WEIGHT = 3.0
_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])")
_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS keys (row INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE);
CREATE VIRTUAL TABLE IF NOT EXISTS texts USING fts5(title, body, tokenize='porter unicode61');
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_SEARCH = f"""
SELECT key, -cost FROM keys JOIN (
    SELECT rowid AS row, bm25(texts, {_TITLE_WEIGHT}, 1.0) AS cost FROM texts WHERE texts MATCH ?
    ORDER BY cost, rowid DESC LIMIT ?
) USING (row) ORDER BY cost, row DESC
"""


@dataclass(frozen=True)
class Document:
    key: str
    body: str
    title: str = ""
    """Its words count for more."""


@dataclass(frozen=True)
class Hit:
    key: str
    score: float
    """Positive; higher is better. Comparable within one search."""


class TextIndex:
    """In memory, or in the file at `path`. Each change is one transaction."""

    def __init__(self, path: Path | None = None) -> None:
        try:
            self._db = sqlite3.connect(path or ":memory:")
            mark = self._db.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                self._db.executescript(_SCHEMA)
            elif mark != (_APPLICATION, _VERSION):
                self._db.close()
                raise sqlite3.DatabaseError("it has another format")
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot open {path} as a text index: {error}. Check the path, or upgrade Kapso."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def add(self, documents: Iterable[Document]) -> None:
        """A document replaces the one that has its key."""
        with self._db:
            for document in documents:
                self._remove(document.key)
                added = self._db.execute("INSERT INTO keys (key) VALUES (?)", [document.key])
                self._db.execute(
                    "INSERT INTO texts (rowid, title, body) VALUES (?, ?, ?)",
                    [
                        added.lastrowid,
                        *(" ".join(_words(t)) for t in (document.title, document.body)),
                    ],
                )

    def remove(self, keys: Iterable[str]) -> None:
        with self._db:
            for key in keys:
                self._remove(key)

    def search(self, query: str, limit: int = 10) -> list[Hit]:
        """Documents with any word of the plain text `query`: the best first, then the newest."""
        words = list(dict.fromkeys(word.lower() for word in _words(query)))[:_MOST_WORDS]
        if not words or limit < 1:
            return []
        rows = self._db.execute(_SEARCH, [" OR ".join(f'"{word}"' for word in words), limit])
        return [Hit(key, score) for key, score in rows]

    def _remove(self, key: str) -> None:
        if row := self._db.execute("SELECT row FROM keys WHERE key = ?", [key]).fetchone():
            self._db.execute("DELETE FROM keys WHERE row = ?", row)
            self._db.execute("DELETE FROM texts WHERE rowid = ?", row)


def _words(text: str) -> list[str]:
    """`parseRow` is found by `parserow` and by `parse row`."""
    words = _WORD.findall(text)
    return words + [part for word in words if _HUMP.search(word) for part in _HUMP.split(word)]
