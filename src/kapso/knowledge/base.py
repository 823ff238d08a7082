"""This module defines a knowledge search, with the query that it takes and the hits it returns."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from kapso.knowledge.pages import WikiPage
from kapso.runtime.registry import Registry

Ask = Callable[[str], Awaitable[str]]
"""Puts one question to a model. Raises `AgentFailed`, `AgentUnavailable` or `OutOfBudget`."""


@dataclass(frozen=True)
class Query:
    """What to search for. With filters, a page needs one of the types and one of the domains."""

    text: str
    top_k: int = 10
    page_types: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    rerank: bool = False


class LinkedPage(NamedTuple):
    """A page that a hit links to, or that links to the hit."""

    id: str
    edge: str
    incoming: bool
    """True if that page links to the hit."""


@dataclass(frozen=True)
class KnowledgeHit:
    """A page that a search found, with its score and the pages linked with it."""

    page: WikiPage
    score: float
    """From 0 to 1; higher is better. Comparable within one search."""
    similarity: float | None = None
    """The cosine of the page and the query, if it is known. Comparable between searches."""
    linked: tuple[LinkedPage, ...] = ()
    chosen: bool = False
    """True if a model read the query and picked this page."""

    @property
    def id(self) -> str:
        return self.page.id

    @property
    def page_type(self) -> str:
        return self.page.page_type

    @property
    def title(self) -> str:
        return self.page.title

    @property
    def overview(self) -> str:
        return self.page.overview

    @property
    def content(self) -> str:
        return self.page.text

    @property
    def domains(self) -> tuple[str, ...]:
        return self.page.domains

    def to_dict(self) -> dict[str, Any]:
        """Return the hit as JSON values, without the page's content."""
        names = ("id", "score", "similarity", "page_type", "title", "overview")
        return {name: getattr(self, name) for name in names} | {
            "domains": list(self.domains),
            "linked": [page._asdict() for page in self.linked],
        }

    def __repr__(self) -> str:
        return f"KnowledgeHit({self.id!r}, score={self.score:.3f})"


class SearchableIndex(Protocol):
    """What a knowledge search can ask of the open index. Its methods block."""

    def search(self, query: Query) -> list[KnowledgeHit]:
        """Return the best pages by full text and embeddings, each with its linked pages."""

    def pages(self, ids: Collection[str]) -> dict[str, WikiPage]:
        """Return the pages with these ids. Ids that the index lacks are left out."""

    def linked(self, page: WikiPage) -> tuple[LinkedPage, ...]:
        """Return the pages that `page` links to, then those that link to it: up to 20 of each."""

    def notice(self, line: str) -> None:
        """Tell the user `line`, unless they have been told it already."""


class KnowledgeSearch(Protocol):
    """A way to pick the pages for a query.

    Its constructor takes no arguments. If the class sets `uses_model = True`, `search` is given
    `ask` when there is a model.
    """

    async def search(
        self, query: Query, index: SearchableIndex, ask: Ask | None
    ) -> list[KnowledgeHit]:
        """Return at most `query.top_k` pages that pass the query's filters, the best first."""


KnowledgeSearchFactory: Registry[KnowledgeSearch] = Registry(
    "knowledge search",
    "kapso.knowledge_searches",
    {
        "kg_graph_search": "kapso.knowledge.searches:GraphSearch",
        "kg_llm_navigation": "kapso.knowledge.searches:Navigation",
    },
)
register_knowledge_search = KnowledgeSearchFactory.register
