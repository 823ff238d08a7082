"""This module reads and writes a wiki folder, and its record of what each source gave."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from kapso.errors import InputError
from kapso.files import locked, write_atomically
from kapso.knowledge.corpus import fingerprint, read_wiki
from kapso.knowledge.pages import FOLDERS, WikiPage, page_id, parse_page
from kapso.knowledge.stores.base import KnowledgeStore, label
from kapso.record import Record
from kapso.runtime.text_index import Document, TextIndex
from kapso.user_files import read_user_text

RECORDS = ".learned"
VERSION = 1
_CANDIDATES = 5


class SourceRecord(Record):
    """What a source gave last time, by which its changes are told from those that people made.

    It is stored in `.learned/`, so its fields cannot be renamed.
    """

    version: int = VERSION
    digest: str | None = None
    """A fingerprint of the source's files, once a model has read them."""
    model: str | None = None
    pages: list[WikiPage] = []
    gone: list[WikiPage] = []
    """The pages that the source gave at some earlier time, and no longer gives."""
    own: dict[str, str] = {}
    """For the id of an extracted page, the id of the page that it became."""
    added_to: dict[str, str] = {}
    """For the id of an extracted page, the id of the existing page that it was added to."""


class WikiFolder:
    """The wiki that pages are merged into.

    A page that only `store` has, from another folder, counts as one of this wiki's.
    """

    def __init__(self, folder: Path, store: KnowledgeStore | None = None) -> None:
        self.folder, self._store = folder, store
        self._index: TextIndex | None = None
        self._expected: dict[str, WikiPage] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the wiki's lock. Raises `InputError` if another process has it."""
        (self.folder / RECORDS).mkdir(parents=True, exist_ok=True)
        busy = InputError(f"Another learn_knowledge is writing to {self.folder}. Wait for it.")
        with locked(self.folder / RECORDS / "lock", busy=busy):
            yield

    def record(self, origin: str) -> SourceRecord:
        """Return what the source `origin` gave last time, which is empty for a new source."""
        file = self._record_file(origin)
        try:
            fields = json.loads(file.read_bytes())
            if fields["version"] <= VERSION:
                return SourceRecord.model_validate(fields)
        except FileNotFoundError:
            return SourceRecord()
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InputError(f"{file} is damaged. Delete it, and learn the source again.") from None
        raise InputError(f"{file} was written by a newer Kapso. Upgrade Kapso.")

    def save_record(self, origin: str, record: SourceRecord) -> None:
        """Save what the source `origin` has given."""
        write_atomically(
            self._record_file(origin), record.model_dump_json(indent=1), sole_writer=True
        )

    def _record_file(self, origin: str) -> Path:
        return self.folder / RECORDS / f"{fingerprint(origin, 16)}.json"

    def has_file(self, id_: str) -> bool:
        """Return whether anything is at the page's path, even if it cannot be read."""
        return os.path.lexists(self._file(id_))

    def is_taken(self, id_: str) -> bool:
        """Return whether a new page may not have this id."""
        return self.has_file(id_) or id_ in self._pages or bool(self.text(id_))

    def text(self, id_: str) -> str | None:
        """Return the text of a page, or None if there is no such page that could be edited."""
        if not self.has_file(id_):
            found = self._store.pages([id_]) if self._store and id_ not in self._pages else {}
            return found[id_].render() if found and page_id(found[id_].path) == id_ else None
        with suppress(InputError):
            return None if self._file(id_).is_symlink() else read_user_text(self._file(id_), "page")
        return None

    def page(self, id_: str) -> WikiPage | None:
        """Return the page with this id, which may be one that is only expected, or None."""
        text = self.text(id_)
        return self._expected.get(id_) if text is None else parse_page(id_, text)

    def expect(self, page: WikiPage) -> None:
        """Let other pages from the same source find `page` before it is written."""
        self._expected[page.id] = page
        self._register(page)

    def write(self, id_: str, text: str) -> None:
        """Write a page's file, keeping its CRLF line ends if it had them."""
        file = self._file(id_)
        crlf = file.exists() and b"\r\n" in file.read_bytes()
        write_atomically(file, text.replace("\n", "\r\n") if crlf else text, sole_writer=True)
        self._register(parse_page(id_, text))

    def titled(self, title: str) -> list[str]:
        """Return the ids of the pages that have exactly this title."""
        return self._titles.get(title, [])

    def resembling(self, page: WikiPage) -> list[str]:
        """Return the ids of a few pages of the same type whose words best match those of `page`."""
        if self._index is None:
            self._index = TextIndex()
            self._index.add(map(_document, self._pages.values()))
        query, prefix = f"{page.title} {page.text[:2000]}", f"{page.page_type}/"
        same_type = [[label("type", page.page_type)]]
        ids = [hit.key for hit in self._index.search(query, _CANDIDATES, same_type)]
        indexed = self._store.match_text(query, _CANDIDATES, same_type) if self._store else []
        return [id_ for id_ in (*ids, *dict(indexed)) if id_.startswith(prefix)]

    def not_indexed(self, ids: Collection[str]) -> list[str]:
        """Return those of `ids` that the index lacks."""
        indexed = self._store.pages(ids) if self._store else {}
        return [id_ for id_ in ids if id_ not in indexed]

    def close(self) -> None:
        """Close the index of the folder's text, if one was built."""
        if self._index:
            self._index.close()

    def _register(self, page: WikiPage) -> None:
        self._pages[page.id] = page
        self._titles.setdefault(page.title, []).append(page.id)
        if self._index:
            self._index.add([_document(page)])

    @cached_property
    def _pages(self) -> dict[str, WikiPage]:
        return {p.id: p for p in read_wiki(self.folder) if p.id.partition("/")[0] in FOLDERS}

    @cached_property
    def _titles(self) -> dict[str, list[str]]:
        titles: dict[str, list[str]] = {}
        for page in self._pages.values():
            titles.setdefault(page.title, []).append(page.id)
        return titles

    def _file(self, id_: str) -> Path:
        if id_.partition("/")[0] not in FOLDERS or ".." in id_.split("/"):
            raise InputError(f"{id_} cannot name a page of {self.folder}.")
        return self.folder / WikiPage(id_, "", "", "", "").path


def _document(page: WikiPage) -> Document:
    return Document(page.id, page.text, page.title, [label("type", page.page_type)])
