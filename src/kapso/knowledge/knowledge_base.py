"""The knowledge base checks a user's query, and answers it with the index's knowledge search."""

import asyncio
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from kapso.config import Config
from kapso.errors import InputError
from kapso.knowledge.base import Ask, KnowledgeHit, KnowledgeSearchFactory, Query
from kapso.knowledge.pages import WikiPage
from kapso.knowledge.retrieval import Retriever
from kapso.runtime.blocking import run_blocking
from kapso.text import printable

if TYPE_CHECKING:
    from kapso.operation import Operation

MOST_HITS = 10_000
_LONGEST_QUERY = 20_000


def to_stderr(line: str) -> None:
    """Print a notice to standard error."""
    print(printable(line), file=sys.stderr)


class KnowledgeBase:
    """An index that is open for searching.

    Any thread may use it, and it sees what another process has indexed since it was opened.
    """

    def __init__(
        self,
        path: Path,
        config: Config,
        *,
        search_type: str | None = None,
        say: Callable[[str], None] = to_stderr,
    ) -> None:
        self._config, self._search_type = config, search_type
        self.index = Retriever(Path(path).resolve(), config.knowledge, say)
        try:
            KnowledgeSearchFactory.lookup(self.search_type)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def search_type(self) -> str:
        info = self.index.info()
        return self._search_type or info.search_type

    def search(self, query: str, top_k: int = 10, **options: Any) -> list[KnowledgeHit]:
        """Return the pages for `query`, the best first. `options` are those of `query()`."""
        asked = self.query(query, top_k, **options)
        if not self._uses_model():
            return run_blocking(self.answer(asked, None))
        from kapso.operation import operate

        work = partial(self._answer_with_model, asked)
        return operate("search_knowledge", query, self._config, work, quiet=True)

    def query(
        self,
        text: str,
        top_k: int = 10,
        *,
        page_types: str | Sequence[str] | None = None,
        domains: str | Sequence[str] | None = None,
        rerank: bool | None = None,
    ) -> Query:
        """Check the arguments of a search, and return them as a `Query`. Raises `InputError`."""
        if not isinstance(text, str):
            raise InputError(f"The query must be text, not {type(text).__name__}.")
        if not isinstance(top_k, Integral) or top_k < 1:
            raise InputError(f"top_k must be a whole number, 1 or more, not {top_k!r}.")
        rerank = self._config.knowledge.rerank if rerank is None else rerank
        text = text.strip()[:_LONGEST_QUERY]
        return Query(text, min(int(top_k), MOST_HITS), _names(page_types), _names(domains), rerank)

    async def answer(self, query: Query, ask: Ask | None) -> list[KnowledgeHit]:
        """Search from within an event loop, with the caller's own model or none."""
        if not any(map(str.isalnum, query.text)):
            return []
        search = KnowledgeSearchFactory.create(await asyncio.to_thread(lambda: self.search_type))
        return await search.search(query, self.index, ask)

    async def answer_without_model(self, query: Query) -> list[KnowledgeHit]:
        """Answer `query`, silently using the fused search in place of one that needs a model."""
        if await asyncio.to_thread(self._uses_model):
            return await asyncio.to_thread(self.index.search, query)
        return await self.answer(query, None)

    def page(self, id_: str) -> WikiPage | None:
        """Return the page with this id, which may be written as in a link: `Type:stem`."""
        ids = [id_, id_.strip().replace(":", "/", 1)]
        found = self.index.pages(ids)
        return next((found[name] for name in ids if name in found), None)

    def close(self) -> None:
        """Close the index. It is opened again if it is used again."""
        self.index.close()

    def _uses_model(self) -> bool:
        return getattr(KnowledgeSearchFactory.lookup(self.search_type), "uses_model", False)

    async def _answer_with_model(self, query: Query, operation: "Operation") -> list[KnowledgeHit]:
        session = await operation.open_model(self._config.knowledge.model)
        return await self.answer(query, session.ask if session else None)


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(str(name) for name in listed if name)
