"""This module opens the store behind an `.index` file.

The file is either a whole index in SQLite, or a small JSON pointer to an index on a server.
"""

import json
from pathlib import Path
from secrets import token_hex
from typing import Literal

from pydantic import Field

from kapso.config import KnowledgeSettings
from kapso.errors import InputError
from kapso.knowledge.stores.base import (
    VERSION,
    KnowledgeStore,
    StoreFactory,
    foreign_index,
    newer_index,
)
from kapso.knowledge.stores.embedded import EmbeddedStore, is_missing_or_empty
from kapso.record import Record

EMBEDDED = "embedded"
_LARGEST_POINTER = 4096


class IndexPointer(Record):
    """The `.index` file of a server store. The address and the password stay in the config."""

    format: Literal["kapso-index"] = "kapso-index"
    version: int = VERSION
    store: str
    namespace: str = Field(pattern=r"^kapso_[0-9a-f]{16}$")
    """Safe as the name of a schema, a label or a collection."""


def open_store(path: Path, settings: KnowledgeSettings) -> KnowledgeStore:
    """Open the store of an existing `.index` file, whatever `settings.store` says."""
    return _store(path, _read_pointer(path), settings)


def open_store_to_write(
    path: Path, settings: KnowledgeSettings, *, force: bool
) -> tuple[KnowledgeStore, IndexPointer | None]:
    """Open a store for writing, and return it with the new pointer to save afterwards, if any.

    An index stays in the store that it is in, unless `force` moves it to a configured server.
    """
    if not is_missing_or_empty(path):
        pointer = _read_pointer(path)
        present = _store(path, pointer, settings)  # refuses a file that is not ours to replace
        if not force or settings.store in (EMBEDDED, pointer and pointer.store):
            return present, None
        present.close()
    pointer = None
    if settings.store != EMBEDDED:
        pointer = IndexPointer(store=settings.store, namespace=f"kapso_{token_hex(8)}")
    return _store(path, pointer, settings), pointer


def _read_pointer(path: Path) -> IndexPointer | None:
    """Return the pointer in the file at `path`, or None if the file is an embedded index."""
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


def _store(path: Path, pointer: IndexPointer | None, settings: KnowledgeSettings) -> KnowledgeStore:
    if pointer:
        return StoreFactory.create(pointer.store, settings, pointer.namespace)
    return EmbeddedStore(path)
