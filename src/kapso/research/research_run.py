"""One piece of research: plan, search, read, follow up, write."""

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
from kapso.research.engines import Keyless, ModelSearch, SearchEngine, SearchFailed, Searxng
from kapso.research.fetching import PageRequest, read_page
from kapso.research.findings import ResearchDepth, ResearchFindings, ResearchMode, Source
from kapso.research.passages import Passage, promising_links, rank, select, split
from kapso.research.web_page import WebPage
from kapso.research.writing import FindingsWriter
from kapso.text import json_object, one_line, printable

QUERY_WORDS = 16
LINKS_FOLLOWED = 4
_DIGEST_CHARACTERS = 8000
_ANGLES = {"idea": "techniques", "implementation": "code example", "study": "comparison"}


@dataclass(frozen=True)
class Effort:
    queries: int
    pages: int
    entries: int
    characters: int
    """Of excerpts, in a request to write."""


EFFORTS = {"light": Effort(3, 6, 5, 14_000), "deep": Effort(5, 12, 8, 40_000)}


class ResearchRun:
    """`searcher` lends its web search, if it has one. Raises `InputError` if nothing can search."""

    def __init__(
        self,
        settings: ResearchSettings,
        context: ResearchContext,
        searcher: ModelSession | None,
        objective: str,
        modes: Sequence[ResearchMode],
        depth: ResearchDepth,
    ) -> None:
        ways = search_methods(settings, searcher)
        self._engines = [_engine(way, settings, searcher) for way in ways]
        self._context, self._modes, self._deep = context, modes, depth == "deep"
        self._objective, self._effort = printable(objective).strip(), EFFORTS[depth]
        self._reading = PageCollector(settings, context.say)
        self._queries: list[str] = []
        self._terms: list[str] = []
        """The model's queries, which add the field's own words to the objective's."""
        self._can_plan = context.session is not None and not context.session.is_small

    async def run(self) -> ResearchFindings:
        leads = await self._first_search()
        self._context.enter("reading")
        await self._reading.read(leads, self._effort.pages)
        if not self._reading.passages:
            raise KapsoError(self._why_nothing())
        if self._deep:
            self._context.enter("following up")
            links = promising_links(self._reading.pages, self._objective)
            await _together(self._reading.read(links, LINKS_FOLLOWED), self._follow_up(leads))
        self._context.say(f"Pages read: {len(self._reading.pages)}")
        self._context.enter("writing")
        return await self._write()

    async def _first_search(self) -> list[PageRequest]:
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
        """A light run spends a model call on this only if the objective is too long for a query."""
        if self._engines[0].plans_queries:
            return [self._objective]
        words = self._objective.split()
        plain, short = " ".join(words[:QUERY_WORDS]), len(words) <= QUERY_WORDS
        planned = []
        if self._can_plan and (self._deep or not short):
            prompt = prompts().plan(self._objective, self._modes, self._effort.queries)
            planned = await self._ask_for_queries(prompt)
        if planned:
            return [plain, *planned] if short else planned
        return [plain, *(f"{plain} {_ANGLES[mode]}" for mode in self._modes)]

    async def _follow_up(self, earlier: list[PageRequest]) -> None:
        """Looks for what the pages left open, or else further down the earlier results."""
        queries, leads = [], []
        if self._can_plan and (model := self._context.session):
            digest = select(await self._ranked(), min(_DIGEST_CHARACTERS, model.room))
            asked = (self._objective, self._modes, self._queries, digest, self._effort.queries)
            queries = await self._ask_for_queries(prompts().follow_up(*asked))
        try:
            leads = await self._search(queries) if queries else []
        except SearchFailed as failure:
            self._context.say(str(failure))
        await self._reading.read([*leads, *earlier], self._effort.pages // 2)

    async def _ask_for_queries(self, prompt: str) -> list[str]:
        given = json_object(await self._context.ask(prompt)).get("queries")
        texts = [each for each in given if isinstance(each, str)] if isinstance(given, list) else []
        lines = [one_line(text, 200) for text in texts[: self._effort.queries]]
        queries = [line for line in lines if line and line not in self._queries]
        self._terms += queries
        return queries

    async def _search(self, queries: list[str]) -> list[PageRequest]:
        queries = list(dict.fromkeys(queries))
        self._context.say(f"Queries: {one_line('; '.join(queries), 400)}")
        leads = await self._engines[0].search(queries, self._modes)
        self._queries += queries
        return leads

    async def _ranked(self, code: bool = False) -> list[Passage]:
        question = " ".join([self._objective, *self._terms])
        return await asyncio.to_thread(rank, list(self._reading.passages), question, code=code)

    async def _write(self) -> ResearchFindings:
        objective, effort, pages = self._objective, self._effort, self._reading.pages
        writer = FindingsWriter(self._context, objective, pages, effort.entries, effort.characters)

        async def write(mode: ResearchMode) -> object:
            ranked = await self._ranked(code=mode == "implementation")
            return await (
                writer.report(ranked) if mode == "study" else writer.entries(mode, ranked)
            )

        written = dict(zip(self._modes, await _together(*map(write, self._modes)), strict=True))
        if not any(written.values()):
            raise KapsoError("None of the pages found bears on the objective. Try other words.")
        ideas, implementations = (
            [(objective, each.page.url, each.text, each.title) for each in written.get(mode, ())]
            for mode in ("idea", "implementation")
        )
        model = self._context.session
        return ResearchFindings(
            objective,
            [Source.Idea(*each) for each in ideas],
            [Source.Implementation(*each) for each in implementations],
            written.get("study"),
            retrieved=[page.url for page in pages],
            searched_with=self._engines[0].name,
            written_by=model.name if model and writer.used_model else None,
        )

    def _why_nothing(self) -> str:
        if skipped := self._reading.skipped:
            reasons = "".join(f"\n  {each}" for each in skipped[:5])
            return (
                f"No search result could be read. Check the network, or try other words.{reasons}"
            )
        return f"Nothing was found with {self._engines[0].name}. Try other words."


def _engine(
    way: SearchMethod, settings: ResearchSettings, searcher: ModelSession | None
) -> SearchEngine:
    if way == "searxng":
        return Searxng(searxng_url(settings), settings)
    return ModelSearch(searcher) if searcher and way != "keyless" else Keyless()


async def _together(*jobs: Coroutine[Any, Any, Any]) -> list[Any]:
    """The first failure ends the others, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


TRIES_PER_PAGE = 3
_GRACE = 0.25


class PageCollector:
    def __init__(self, settings: ResearchSettings, say: Callable[[str], None]) -> None:
        self._settings, self._say = settings, say
        self._tried: set[str] = set()
        self.pages: list[WebPage] = []
        self.passages: list[Passage] = []
        self.skipped: list[str] = []
        """Each an address, with the reason."""

    async def read(self, leads: Sequence[PageRequest], wanted: int) -> None:
        """Reads `wanted` more pages at once. The next lead takes the place of one that fails."""
        waiting = enumerate(islice(self._untried(leads), wanted * TRIES_PER_PAGE))
        found: dict[int, WebPage] = {}

        async def read_one() -> None:
            for place, lead in waiting:
                if page := await self._try(lead):
                    found[place] = page
                    if len(found) == (wanted + 1) // 2:  # The slowest are not worth the full wait.
                        grace = self._settings.fetch_seconds * _GRACE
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
        if all(page.url != other.url and page.text != other.text for other in self.pages):
            self._tried.add(page_key(page.url))
            self.pages.append(page)
            self.passages += split(page)

    def _untried(self, leads: Sequence[PageRequest]) -> Iterator[PageRequest]:
        for lead in leads:
            if (key := page_key(lead.url)) not in self._tried:
                self._tried.add(key)
                yield lead

    async def _try(self, lead: PageRequest) -> WebPage | None:
        try:
            return await read_page(lead, self._settings)
        except Unreadable as reason:
            self.skipped.append(f"{one_line(lead.url, 100)}: {reason}")
            self._say(f"Skipped {self.skipped[-1]}")
            return None
