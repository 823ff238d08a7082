"""This module says what a store must do: keep the pages of an index, and find candidates.

All ranking is done above the store, so results are alike whichever store is used.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeVar

from kapso.errors import InputError
from kapso.knowledge.pages import PageLink, WikiPage, folded
from kapso.models.embeddings import Vector
from kapso.record import Record
from kapso.runtime.registry import Registry

VERSION = 1
_BATCH = 500

T = TypeVar("T")


class IndexInfo(Record):
    """The settings of an index. They are written with its pages, in the same transaction."""

    search_type: str
    embedding_model: str | None
    """None if the index has full text alone."""
    dimensions: int | None

    def check_follows(self, written: "IndexInfo | None") -> None:
        """Raise `InputError` if the index was `written` with another embedding model.

        Vectors of two models must never lie side by side.
        """
        if written and written.embedding_model != self.embedding_model:
            raise InputError("Another process gave this index another model. Index again.")


class PageVersion(NamedTuple):
    """What indexing needs to know about a stored page, to tell whether to write it again."""

    fingerprint: str
    origin: str
    """Which folder or graph it came from."""
    links: tuple[PageLink, ...]


@dataclass(frozen=True)
class IndexEntry:
    """A page to write to a store.

    The store keeps `page.to_dict()`, indexes `page.headline` and `page.text`, and filters by
    `labels(page)`.
    """

    page: WikiPage
    fingerprint: str
    origin: str
    vector: Vector | None
    """Of length 1, in float32. None only when the index has no embedding model."""


Filters = Sequence[Sequence[str]]
"""A page passes if it has at least one label of every group."""

Matches = list[tuple[str, float]]
"""Ids with their scores, the highest first."""


class KnowledgeStore(Protocol):
    """The storage of one index. Calls may come from any thread, but one at a time.

    Each call sees the latest write, whichever process made it. Ids that the store lacks are left
    out of answers. A failure is a `KapsoError` that names the cause, and never a password.
    """

    def info(self) -> IndexInfo | None:
        """Return the index's settings, or None before the first write. Every search asks this."""

    def versions(self) -> dict[str, PageVersion]:
        """Return the version of every page, by id."""
        ...

    def write(
        self,
        info: IndexInfo,
        entries: Iterable[IndexEntry],
        removed: Collection[str],
        *,
        clear: bool,
    ) -> None:
        """Write `entries` and delete the `removed` ids: all or nothing, also if `entries` raises.

        An entry replaces the page that has its id. `clear` first empties this index, and no other.
        Only then may `info.dimensions` change.
        """

    def pages(self, ids: Collection[str]) -> dict[str, WikiPage]:
        """Return the pages that have these ids."""
        ...

    def vectors(self, ids: Collection[str]) -> dict[str, Vector]:
        """Return the vectors of the pages that have these ids."""
        ...

    def linking_to(self, id_: str, limit: int) -> list[tuple[str, str]]:
        """Return the id and the edge of the pages that link to `id_`, in order of id."""

    def match_text(self, query: str, limit: int, filters: Filters = ()) -> Matches:
        """Return the pages with any word of the plain text `query`, by stem. Scores are above 0."""

    def match_vector(self, vector: Vector, limit: int, filters: Filters = ()) -> Matches:
        """Return the pages nearest to `vector`, with their cosines."""

    def close(self) -> None:
        """Close the store's connections."""
        ...


StoreFactory: Registry[KnowledgeStore] = Registry(
    "knowledge store",
    "kapso.knowledge_stores",
    {
        "postgres": "kapso.knowledge.stores.postgres:PostgresStore",
        "neo4j_weaviate": "kapso.knowledge.stores.neo4j_weaviate:Neo4jWeaviateStore",
    },
)
"""Server stores. Each is made as `Store(settings: KnowledgeSettings, namespace: str)`."""


def label(kind: Literal["type", "domain"], name: str) -> str:
    """Return the label by which pages are filtered for a type or a domain.

    `Fine_Tuning`, `fine-tuning` and `fine tuning` are one domain.
    """
    return f"{kind}:{''.join(folded(name).split())}"


def labels(page: WikiPage) -> list[str]:
    """Return the labels of the page's type and domains."""
    return sorted({label("type", page.page_type), *(label("domain", d) for d in page.domains)})


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Split `items` into lists that are small enough for one request to a server."""
    rest = iter(items)
    return iter(lambda: list(islice(rest, _BATCH)), [])


def decode_pages(rows: Iterable[tuple[str, str]]) -> dict[str, WikiPage]:
    """Return the pages in `rows`, each of which is an id and the JSON of `page.to_dict()`."""
    return {id_: WikiPage.from_dict(json.loads(page)) for id_, page in rows}


def decode_versions(rows: Iterable[tuple[str, str, str, str]]) -> dict[str, PageVersion]:
    """Return the versions in `rows`: each an id, a fingerprint, an origin and JSON links."""
    return {
        id_: PageVersion(fingerprint, origin, tuple(PageLink(*link) for link in json.loads(links)))
        for id_, fingerprint, origin, links in rows
    }


def newer_index(path: Path) -> InputError:
    """Return the error for an index in a format that this Kapso does not know yet."""
    return InputError(f"The index {path} was made by a newer Kapso. Upgrade Kapso.")


def foreign_index(path: Path) -> InputError:
    """Return the error for a file that is not an index."""
    return InputError(f"{path} is not a Kapso index. Name another file, and make it with index_kg.")
