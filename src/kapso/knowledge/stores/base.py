"""Where an index lives. A store keeps pages and finds candidates; all ranking is done above it."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeVar

from pydantic import Field

from kapso.config import KnowledgeSettings
from kapso.errors import InputError
from kapso.knowledge.pages import PageLink, WikiPage, folded
from kapso.record import Record
from kapso.runtime.registry import Registry

if TYPE_CHECKING:
    from kapso.models.embeddings import Vector

EMBEDDED = "embedded"
VERSION = 1
_LARGEST_POINTER = 4096
_BATCH = 500

T = TypeVar("T")


class IndexInfo(Record):
    """Written with the pages, in the same transaction."""

    search_type: str
    embedding_model: str | None
    """None: full text alone."""
    dimensions: int | None

    def check_follows(self, written: "IndexInfo | None") -> None:
        """Vectors of two models must never lie side by side."""
        if written and written.embedding_model != self.embedding_model:
            raise InputError("Another process gave this index another model. Index again.")


class PageVersion(NamedTuple):
    """What indexing again needs to know of a page."""

    fingerprint: str
    origin: str
    """Which folder or graph it came from."""
    links: tuple[PageLink, ...]


@dataclass(frozen=True)
class IndexEntry:
    """Keep `page.to_dict()`, index `page.headline` and `page.text`, filter by `labels(page)`."""

    page: WikiPage
    fingerprint: str
    origin: str
    vector: "Vector | None"
    """Of length 1, in float32. None only when the index has no embedding model."""


Filters = Sequence[Sequence[str]]
"""A page passes if it has at least one label of every group."""

Matches = list[tuple[str, float]]
"""Ids with their scores, the highest first."""


class KnowledgeStore(Protocol):
    """One index. Calls may come from any thread, but one at a time.

    Each call sees the latest write, whichever process made it. Ids that the store lacks are left
    out of answers. A failure is a `KapsoError` that names the cause, and never a password.
    """

    def info(self) -> IndexInfo | None:
        """None until the first write. It is asked before every search."""
        ...

    def stamps(self) -> dict[str, PageVersion]: ...

    def write(
        self,
        info: IndexInfo,
        entries: Iterable[IndexEntry],
        removed: Collection[str],
        *,
        clear: bool,
    ) -> None:
        """All or nothing, also if `entries` raises. An entry replaces the page that has its id.

        `clear` first empties this index, and no other. Only then may `info.dimensions` change.
        """
        ...

    def pages(self, ids: Collection[str]) -> dict[str, WikiPage]: ...

    def vectors(self, ids: Collection[str]) -> "dict[str, Vector]": ...

    def linking_to(self, id_: str, limit: int) -> list[tuple[str, str]]:
        """The id and the edge of the pages that link to `id_`, in order of id."""
        ...

    def match_text(self, query: str, limit: int, filters: Filters = ()) -> Matches:
        """Pages with any word of the plain text `query`, by stem. Scores are positive."""
        ...

    def match_vector(self, vector: "Vector", limit: int, filters: Filters = ()) -> Matches:
        """The nearest pages, with their cosines."""
        ...

    def close(self) -> None: ...


StoreFactory: Registry[KnowledgeStore] = Registry(
    "knowledge store",
    "kapso.knowledge_stores",
    {
        "postgres": "kapso.knowledge.stores.postgres:PostgresStore",
        "neo4j_weaviate": "kapso.knowledge.stores.neo4j_weaviate:Neo4jWeaviateStore",
    },
)
"""Server stores. Each is made as `Store(settings: KnowledgeSettings, namespace: str)`."""


class IndexPointer(Record):
    """The `.index` file of a server store. The address and the password stay in the config."""

    format: Literal["kapso-index"] = "kapso-index"
    version: int = VERSION
    store: str
    namespace: str = Field(pattern=r"^kapso_[0-9a-f]{16}$")
    """Safe as the name of a schema, a label or a collection."""


def label(kind: Literal["type", "domain"], name: str) -> str:
    """`Fine_Tuning`, `fine-tuning` and `fine tuning` are one domain."""
    return f"{kind}:{''.join(folded(name).split())}"


def labels(page: WikiPage) -> list[str]:
    return sorted({label("type", page.page_type), *(label("domain", d) for d in page.domains)})


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, _BATCH)), [])


def open_store(path: Path, settings: KnowledgeSettings) -> KnowledgeStore:
    """The store of an existing `.index` file, whatever `settings.store` says."""
    return _store(path, read_pointer(path), settings)


def store_to_write(
    path: Path, settings: KnowledgeSettings, *, force: bool
) -> tuple[KnowledgeStore, IndexPointer | None]:
    """The store, and the pointer to save at `path` once the write is done, if it is a new one.

    An index stays in the store that it is in, unless `force` moves it to a configured server.
    """
    is_new = not path.exists() or (path.is_file() and not path.stat().st_size)
    pointer = None if is_new else read_pointer(path)
    if not is_new:
        present = _store(path, pointer, settings)  # refuses a file that is not ours to replace
        if not force or settings.store in (EMBEDDED, pointer and pointer.store):
            return present, None
        present.close()
    pointer = None
    if settings.store != EMBEDDED:
        pointer = IndexPointer(store=settings.store, namespace=f"kapso_{token_hex(8)}")
    return _store(path, pointer, settings), pointer


def read_pointer(path: Path) -> IndexPointer | None:
    """None for an embedded index."""
    try:
        # SQLite's files are larger. Closing one here would drop this process's locks on it.
        if path.is_file() and path.stat().st_size > _LARGEST_POINTER:
            return None
        with path.open("rb") as file:
            fields = json.loads(file.read(_LARGEST_POINTER))
        if fields["format"] != "kapso-index" or fields["version"] <= VERSION:
            return IndexPointer.model_validate(fields)
    except OSError as error:
        raise InputError(
            f"Cannot read the index {path}: {error.strerror}. Check the path, or run index_kg."
        ) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise foreign_index(path) from None
    raise newer_index(path)


def newer_index(path: Path) -> InputError:
    return InputError(f"The index {path} was made by a newer Kapso. Upgrade Kapso.")


def foreign_index(path: Path) -> InputError:
    return InputError(f"{path} is not a Kapso index. Name another file, and make it with index_kg.")


def _store(path: Path, pointer: IndexPointer | None, settings: KnowledgeSettings) -> KnowledgeStore:
    if pointer:
        return StoreFactory.create(pointer.store, settings, pointer.namespace)
    from kapso.knowledge.stores.embedded import EmbeddedStore

    return EmbeddedStore(path)
