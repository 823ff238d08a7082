"""Brings an index up to date with its pages, embedding only what changed."""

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
    store_to_write,
)
from kapso.models.embeddings import Embedder, Vector, embedder
from kapso.operation import Operation
from kapso.text import one_line

_MOST_THREADS = 8
_BATCH = 32
_MOST_NAMED = 5

T = TypeVar("T")


class DanglingLink(NamedTuple):
    source: str
    edge: str
    target: str


@dataclass(frozen=True)
class IndexReport:
    path: str
    pages: int
    """In the whole index, as are `links` and `dangling`."""
    added: int
    updated: int
    removed: int
    embedded: int
    links: int
    """Those that lead to a page."""
    dangling: tuple[DanglingLink, ...]
    skipped: tuple[str, ...]
    """Why each unreadable file was left out."""
    search_type: str
    embedding_model: str | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"dangling": [link._asdict() for link in self.dangling]}

    def summary(self) -> str:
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
    """Pages that the source no longer has are removed. Those of other sources stay."""
    source = wiki_dir or data_path
    if source is None or (wiki_dir and data_path):
        raise InputError("Give either wiki_dir (--wiki-dir) or data_path (--data-path).")
    if save_to is None:
        raise InputError("Say where to write the .index file, with save_to (--save-to).")
    if search_type:
        KnowledgeSearchFactory.lookup(search_type)
    operation.enter("reading")
    corpus = await asyncio.to_thread(scan_wiki if wiki_dir else scan_graph, source)
    if not corpus.drafts:
        why = next(iter(corpus.unreadable.values()), "Give .md files, or a graph with nodes.")
        raise InputError(f"{source} has no pages to index. {why}")
    update = _Update(operation, corpus, _origin(source), is_whole=True)
    return await update.run(save_to, search_type, force)


async def upsert_pages(
    operation: Operation, index: Path, pages: Sequence[WikiPage], *, wiki_dir: Path
) -> IndexReport:
    """Add or replace these pages of `wiki_dir`, and keep all others. A missing index is made."""
    update = _Update(operation, Corpus.of(pages), _origin(wiki_dir), is_whole=False)
    return await update.run(index, None, force=False)


class _Update:
    def __init__(self, operation: Operation, corpus: Corpus, origin: str, is_whole: bool) -> None:
        self._operation, self._settings = operation, operation.config.knowledge
        self._corpus, self._origin, self._is_whole = corpus, origin, is_whole
        self._cancelled = threading.Event()
        self._on_loop = asyncio.get_running_loop().call_soon_threadsafe

    async def run(self, path: Path, search_type: str | None, force: bool) -> IndexReport:
        try:
            report = await asyncio.to_thread(self._run, path.resolve(), search_type, force)
        finally:
            self._cancelled.set()  # a thread outlives the task that is cancelled
        self._tell(report)
        return report

    def _run(self, path: Path, search_type: str | None, force: bool) -> IndexReport:
        store, pointer = store_to_write(path, self._settings, force=force)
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
        stamps = store.stamps() if old else {}
        gone = self._gone(stamps)
        kept = {id_: stamp for id_, stamp in stamps.items() if id_ not in gone}
        info = self._info(old, search_type)
        afresh = old is None or old.embedding_model != info.embedding_model
        pages = self._pages_to_write(store, stamps, gone, everything=afresh)
        marks = {page.id: self._mark(page.id, kept) for page in pages}
        same = {i for i, (mark, _) in marks.items() if i in kept and kept[i].fingerprint == mark}
        vectors = {} if afresh else store.vectors(same)
        fresh = self._embed([page for page in pages if page.id not in vectors], info)
        vectors |= fresh
        self._on_loop(self._operation.enter, "writing")
        if pages or gone or info != old:
            entries = (IndexEntry(page, *marks[page.id], vectors.get(page.id)) for page in pages)
            # A new index is not cleared: another process may have made it in the meantime.
            clear = afresh if old else force
            store.write(info, self._until_cancelled(entries), gone, clear=clear)
        links = {id_: stamp.links for id_, stamp in kept.items()} | {p.id: p.links for p in pages}
        dangling = _dangling(links)
        return IndexReport(
            path=path,
            pages=len(links),
            added=len(links) - len(kept),
            updated=len(marks.keys() & kept.keys() - same),
            removed=len(gone),
            embedded=len(fresh),
            links=sum(map(len, links.values())) - len(dangling),
            dangling=(*dangling, *(DanglingLink(s, *link) for s, link in self._corpus.loose_ends)),
            skipped=tuple(self._corpus.unreadable.values()),
            search_type=search_type,
            embedding_model=info.embedding_model,
        )

    def _gone(self, stamps: dict[str, PageVersion]) -> set[str]:
        """The pages that this source no longer has. It tells of those that it takes from others."""
        ours, drafts = self._own_origins(stamps), self._corpus.drafts
        theirs = {id_ for id_, stamp in stamps.items() if stamp.origin not in ours}
        if taken := [
            i for i in theirs & drafts.keys() if stamps[i].fingerprint != drafts[i].fingerprint
        ]:
            self._say(f"Replacing pages of another source: {len(taken):,}, such as {min(taken)}.")
        absent = stamps.keys() - drafts.keys() - self._corpus.unreadable.keys()
        return absent - theirs if self._is_whole else set()

    def _own_origins(self, stamps: dict[str, PageVersion]) -> set[str]:
        """A source most of whose pages are here unchanged is this one, before it was moved."""
        drafts = self._corpus.drafts
        sizes = Counter(stamp.origin for stamp in stamps.values())
        here = Counter(
            stamp.origin
            for id_, stamp in stamps.items()
            if id_ in drafts and drafts[id_].fingerprint == stamp.fingerprint
        )
        return {self._origin, *(origin for origin in here if 2 * here[origin] > sizes[origin])}

    def _info(self, old: IndexInfo | None, search_type: str) -> IndexInfo:
        """The merger keeps the index's model. Embeddings that exist are never given up unasked."""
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
        stamps: dict[str, PageVersion],
        gone: set[str],
        *,
        everything: bool,
    ) -> list[WikiPage]:
        """Those that changed, and those with a link that may now lead elsewhere."""
        drafts, kept = self._corpus.drafts, stamps.keys() - gone
        stale = {id_ for id_ in drafts if id_ not in kept or stamps[id_][:2] != self._mark(id_, {})}
        if everything:
            stale |= kept
        elif shifted := {short_name(id_) for id_ in gone | (drafts.keys() - kept)}:
            stale |= {i for i in kept if any(short_name(t) in shifted for _, t in stamps[i].links)}
        names = LinkResolver(kept | drafts.keys())
        others = store.pages(stale - drafts.keys()) if stamps else {}
        read = (drafts[id_].read() for id_ in sorted(stale & drafts.keys()))
        return [names.resolve(page) for page in (*self._until_cancelled(read), *others.values())]

    def _mark(self, id_: str, kept: dict[str, PageVersion]) -> tuple[str, str]:
        """The fingerprint and the origin that the page is to have."""
        draft = self._corpus.drafts.get(id_)
        return (draft.fingerprint, self._origin) if draft else kept[id_][:2]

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

    def _tell(self, report: IndexReport) -> None:
        dangling = [f"{link.source} -> {link.target}" for link in report.dangling]
        for what, lines in (("Skipped", report.skipped), ("Dangling link", dangling)):
            for line in lines[:_MOST_NAMED]:
                self._operation.event(f"{what}: {one_line(line, 300)}")
            if len(lines) > _MOST_NAMED:
                self._operation.event(f"{what}: {len(lines) - _MOST_NAMED:,} more (--json has all)")
        self._operation.event(report.summary())


def _origin(source: Path) -> str:
    """A hash, since an index is passed around and a path says who made it."""
    return fingerprint(str(source.resolve()))


def _dangling(links: dict[str, tuple[PageLink, ...]]) -> list[DanglingLink]:
    return sorted(
        DanglingLink(source, *link)
        for source, own in links.items()
        for link in own
        if link.target not in links
    )
