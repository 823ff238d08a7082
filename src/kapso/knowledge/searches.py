"""This module holds the two built-in knowledge searches."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from kapso.errors import AgentFailed, AgentUnavailable, OutOfBudget
from kapso.knowledge.base import Ask, KnowledgeHit, Query, SearchableIndex
from kapso.knowledge.retrieval import passes_filters
from kapso.text import clip, json_object, macros, one_line

MOST_STEPS = 3
_STARTING_PAGES = 10
_MOST_OFFERED = 30
_MOST_FOLLOWED = 5


class GraphSearch:
    """`kg_graph_search` fuses full text and embeddings, and attaches the linked pages."""

    async def search(
        self, query: Query, index: SearchableIndex, ask: Ask | None
    ) -> list[KnowledgeHit]:
        return await asyncio.to_thread(index.search, query)


class Navigation:
    """`kg_llm_navigation` has a model follow links from the best matches, and pick the pages."""

    uses_model = True

    async def search(
        self, query: Query, index: SearchableIndex, ask: Ask | None
    ) -> list[KnowledgeHit]:
        wider = replace(query, top_k=max(query.top_k, _STARTING_PAGES))
        matches = await asyncio.to_thread(index.search, wider)
        if ask is None:
            index.notice("kg_llm_navigation has no model, so these are kg_graph_search's results.")
        if ask is None or not matches:
            return matches[: query.top_k]
        kept = await _GraphWalk(query, index, ask).run(matches[:_MOST_OFFERED])
        ranked = list({hit.id: hit for hit in (*kept, *matches)}.values())[: query.top_k]
        if not kept:
            return ranked
        chosen = {hit.id for hit in kept}
        return [
            replace(hit, score=1 / place, chosen=hit.id in chosen)
            for place, hit in enumerate(ranked, 1)
        ]


class _GraphWalk:
    """One walk of a model along the links. Pages are numbered, so it can name only those shown."""

    def __init__(self, query: Query, index: SearchableIndex, ask: Ask) -> None:
        self._query, self._index, self._ask = query, index, ask
        self._seen: list[KnowledgeHit] = []

    async def run(self, offered: list[KnowledgeHit]) -> list[KnowledgeHit]:
        """Return the pages that the model keeps, after at most `MOST_STEPS` questions."""
        kept: list[int] = []
        for step in range(1, MOST_STEPS + 1):
            try:
                answer = await self._choose(kept, offered, last=step == MOST_STEPS)
            except (AgentFailed, AgentUnavailable, OutOfBudget) as error:
                self._index.notice(f"The walk of the graph stopped early: {error}")
                break
            kept = self._numbers(answer["keep"])
            followed = self._numbers(answer.get("follow"))[:_MOST_FOLLOWED]
            if not (offered := await asyncio.to_thread(self._unseen_neighbours, followed)):
                break
        hits = (self._seen[number] for number in kept)
        return [hit for hit in hits if passes_filters(hit.page, self._query)]

    async def _choose(
        self, kept: list[int], offered: list[KnowledgeHit], *, last: bool
    ) -> dict[str, object]:
        new = range(len(self._seen), len(self._seen) + len(offered))
        self._seen += offered
        prompt = macros(__package__, "navigation.md.j2").step(
            clip(self._query.text, 2000), self._list(kept), self._list(new), self._query.top_k, last
        )
        answer = json_object(await self._ask(str(prompt)))
        if not isinstance(answer.get("keep"), list):
            raise AgentFailed("the model's answer names no pages.")
        return answer

    def _list(self, numbers: Iterable[int]) -> str:
        pages = ((number + 1, self._seen[number].page) for number in numbers)
        return "\n".join(
            one_line(f"{n}. {p.page_type}: {p.title}. {p.overview}", 280) for n, p in pages
        )

    def _numbers(self, named: object) -> list[int]:
        """Turn the numbers in the model's answer into positions in `_seen`, if they exist."""
        shown = {str(number + 1): number for number in range(len(self._seen))}
        names = dict.fromkeys(map(str, named if isinstance(named, list) else []))
        return [shown[name] for name in names if name in shown]

    def _unseen_neighbours(self, numbers: list[int]) -> list[KnowledgeHit]:
        """Return the pages that are linked with these, and that the model has not seen."""
        seen = {hit.id for hit in self._seen}
        linked = (page.id for number in numbers for page in self._seen[number].linked)
        ids = [id_ for id_ in dict.fromkeys(linked) if id_ not in seen][:_MOST_OFFERED]
        found = self._index.pages(ids)
        pages = (found[id_] for id_ in ids if id_ in found)
        return [KnowledgeHit(page, 0.0, linked=self._index.linked(page)) for page in pages]
