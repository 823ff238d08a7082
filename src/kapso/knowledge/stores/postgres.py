"""This store keeps an index in one schema of PostgreSQL with pgvector.

Each write is one transaction. PostgreSQL's own text ranking ignores how rare a word is, and reads
every page that has it. So this store keeps BM25's postings packed in a table, fetches those of a
query, and sums them in Python. Vectors are scanned, which is exact under any filter, and leaves no
graph to build.
"""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kapso.config import KnowledgeSettings, with_variables
from kapso.errors import InputError, KapsoError
from kapso.knowledge.pages import WikiPage
from kapso.knowledge.stores.base import (
    VERSION,
    Filters,
    IndexEntry,
    IndexInfo,
    Matches,
    PageVersion,
    batches,
    decode_pages,
    decode_versions,
    labels,
)
from kapso.models.embeddings import Vector
from kapso.runtime.extras import require
from kapso.runtime.text_index import TITLE_WEIGHT, query_words, words
from kapso.text import one_line

if TYPE_CHECKING:
    from psycopg import Connection
    from psycopg.sql import Composed


_LONGEST_TERM = 200
_POSTING = np.dtype([("row", ">i4"), ("weight", ">i2")])
_VACUUM_FROM = 500
_COPIED = ("text",) * 5 + ("text[]",) * 3 + ("text", "int4[]", "int4", "vector")


class PostgresStore:
    """The index in the schema `namespace`. Its statements are in `postgres.sql`."""

    def __init__(self, settings: KnowledgeSettings, namespace: str) -> None:
        require("postgres", "An index in PostgreSQL", "psycopg", "pgvector")
        self._url = with_variables(settings.postgres_url, "knowledge.postgres_url")
        self._namespace = namespace
        self._db: Connection[tuple[Any, ...]] | None = None

    def info(self) -> IndexInfo | None:
        for version, body in self._rows("info"):
            if version > VERSION:
                raise InputError("This index in PostgreSQL is from a newer Kapso. Upgrade Kapso.")
            return IndexInfo.model_validate_json(body)
        return None

    def versions(self) -> dict[str, PageVersion]:
        return decode_versions(self._rows("versions"))

    def write(
        self,
        info: IndexInfo,
        entries: Iterable[IndexEntry],
        removed: Collection[str],
        *,
        clear: bool,
    ) -> None:
        self.info()  # refuses a newer format
        with self._session() as db:
            with db.transaction():
                count = self._stage(db, entries)
                db.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [self._namespace])
                found = db.execute("SELECT to_regclass(%s)", [f"{self._namespace}.info"]).fetchone()
                is_new = clear or found == (None,)
                if is_new:
                    db.execute(self._sql("tables"))
                else:
                    info.check_follows(self.info())
                db.execute(self._sql("stage_removals"), [list(removed)])
                db.execute(self._sql("apply"), prepare=False)
                db.execute(self._sql("set_info"), [VERSION, info.model_dump_json()])
                if is_new:  # much quicker over full tables than row by row
                    db.execute(self._sql("indexes"))
            if count >= _VACUUM_FROM:
                db.execute(self._sql("vacuum"))

    def pages(self, ids: Collection[str]) -> dict[str, WikiPage]:
        return decode_pages(self._rows("pages", [list(ids)]))

    def vectors(self, ids: Collection[str]) -> dict[str, Vector]:
        return {id_: each.to_numpy() for id_, each in self._rows("vectors", [list(ids)])}

    def linking_to(self, id_: str, limit: int) -> list[tuple[str, str]]:
        return self._rows("linking_to", [id_, max(limit, 0)])

    def match_text(self, query: str, limit: int, filters: Filters = ()) -> Matches:
        groups = [_labels(group) for group in filters]
        wanted = [name for group in groups for name in group]
        asked = {"words": _terms(" ".join(query_words(query))), "labels": wanted}
        best = _bm25(self._rows("postings", asked), groups, limit)
        ids = dict(self._rows("ids", [list(best)]))
        return [(ids[row], score) for row, score in best.items() if row in ids]

    def match_vector(self, vector: Vector, limit: int, filters: Filters = ()) -> Matches:
        return self._rows("match_vector", {"vector": vector, "limit": max(limit, 0)}, filters)

    def close(self) -> None:
        if self._db:
            self._db.close()

    def _stage(self, db: "Connection[Any]", entries: Iterable[IndexEntry]) -> int:
        """Copy `entries` to a temporary table, and return their number.

        Embedding is slow, so the index itself is not touched until all entries are there.
        """
        db.execute(self._sql("stage"))
        count = 0
        for batch in batches(entries):
            with db.cursor().copy(self._sql("copy")) as copy:
                copy.set_types(_COPIED)
                for entry in batch:
                    copy.write_row(_row(entry))
            count += len(batch)
        return count

    def _rows(self, name: str, values: Any = None, filters: Filters = ()) -> list[Any]:
        """Run the statement called `name`, and return its rows. Reconnect once if need be."""
        from psycopg import errors

        if filters:
            values = values | {f"group{n}": _labels(group) for n, group in enumerate(filters)}
        query = self._sql(name, len(filters))
        with self._session() as db:
            try:
                return db.execute(query, values, binary=True).fetchall()
            except errors.UndefinedTable:  # nothing is written yet
                return []
            except errors.OperationalError:
                if not db.broken:
                    raise
        with self._session() as db:  # the server was restarted, or dropped an idle connection
            return db.execute(query, values, binary=True).fetchall()

    def _sql(self, name: str, groups: int = 0) -> "Composed":
        from psycopg.sql import SQL, Identifier, Placeholder

        tests = [SQL("labels && {}").format(Placeholder(f"group{n}")) for n in range(groups)]
        filters = SQL(" AND ").join([SQL("true"), *tests])
        return SQL(_statements()[name]).format(s=Identifier(self._namespace), filters=filters)

    @contextmanager
    def _session(self) -> "Iterator[Connection[tuple[Any, ...]]]":
        import psycopg

        try:
            if self._db is None or self._db.closed:
                self._db = _connect(self._url)
            yield self._db
        except psycopg.Error as error:
            said = one_line(str(error), 300)
            raise KapsoError(
                f"PostgreSQL: {said}. Check knowledge.postgres_url and the server."
            ) from None


def _connect(url: str) -> "Connection[tuple[Any, ...]]":
    import psycopg
    from pgvector.psycopg import register_vector

    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        given = {"host": "@"}
    # Messages would quote it, and an @ in the host is the end of a password.
    if "@" in str(given.get("host")) or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
        raise InputError(
            "knowledge.postgres_url is not an address. Write it as "
            "postgresql://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded."
        )
    options: dict[str, Any] = {"connect_timeout": 10, "client_encoding": "utf8", **given}
    db = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    try:
        db.execute("SET jit = off")  # compiling a search takes far longer than running it
        if db.execute("SELECT to_regtype('vector')").fetchone() == (None,):
            with db.transaction():
                db.execute("SELECT pg_advisory_xact_lock(hashtext('kapso'))")
                db.execute("CREATE EXTENSION IF NOT EXISTS vector")
        register_vector(db)
    except psycopg.Error as error:
        db.close()
        raise KapsoError(
            f"This database lacks pgvector ({one_line(str(error))}). "
            "Install it, and have an administrator run: CREATE EXTENSION vector"
        ) from None
    return db


@cache
def _statements() -> Mapping[str, str]:
    """Return the statements of `postgres.sql` by name."""
    parts = re.split(r"(?m)^-- name: (\w+)\n", Path(__file__).with_suffix(".sql").read_text())
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def _row(entry: IndexEntry) -> Sequence[object]:
    page = entry.page
    counts = Counter(_terms(page.text))
    counts.update(_terms(page.headline) * TITLE_WEIGHT)
    stored = (json.dumps(page.links), json.dumps(page.to_dict()))
    links = ([link.target for link in page.links], [link.edge for link in page.links])
    searched = (_labels(labels(page)), " ".join(counts), list(counts.values()), counts.total())
    return (page.id, entry.fingerprint, entry.origin, *stored, *links, *searched, entry.vector)


def _bm25(found: list[tuple[str, bytes, int]], groups: Filters, limit: int) -> dict[int, float]:
    """Return the best rows with their scores, among those that pass the `groups` of labels.

    Each of `found` is a term, its packed postings and the number of all pages.
    """
    postings = {term: np.frombuffer(packed, _POSTING) for term, packed, _ in found if packed}
    scores = np.zeros(1 + max((each["row"].max() for each in postings.values()), default=0))
    for each in postings.values():
        rarity = math.log(1 + (found[0][2] - len(each) + 0.5) / (len(each) + 0.5))
        scores[each["row"]] += each["weight"] * (rarity / 10_000)
    for group in groups:
        passes = np.zeros(len(scores), bool)
        for name in postings.keys() & group:
            passes[postings[name]["row"]] = True
        scores *= passes
    rows = np.flatnonzero(scores)
    if len(rows) > limit:
        rows = rows[np.argpartition(-scores[rows], limit)[: max(limit, 0)]]
    return {int(row): float(scores[row]) for row in sorted(rows, key=lambda r: (-scores[r], r))}


def _labels(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name[:_LONGEST_TERM] for name in names))


def _terms(text: str) -> list[str]:
    """Return the words of `text` in lower case and without accents, whatever the locale."""
    if not text.isascii():
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return [word[:_LONGEST_TERM].lower() for word in words(text)]
