"""Indexing brings an index up to date with its pages, and embeds only those that changed."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kapso.errors import InputError
from kapso.files import write_atomically
from kapso.knowledge.base import KnowledgeSearchFactory
from kapso.knowledge.corpus import (
    Corpus,
    LinkResolver,
    fingerprint,
    scan_graph,
    scan_wiki,
    short_name,
)
from kapso.knowledge.pages import PageLink, WikiPage
from kapso.knowledge.stores.base import (
    IndexEntry,
    IndexInfo,
    KnowledgeStore,
    PageVersion,
)
from kapso.knowledge.stores.index_file import open_store_to_write
from kapso.models.embeddings import Embedder, Vector, embedder
from kapso.operation import Operation
from kapso.text import one_line

_MOST_THREADS = 8
_BATCH = 32
_MOST_LISTED = 5

T = TypeVar("T")


class DanglingLink(NamedTuple):
    """A link whose source or target is not a page of the index."""

    source: str
    edge: str
    target: str


@dataclass(frozen=True)
class IndexReport:
    """What one run of indexing did."""

    path: str
    pages: int
    """The number of pages in the whole index. `links` and `dangling` also cover all of it."""
    added: int
    updated: int
    removed: int
    embedded: int
    links: int
    """The number of links that lead to a page."""
    dangling: tuple[DanglingLink, ...]
    skipped: tuple[str, ...]
    """Why each unreadable file was left out."""
    search_type: str
    embedding_model: str | None

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON values."""
        return asdict(self) | {"dangling": [link._asdict() for link in self.dangling]}

    def summary(self) -> str:
        """Return the counts in one line."""
        return (
            f"Pages: {self.pages:,} ({self.added:,} added, {self.updated:,} updated, "
            f"{self.removed:,} removed). Links: {self.links:,}. Dangling: {len(self.dangling):,}."
        )


async def index_kg(
    operation: Operation,
    *,
    wiki_dir: Path | None = None,
    data_path: Path | None = None,
    save_to: Path | None = None,
    search_type: str | None = None,
    force: bool = False,
) -> IndexReport:
    """Index the pages of `wiki_dir`, or the graph at `data_path`, in the file `save_to`.

    Pages that this source no longer has are removed. Those of other sources stay, unless `force`
    builds the index anew.
    """
    source = wiki_dir or data_path
    if source is None or (wiki_dir and data_path):
        raise InputError("Give either wiki_dir (--wiki-dir) or data_path (--data-path).")
    if save_to is None:
        raise InputError("Say where to write the .index file, with save_to (--save-to).")
    if search_type:
        KnowledgeSearchFactory.lookup(search_type)
    operation.enter("reading")
    corpus = await asyncio.to_thread(scan_wiki if wiki_dir else scan_graph, source)
    if not corpus.lazy_pages:
        why = next(iter(corpus.unreadable.values()), "Give .md files, or a graph with nodes.")
        raise InputError(f"{source} has no pages to index. {why}")
    update = _IndexUpdate(operation, corpus, source, is_whole=True)
    return await update.run(save_to, search_type, force)


async def upsert_pages(
    operation: Operation, index: Path, pages: Sequence[WikiPage], *, wiki_dir: Path
) -> IndexReport:
    """Add or replace these pages of `wiki_dir`, and keep all others. A missing index is made."""
    update = _IndexUpdate(operation, Corpus.of(pages), wiki_dir, is_whole=False)
    return await update.run(index, None, force=False)


class _IndexUpdate:
    """One update of an index from `corpus`, which was read from `source`.

    `is_whole` says that the corpus has all of that source's pages, so that any others can be
    removed.
    """

    def __init__(self, operation: Operation, corpus: Corpus, source: Path, is_whole: bool) -> None:
        self._operation, self._settings = operation, operation.config.knowledge
        self._corpus, self._is_whole = corpus, is_whole
        # A hash, since people share an index, and a path would say who made it.
        self._origin = fingerprint(str(source.resolve()))
        self._cancelled = threading.Event()
        self._on_loop = asyncio.get_running_loop().call_soon_threadsafe

    async def run(self, path: Path, search_type: str | None, force: bool) -> IndexReport:
        """Update the index at `path` in a thread, and tell the user the result."""
        try:
            report = await asyncio.to_thread(self._run, path.resolve(), search_type, force)
        finally:
            self._cancelled.set()  # a thread outlives the task that is cancelled
        self._announce(report)
        return report

    def _run(self, path: Path, search_type: str | None, force: bool) -> IndexReport:
        store, pointer = open_store_to_write(path, self._settings, force=force)
        with closing(store):
            path.parent.mkdir(parents=True, exist_ok=True)
            old = None if force else store.info()
            search_type = search_type or (old or self._settings).search_type
            KnowledgeSearchFactory.lookup(search_type)
            report = self._update(store, old, search_type, str(path), force)
        if pointer:
            write_atomically(path, pointer.model_dump_json(indent=2) + "\n")
        return report

    def _update(
        self, store: KnowledgeStore, old: IndexInfo | None, search_type: str, path: str, force: bool
    ) -> IndexReport:
        versions = store.versions() if old else {}
        removed = self._removed_pages(versions)
        kept = {id_: version for id_, version in versions.items() if id_ not in removed}
        info = self._new_info(old, search_type)
        rebuild = old is None or old.embedding_model != info.embedding_model
        pages = self._pages_to_write(store, versions, removed, everything=rebuild)
        written = {page.id: self._new_version(page.id, kept) for page in pages}
        same = {i for i, (new, _) in written.items() if i in kept and kept[i].fingerprint == new}
        vectors = {} if rebuild else store.vectors(same)
        fresh = self._embed([page for page in pages if page.id not in vectors], info)
        vectors |= fresh
        self._on_loop(self._operation.enter, "writing")
        if pages or removed or info != old:
            entries = (IndexEntry(page, *written[page.id], vectors.get(page.id)) for page in pages)
            # A new index is not cleared: another process may have made it in the meantime.
            clear = rebuild if old else force
            store.write(info, self._until_cancelled(entries), removed, clear=clear)
        links = {id_: version.links for id_, version in kept.items()}
        links |= {page.id: page.links for page in pages}
        dangling = _dangling(links)
        orphans = [DanglingLink(source, *link) for source, link in self._corpus.orphan_links]
        return IndexReport(
            path=path,
            pages=len(links),
            added=len(links) - len(kept),
            updated=len(written.keys() & kept.keys() - same),
            removed=len(removed),
            embedded=len(fresh),
            links=sum(map(len, links.values())) - len(dangling),
            dangling=(*dangling, *orphans),
            skipped=tuple(self._corpus.unreadable.values()),
            search_type=search_type,
            embedding_model=info.embedding_model,
        )

    def _removed_pages(self, versions: dict[str, PageVersion]) -> set[str]:
        """Return the pages that this source no longer has.

        The user is also told of any page of another source that this one replaces.
        """
        ours, lazy_pages = self._own_origins(versions), self._corpus.lazy_pages
        theirs = {id_ for id_, version in versions.items() if version.origin not in ours}
        both = theirs & lazy_pages.keys()
        if taken := [i for i in both if versions[i].fingerprint != lazy_pages[i].fingerprint]:
            self._say(f"Replacing pages of another source: {len(taken):,}, such as {min(taken)}.")
        absent = versions.keys() - lazy_pages.keys() - self._corpus.unreadable.keys()
        return absent - theirs if self._is_whole else set()

    def _own_origins(self, versions: dict[str, PageVersion]) -> set[str]:
        """Return the origins that are this source.

        An origin most of whose pages are in the corpus unchanged is this source, before it was
        moved.
        """
        lazy_pages = self._corpus.lazy_pages
        sizes = Counter(version.origin for version in versions.values())
        here = Counter(
            version.origin
            for id_, version in versions.items()
            if id_ in lazy_pages and lazy_pages[id_].fingerprint == version.fingerprint
        )
        return {self._origin, *(origin for origin in here if 2 * here[origin] > sizes[origin])}

    def _new_info(self, old: IndexInfo | None, search_type: str) -> IndexInfo:
        """Return the settings that the index is to have, above all its embedding model.

        `upsert_pages` keeps the index's model. If a model cannot be loaded, an index falls back on
        full text only if it has no embeddings to lose.
        """
        had = old.embedding_model if old else None
        model = self._settings.embedding_model if self._is_whole or not old else had
        if old and model == had:
            return old.model_copy(update={"search_type": search_type})
        if had:
            self._say(f"The index was made with {had}. Making it again with {model or 'no model'}.")
        try:
            size = self._embedder(model).dimensions if model else None
        except InputError as error:
            if had:
                raise
            self._say(f"Indexing full text alone. {error}")
            model = size = None
        return IndexInfo(search_type=search_type, embedding_model=model, dimensions=size)

    def _embedder(self, model: str) -> Embedder:
        self._on_loop(self._operation.enter, f"loading {model}")
        return embedder(model)

    def _say(self, line: str) -> None:
        self._on_loop(self._operation.event, line)

    def _pages_to_write(
        self,
        store: KnowledgeStore,
        versions: dict[str, PageVersion],
        removed: set[str],
        *,
        everything: bool,
    ) -> list[WikiPage]:
        """Return the pages that changed, and those with a link whose target may change."""
        lazy_pages, kept = self._corpus.lazy_pages, versions.keys() - removed
        stale = {
            id_
            for id_ in lazy_pages
            if id_ not in kept or versions[id_][:2] != self._new_version(id_, {})
        }
        if everything:
            stale |= kept
        elif shifted := {short_name(id_) for id_ in removed | (lazy_pages.keys() - kept)}:
            stale |= {
                i for i in kept if any(short_name(t) in shifted for _, t in versions[i].links)
            }
        resolver = LinkResolver(kept | lazy_pages.keys())
        others = store.pages(stale - lazy_pages.keys()) if versions else {}
        read = (lazy_pages[id_].read() for id_ in sorted(stale & lazy_pages.keys()))
        return [resolver.resolve(page) for page in (*self._until_cancelled(read), *others.values())]

    def _new_version(self, id_: str, kept: dict[str, PageVersion]) -> tuple[str, str]:
        """Return the fingerprint and the origin that the page is to have."""
        lazy_page = self._corpus.lazy_pages.get(id_)
        return (lazy_page.fingerprint, self._origin) if lazy_page else kept[id_][:2]

    def _embed(self, pages: Sequence[WikiPage], info: IndexInfo) -> dict[str, Vector]:
        if not pages or not info.embedding_model:
            return {}
        try:
            model = self._embedder(info.embedding_model)
        except InputError as error:
            raise InputError(
                f"This index has embeddings, so it is left as it was. {error} "
                "To index full text alone, set knowledge.embedding_model to null."
            ) from None
        self._on_loop(self._operation.enter, "embedding")
        vectors: dict[str, Vector] = {}
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
            for start in self._until_cancelled(range(0, len(pages), _BATCH)):
                batch = pages[start : start + _BATCH]
                found = threads.map(model.embed, (page.titled for page in batch))
                vectors.update(zip((page.id for page in batch), found, strict=True))
                self._operation.count("pages embedded", len(vectors), len(pages))
        return vectors

    def _until_cancelled(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._cancelled.is_set():
                raise asyncio.CancelledError
            yield item

    def _announce(self, report: IndexReport) -> None:
        """Tell the user of skipped files and dangling links, and give the summary."""
        dangling = [f"{link.source} -> {link.target}" for link in report.dangling]
        for what, lines in (("Skipped", report.skipped), ("Dangling link", dangling)):
            for line in lines[:_MOST_LISTED]:
                self._operation.event(f"{what}: {one_line(line, 300)}")
            if len(lines) > _MOST_LISTED:
                self._operation.event(
                    f"{what}: {len(lines) - _MOST_LISTED:,} more (--json has all)"
                )
        self._operation.event(report.summary())


def _dangling(links: dict[str, tuple[PageLink, ...]]) -> list[DanglingLink]:
    return sorted(
        DanglingLink(source, *link)
        for source, own in links.items()
        for link in own
        if link.target not in links
    )
