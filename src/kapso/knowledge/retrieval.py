"""The retriever takes candidates from an index's store, and ranks them alike for any store."""

import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

from kapso.config import KnowledgeSettings
from kapso.errors import InputError
from kapso.knowledge.base import KnowledgeHit, LinkedPage, Query
from kapso.knowledge.fusion import fuse, fuse_words
from kapso.knowledge.pages import WikiPage, folded, storable, type_name
from kapso.knowledge.stores.base import (
    Filters,
    IndexInfo,
    KnowledgeStore,
    label,
    labels,
)
from kapso.knowledge.stores.index_file import open_store
from kapso.models.embeddings import Embedder, Vector, embedder
from kapso.runtime.text_index import query_words

_CANDIDATES = 100
_MOST_RERANKED = 20
_RERANK_SHARE = 0.35
_MOST_LINKED = 20


class Retriever:
    """The `SearchableIndex` of an `.index` file. Any thread may use it."""

    def __init__(self, path: Path, settings: KnowledgeSettings, say: Callable[[str], None]) -> None:
        self._path, self._settings, self._say = path, settings, say
        self._lock = threading.RLock()
        self._said: set[str] = set()
        self._unavailable: set[str | None] = set()
        self._opened: KnowledgeStore | None = None
        self._file = _file_identity(path)

    def info(self) -> IndexInfo:
        """Return the index's settings. Raises `InputError` if the index is missing or empty.

        If the file has been replaced, perhaps by one for another store, it is opened anew.
        """
        with self._lock:
            if (file := _file_identity(self._path)) != self._file:
                self.close()
                self._file = file
            if info := self._store.info():
                return info
        raise InputError(f"The index {self._path} is missing or empty. Make it with index_kg.")

    def search(self, query: Query) -> list[KnowledgeHit]:
        with self._lock:
            model = self._embedder()
            hits = self._fused(query, model.embed(query.text) if model else None)
        if query.rerank and model:
            hits = _reranked(query.text, hits, model)
        elif query.rerank:
            self.notice("Not reranking, which needs the embedding model.")
        best = _named_first(query.text, hits)[: query.top_k]
        return [replace(hit, linked=self.linked(hit.page)) for hit in best]

    def pages(self, ids: Collection[str]) -> dict[str, WikiPage]:
        with self._lock:
            self.info()
            return self._store.pages([storable(id_) for id_ in ids])

    def linked(self, page: WikiPage) -> tuple[LinkedPage, ...]:
        own = page.links[:_MOST_LINKED]
        with self._lock:
            present = self._store.pages([link.target for link in own]) if own else {}
            incoming = self._store.linking_to(page.id, _MOST_LINKED)
        linked = {id_: LinkedPage(id_, edge, False) for edge, id_ in own if id_ in present}
        for id_, edge in incoming:
            linked.setdefault(id_, LinkedPage(id_, edge, True))
        return tuple(other for other in linked.values() if other.id != page.id)

    def notice(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self._say(line)

    def close(self) -> None:
        """Close the store. It is opened again if the retriever is used again."""
        with self._lock:
            if self._opened:
                self._opened.close()
            self._opened = None

    @property
    def _store(self) -> KnowledgeStore:
        self._opened = self._opened or open_store(self._path, self._settings)
        return self._opened

    def _fused(self, query: Query, vector: Vector | None) -> list[KnowledgeHit]:
        """Rank the store's matches by words and by `vector`, or by words alone if that is None."""
        count = max(query.top_k, _MOST_RERANKED)
        store, filters, depth = self._store, _filters(query), max(count, _CANDIDATES)
        by_text = dict(store.match_text(storable(query.text), depth, filters))
        if vector is None:
            vectors, pages = {}, store.pages(by_text)
            best = fuse_words(by_text, {id_: page.titled for id_, page in pages.items()})[:count]
        else:
            vectors = store.vectors(by_text | dict(store.match_vector(vector, depth, filters)))
            word_count = len(query_words(query.text))
            best = fuse(by_text, vectors, vector, depth=depth, word_count=word_count)[:count]
            pages = store.pages(dict(best))
        return [
            KnowledgeHit(pages[id_], score, _cosine(vectors.get(id_), vector))
            for id_, score in best
            if id_ in pages  # another process may have just removed it
        ]

    def _embedder(self) -> Embedder | None:
        """Return the index's embedding model, or None if only full text can be searched."""
        info = self.info()
        if not self._settings.embedding_model or info.embedding_model in self._unavailable:
            return None
        try:
            if info.embedding_model is None:
                raise InputError("The index was made without embeddings.")
            model = embedder(info.embedding_model)
        except InputError as error:
            self._unavailable.add(info.embedding_model)
            self.notice(f"Searching full text alone. {error}")
            return None
        if model.dimensions != info.dimensions:
            raise InputError(f"{info.embedding_model} has changed. Run index_kg with force.")
        return model


def _reranked(text: str, hits: list[KnowledgeHit], model: Embedder) -> list[KnowledgeHit]:
    """Mix into each score how fully its page covers the query, and sort the hits again.

    Coverage alone ranks no better than the fused score, so it does not replace it.
    """
    votes = model.coverage(text, [hit.page.titled for hit in hits[:_MOST_RERANKED]])
    voted = (
        replace(hit, score=hit.score + _RERANK_SHARE * (max(vote, 0) - hit.score))
        for hit, vote in zip(hits, chain(votes, repeat(0)), strict=False)
    )
    return sorted(voted, key=lambda hit: -hit.score)


def passes_filters(page: WikiPage, query: Query) -> bool:
    """Return whether `page` has one of the types and one of the domains that `query` asks for."""
    return all(set(group) & set(labels(page)) for group in _filters(query))


def _named_first(text: str, hits: list[KnowledgeHit]) -> list[KnowledgeHit]:
    """Move a page whose title or id is exactly `text` to the front, since that page is meant."""
    name = folded(text)
    named = {hit.id for hit in hits if name in (folded(hit.title), folded(hit.id))}
    first = [replace(hit, score=1.0) for hit in hits if hit.id in named]
    return first + [hit for hit in hits if hit.id not in named]


def _filters(query: Query) -> Filters:
    types = [label("type", storable(type_name(name))) for name in query.page_types]
    domains = [label("domain", storable(name)) for name in query.domains]
    return [group for group in (types, domains) if group]


def _file_identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return path.stat().st_ino, path.stat().st_mtime_ns
    return None


def _cosine(one: Vector | None, other: Vector | None) -> float | None:
    return None if one is None or other is None else float(one @ other)
