"""The embedded store keeps an index in one SQLite file: pages, links, full text and vectors."""

import glob
import json
import os
import shutil
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kapso.errors import InputError
from kapso.knowledge.pages import PageLink, WikiPage
from kapso.knowledge.stores.base import (
    VERSION,
    Filters,
    IndexEntry,
    IndexInfo,
    Matches,
    PageVersion,
    decode_pages,
    foreign_index,
    labels,
    newer_index,
)
from kapso.models.embeddings import Vector
from kapso.runtime.text_index import TABLES, Document, TextIndex

_APPLICATION_ID = 0x4B4B4731
_WAIT_SECONDS = 60
_STORED_FLOAT = np.dtype("<f2")
_SCHEMA = f"""
PRAGMA page_size = 16384;
{TABLES}
CREATE TABLE info (json TEXT NOT NULL);
CREATE TABLE pages (id TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE vectors (id TEXT PRIMARY KEY, numbers BLOB NOT NULL);
CREATE TABLE stamps (id TEXT PRIMARY KEY, fingerprint TEXT, origin TEXT) WITHOUT ROWID;
CREATE TABLE links (id TEXT, place INTEGER, edge TEXT, target TEXT, PRIMARY KEY (id, place))
    WITHOUT ROWID;
CREATE INDEX links_by_target ON links (target);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
"""
_WITH_IDS = "WHERE id IN (SELECT value FROM json_each(?))"


class EmbeddedStore:
    """The index in the file at `path`.

    A new or cleared index is built in a draft beside `path`, which then takes its place.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._table: _VectorTable | None = None
        if not is_missing_or_empty(self._path):
            self._check_format()

    def info(self) -> IndexInfo | None:
        if is_missing_or_empty(self._path):
            return None
        return IndexInfo.model_validate_json(self._rows("SELECT json FROM info")[0][0])

    def versions(self) -> dict[str, PageVersion]:
        links: dict[str, list[PageLink]] = {}
        rows = self._rows("SELECT id, edge, target FROM links ORDER BY id, place")
        for id_, edge, target in rows:
            links.setdefault(id_, []).append(PageLink(edge, target))
        return {
            id_: PageVersion(fingerprint, origin, tuple(links.get(id_, ())))
            for id_, fingerprint, origin in self._rows("SELECT * FROM stamps")
        }

    def write(
        self,
        info: IndexInfo,
        entries: Iterable[IndexEntry],
        removed: Collection[str],
        *,
        clear: bool,
    ) -> None:
        self._table = None
        if not clear and not is_missing_or_empty(self._path):
            with self._connection() as db:
                return _write(db, info, entries, removed)
        prefix = self._path.with_name(f".{self._path.name}.draft-")
        for killed in glob.glob(f"{glob.escape(str(prefix))}*"):
            Path(killed).unlink(missing_ok=True)
        draft = Path(f"{prefix}{token_hex(4)}")
        try:
            with closing(sqlite3.connect(draft)) as db:
                db.executescript(f"PRAGMA journal_mode = MEMORY; {_SCHEMA}")
                _write(db, info, entries, ())
            self._replace_with(draft)
        except sqlite3.Error as error:
            raise InputError(f"Cannot write {self._path}: {error}. Check the folder.") from None
        finally:
            draft.unlink(missing_ok=True)

    def pages(self, ids: Collection[str]) -> dict[str, WikiPage]:
        return decode_pages(self._rows(f"SELECT * FROM pages {_WITH_IDS}", json.dumps(list(ids))))

    def vectors(self, ids: Collection[str]) -> dict[str, Vector]:
        rows = self._rows(f"SELECT * FROM vectors {_WITH_IDS}", json.dumps(list(ids)))
        return {
            id_: np.frombuffer(numbers, _STORED_FLOAT).astype(np.float32) for id_, numbers in rows
        }

    def linking_to(self, id_: str, limit: int) -> list[tuple[str, str]]:
        query = "SELECT id, edge FROM links WHERE target = ? ORDER BY id, place LIMIT ?"
        return self._rows(query, id_, limit)

    def match_text(self, query: str, limit: int, filters: Filters = ()) -> Matches:
        if is_missing_or_empty(self._path):
            return []
        with self._connection() as db:
            hits = TextIndex(inside=db).search(query, limit, filters)
        return [(hit.key, hit.score) for hit in hits]

    def match_vector(self, vector: Vector, limit: int, filters: Filters = ()) -> Matches:
        if is_missing_or_empty(self._path):
            return []
        with self._connection() as db:
            db.execute("BEGIN")  # so that the count, the vectors and the labels agree
            (revision,) = db.execute("PRAGMA data_version").fetchone()
            if not self._table or self._table.revision != revision:
                self._table = None
                self._table = _VectorTable(db, revision, len(vector))
            return self._table.nearest(vector, limit, filters)

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = self._table = None

    def _rows(self, query: str, *values: object) -> list[Any]:
        if is_missing_or_empty(self._path):
            return []
        with self._connection() as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._current() as db:
                yield db
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot use the index {self._path}: {error}. "
                "If it is damaged, make it again with index_kg and force."
            ) from None

    def _current(self) -> sqlite3.Connection:
        """Return a connection to the file at the path, reconnecting if it has been replaced."""
        status = self._path.stat()
        if self._db is None or self._file != (status.st_dev, status.st_ino):
            self.close()
            self._check_format()
            self._db = sqlite3.connect(self._path, _WAIT_SECONDS, check_same_thread=False)
            self._db.execute("PRAGMA cache_size = -32000")  # KB: a large index's word lists
            self._file = (status.st_dev, status.st_ino)
        return self._db

    def _check_format(self) -> None:
        """Refuse a file that is not an index, or is a newer one.

        This reads only the header, which works even if the rest is locked or cut short.
        """
        try:
            address = f"{self._path.absolute().as_uri()}?mode=ro&immutable=1"
            with closing(sqlite3.connect(address, uri=True)) as db:
                db.execute("PRAGMA writable_schema = ON")
                (application,) = db.execute("PRAGMA application_id").fetchone()
                (version,) = db.execute("PRAGMA user_version").fetchone()
        except sqlite3.OperationalError as error:
            raise InputError(f"Cannot read the index {self._path}: {error}. Check it.") from None
        except sqlite3.DatabaseError:
            raise foreign_index(self._path) from None
        if application != _APPLICATION_ID:
            raise foreign_index(self._path)
        if version > VERSION:
            raise newer_index(self._path)

    def _replace_with(self, draft: Path) -> None:
        if not draft.exists():
            raise InputError(f"Another process is making {self._path}. Index again when it ends.")
        if self._path.exists():
            shutil.copymode(self._path, draft)
            # Reading undoes a write that was killed, or its journal would damage the new file.
            with suppress(InputError):
                self.info()
        Path(f"{self._path}-journal").unlink(missing_ok=True)
        os.replace(draft, self._path)


def is_missing_or_empty(path: Path) -> bool:
    """Return whether no index has been written at `path` yet."""
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def _write(
    db: sqlite3.Connection, info: IndexInfo, entries: Iterable[IndexEntry], removed: Collection[str]
) -> None:
    texts = TextIndex(inside=db)
    with db:
        db.execute("PRAGMA secure_delete = ON")  # people share the file, so leave no old text
        db.execute("BEGIN IMMEDIATE")
        for (written,) in db.execute("SELECT json FROM info").fetchall():
            info.check_follows(IndexInfo.model_validate_json(written))
        db.execute("DELETE FROM info")
        db.execute("INSERT INTO info VALUES (?)", [info.model_dump_json()])
        texts.remove(removed)
        for id_ in removed:
            _delete(db, id_)
        for entry in entries:
            page = entry.page
            _delete(db, page.id)
            _insert(db, entry)
            texts.add([Document(page.id, page.text, page.headline, labels(page))])
        db.execute("INSERT INTO texts (texts) VALUES ('optimize')")  # drops removed words


def _delete(db: sqlite3.Connection, id_: str) -> None:
    if db.execute("DELETE FROM stamps WHERE id = ?", [id_]).rowcount:
        for table in ("pages", "vectors", "links"):
            db.execute(f"DELETE FROM {table} WHERE id = ?", [id_])


def _insert(db: sqlite3.Connection, entry: IndexEntry) -> None:
    page = entry.page
    db.execute("INSERT INTO stamps VALUES (?, ?, ?)", [page.id, entry.fingerprint, entry.origin])
    db.execute("INSERT INTO pages VALUES (?, ?)", [page.id, json.dumps(page.to_dict())])
    links = [(page.id, place, *link) for place, link in enumerate(page.links)]
    db.executemany("INSERT INTO links VALUES (?, ?, ?, ?)", links)
    if entry.vector is not None:
        numbers = entry.vector.astype(_STORED_FLOAT).tobytes()
        db.execute("INSERT INTO vectors VALUES (?, ?)", [page.id, numbers])


class _VectorTable:
    """Every vector, in memory. A scan is exact, and quicker than a graph at this size."""

    def __init__(self, db: sqlite3.Connection, revision: int, dimensions: int) -> None:
        self.revision = revision
        self._texts = TextIndex(inside=db)
        self._masks: dict[str, NDArray[np.bool_]] = {}
        self._ids: list[str] = []
        (count,) = db.execute("SELECT count(*) FROM vectors").fetchone()
        self._matrix = np.empty((count, dimensions), np.float32)
        cursor = db.execute("SELECT * FROM vectors")
        while rows := cursor.fetchmany(4096):
            ids, numbers = zip(*rows, strict=True)
            block = np.frombuffer(b"".join(numbers), _STORED_FLOAT).reshape(len(ids), -1)
            self._matrix[len(self._ids) :][: len(ids)] = block
            self._ids += ids

    def nearest(self, vector: Vector, limit: int, filters: Filters) -> Matches:
        cosines = np.einsum("ij,j->i", self._matrix, vector)
        passing = np.ones(len(cosines), bool)
        for group in filters:
            passing &= np.any([self._mask(label) for label in group], axis=0)
        rows = np.flatnonzero(passing)
        if len(rows) > limit:
            rows = rows[np.argpartition(-cosines[rows], limit)[:limit]]
        matches = [(self._ids[row], float(cosines[row])) for row in rows]
        return sorted(matches, key=lambda match: (-match[1], match[0]))

    def _mask(self, label: str) -> NDArray[np.bool_]:
        """Return for each row whether its page has `label`."""
        if label not in self._masks:
            members = set(self._texts.labelled(label))
            self._masks[label] = np.array([id_ in members for id_ in self._ids], bool)
        return self._masks[label]
