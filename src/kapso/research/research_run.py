"""A research run plans queries, searches, reads pages, follows up and writes its findings."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from kapso.agents.model_session import ModelSession
from kapso.config import ResearchSettings
from kapso.errors import KapsoError
from kapso.research.addresses import Unreadable
from kapso.research.base import ResearchContext, SearchMethod, prompts, search_methods, searxng_url
from kapso.research.citations import page_key
from kapso.research.engines import (
    KeylessSearch,
    ModelSearch,
    SearchEngine,
    SearchFailed,
    SearxngSearch,
)
from kapso.research.fetching import PageRequest, read_page
from kapso.research.findings import ResearchDepth, ResearchFindings, ResearchMode, Source
from kapso.research.passages import Passage, promising_links, rank, select, split
from kapso.research.web_page import WebPage
from kapso.research.writing import FindingsWriter
from kapso.text import json_object, one_line, printable

QUERY_WORDS = 16
LINKS_FOLLOWED = 4
TRIES_PER_PAGE = 3
_GRACE_SHARE = 0.25
_DIGEST_CHARACTERS = 8000
_QUERY_SUFFIXES = {"idea": "techniques", "implementation": "code example", "study": "comparison"}


@dataclass(frozen=True)
class DepthLimits:
    """How many queries, pages and findings a run of one depth may use."""

    queries: int
    pages: int
    findings: int
    characters: int
    """The most characters of excerpts in one request to write."""


LIMITS = {"light": DepthLimits(3, 6, 5, 14_000), "deep": DepthLimits(5, 12, 8, 40_000)}


class ResearchRun:
    """One piece of research, from its objective to its findings.

    `searcher` is the model whose own web search may be used. The constructor raises `InputError` if
    there is no way to search.
    """

    def __init__(
        self,
        settings: ResearchSettings,
        context: ResearchContext,
        searcher: ModelSession | None,
        objective: str,
        modes: Sequence[ResearchMode],
        depth: ResearchDepth,
    ) -> None:
        methods = search_methods(settings, searcher)
        self._engines = [_engine(method, settings, searcher) for method in methods]
        self._context, self._modes, self._deep = context, modes, depth == "deep"
        self._objective, self._limits = printable(objective).strip(), LIMITS[depth]
        self._collector = PageCollector(settings, context.say)
        self._queries: list[str] = []
        self._terms: list[str] = []
        """The model's queries, which add the field's own words to the objective's."""
        self._can_plan = context.session is not None and not context.session.is_small

    async def run(self) -> ResearchFindings:
        """Do the research. Raises `KapsoError` if no page can be read, or none is relevant."""
        requests = await self._first_search()
        self._context.enter("reading")
        await self._collector.read(requests, self._limits.pages)
        if not self._collector.passages:
            raise KapsoError(self._explain_no_pages())
        if self._deep:
            self._context.enter("following up")
            links = promising_links(self._collector.pages, self._objective)
            await _run_together(
                self._collector.read(links, LINKS_FOLLOWED), self._follow_up(requests)
            )
        self._context.say(f"Pages read: {len(self._collector.pages)}")
        self._context.enter("writing")
        return await self._write()

    async def _first_search(self) -> list[PageRequest]:
        """Search with the first engine that works, and keep that engine for the rest of the run."""
        self._context.enter("searching")
        while True:
            self._context.say(f"Searching with {self._engines[0].name}")
            try:
                return await self._search(await self._plan())
            except SearchFailed as failure:
                self._engines.pop(0)
                if not self._engines:
                    raise
                self._context.say(str(failure))

    async def _plan(self) -> list[str]:
        """Return the first queries.

        A light run spends a model call on this only if the objective is too long for a query.
        """
        if self._engines[0].plans_queries:
            return [self._objective]
        words = self._objective.split()
        plain, short = " ".join(words[:QUERY_WORDS]), len(words) <= QUERY_WORDS
        planned = []
        if self._can_plan and (self._deep or not short):
            prompt = prompts().plan(self._objective, self._modes, self._limits.queries)
            planned = await self._ask_for_queries(prompt)
        if planned:
            return [plain, *planned] if short else planned
        return [plain, *(f"{plain} {_QUERY_SUFFIXES[mode]}" for mode in self._modes)]

    async def _follow_up(self, earlier: list[PageRequest]) -> None:
        """Search for what the pages left open, or else read further down the earlier results."""
        queries, requests = [], []
        if self._can_plan and (model := self._context.session):
            digest = select(await self._ranked(), min(_DIGEST_CHARACTERS, model.room))
            asked = (self._objective, self._modes, self._queries, digest, self._limits.queries)
            queries = await self._ask_for_queries(prompts().follow_up(*asked))
        try:
            requests = await self._search(queries) if queries else []
        except SearchFailed as failure:
            self._context.say(str(failure))
        await self._collector.read([*requests, *earlier], self._limits.pages // 2)

    async def _ask_for_queries(self, prompt: str) -> list[str]:
        given = json_object(await self._context.ask(prompt)).get("queries")
        texts = [each for each in given if isinstance(each, str)] if isinstance(given, list) else []
        lines = [one_line(text, 200) for text in texts[: self._limits.queries]]
        queries = [line for line in lines if line and line not in self._queries]
        self._terms += queries
        return queries

    async def _search(self, queries: list[str]) -> list[PageRequest]:
        queries = list(dict.fromkeys(queries))
        self._context.say(f"Queries: {one_line('; '.join(queries), 400)}")
        requests = await self._engines[0].search(queries, self._modes)
        self._queries += queries
        return requests

    async def _ranked(self, code: bool = False) -> list[Passage]:
        question = " ".join([self._objective, *self._terms])
        return await asyncio.to_thread(rank, list(self._collector.passages), question, code=code)

    async def _write(self) -> ResearchFindings:
        objective, limits, pages = self._objective, self._limits, self._collector.pages
        writer = FindingsWriter(self._context, objective, pages, limits.findings, limits.characters)

        async def write(mode: ResearchMode) -> object:
            ranked = await self._ranked(code=mode == "implementation")
            return await (
                writer.report(ranked) if mode == "study" else writer.findings(mode, ranked)
            )

        written = dict(zip(self._modes, await _run_together(*map(write, self._modes)), strict=True))
        if not any(written.values()):
            raise KapsoError("None of the pages found bears on the objective. Try other words.")
        model = self._context.session
        return ResearchFindings(
            objective,
            [Source.Idea(objective, f.page.url, f.text, f.title) for f in written.get("idea", ())],
            [
                Source.Implementation(objective, f.page.url, f.text, f.title)
                for f in written.get("implementation", ())
            ],
            written.get("study"),
            retrieved=[page.url for page in pages],
            searched_with=self._engines[0].name,
            written_by=model.name if model and writer.used_model else None,
        )

    def _explain_no_pages(self) -> str:
        if skipped := self._collector.skipped:
            reasons = "".join(f"\n  {each}" for each in skipped[:5])
            return (
                f"No search result could be read. Check the network, or try other words.{reasons}"
            )
        return f"Nothing was found with {self._engines[0].name}. Try other words."


def _engine(
    method: SearchMethod, settings: ResearchSettings, searcher: ModelSession | None
) -> SearchEngine:
    if method == "searxng":
        return SearxngSearch(searxng_url(settings), settings)
    return ModelSearch(searcher) if searcher and method != "keyless" else KeylessSearch()


async def _run_together(*jobs: Coroutine[Any, Any, Any]) -> list[Any]:
    """Run `jobs` concurrently. The first failure cancels the others, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


class PageCollector:
    """The pages that one run has read, each only once, with their passages."""

    def __init__(self, settings: ResearchSettings, say: Callable[[str], None]) -> None:
        self._settings, self._say = settings, say
        self._tried: set[str] = set()
        self.pages: list[WebPage] = []
        self.passages: list[Passage] = []
        self.skipped: list[str] = []
        """Each an address, with the reason."""

    async def read(self, requests: Sequence[PageRequest], wanted: int) -> None:
        """Read `wanted` more pages concurrently. The next request replaces one that fails."""
        waiting = enumerate(islice(self._untried(requests), wanted * TRIES_PER_PAGE))
        found: dict[int, WebPage] = {}

        async def read_one() -> None:
            for place, request in waiting:
                if page := await self._read_or_skip(request):
                    found[place] = page
                    if len(found) == (wanted + 1) // 2:  # The slowest are not worth the full wait.
                        grace = self._settings.fetch_seconds * _GRACE_SHARE
                        deadline.reschedule(asyncio.get_running_loop().time() + grace)
                    return

        try:
            async with asyncio.timeout(None) as deadline:
                await asyncio.gather(*(read_one() for _ in range(wanted)))
        except TimeoutError:
            self._say("Going on without the slowest pages.")
        for place in sorted(found):
            self._keep(found[place])

    def _keep(self, page: WebPage) -> None:
        """Add `page`, unless its address or its text has been read before."""
        if all(page.url != other.url and page.text != other.text for other in self.pages):
            self._tried.add(page_key(page.url))
            self.pages.append(page)
            self.passages += split(page)

    def _untried(self, requests: Sequence[PageRequest]) -> Iterator[PageRequest]:
        for request in requests:
            if (key := page_key(request.url)) not in self._tried:
                self._tried.add(key)
                yield request

    async def _read_or_skip(self, request: PageRequest) -> WebPage | None:
        try:
            return await read_page(request, self._settings)
        except Unreadable as reason:
            self.skipped.append(f"{one_line(request.url, 100)}: {reason}")
            self._say(f"Skipped {self.skipped[-1]}")
            return None
