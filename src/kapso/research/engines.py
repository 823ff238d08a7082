"""Search engines find the addresses of pages. Kapso then reads the pages itself."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

from anyio import to_thread
from httpx2 import URL, InvalidURL

from kapso.agents.model_session import ModelSession
from kapso.agents.programs.runner import ProgramAgent
from kapso.config import ResearchSettings
from kapso.errors import AgentFailed, InputError, KapsoError
from kapso.models.client import ModelClient, WebSearch
from kapso.research.addresses import Unreadable, same_host
from kapso.research.base import prompts
from kapso.research.citations import urls_in
from kapso.research.fetching import PageRequest, download, within_limits
from kapso.research.findings import ResearchMode
from kapso.text import one_line

RESULTS_PER_QUERY = 20
_MOST_RESULTS_MB = 10
# At the start of a word, these would pick an engine, a language or a redirect.
_SEARXNG_SYNTAX = re.compile(r"(?<!\S)[!:?<]+")


class SearchFailed(KapsoError):
    """The search itself did not work, as opposed to finding nothing."""


class SearchEngine(ABC):
    """One way to search the web."""

    name: str
    plans_queries = False
    """Whether it takes whole questions, and thinks of its own keywords."""

    @abstractmethod
    async def search(
        self, queries: Sequence[str], modes: Sequence[ResearchMode]
    ) -> list[PageRequest]:
        """Return the pages to read, the best first. Raises `SearchFailed`."""


class KeywordEngine(SearchEngine):
    """An engine that looks up each query on its own."""

    async def search(
        self, queries: Sequence[str], modes: Sequence[ResearchMode]
    ) -> list[PageRequest]:
        """Interleave the results of all queries. One query that fails does not lose the others."""
        outcomes = await asyncio.gather(*map(self._look_up, queries), return_exceptions=True)
        lists = [each[:RESULTS_PER_QUERY] for each in outcomes if isinstance(each, list)]
        for each in outcomes:
            if isinstance(each, BaseException) and not (any(lists) and type(each) is SearchFailed):
                raise each
        return [request for row in zip_longest(*lists) for request in row if request]

    @abstractmethod
    async def _look_up(self, query: str) -> list[PageRequest]: ...


class SearxngSearch(KeywordEngine):
    """The search of the user's own SearXNG server."""

    def __init__(self, address: str, settings: ResearchSettings) -> None:
        try:
            url = URL(address)
        except InvalidURL as error:
            raise InputError(f"The address of SearXNG is wrong: {error}. Correct it.") from None
        self._url = url.copy_with(path=url.path.rstrip("/").removesuffix("/search") + "/search")
        self._settings = settings
        self.name = f"SearXNG at {url.netloc.decode()}"

    async def _look_up(self, query: str) -> list[PageRequest]:
        url = self._url.copy_merge_params({"q": _SEARXNG_SYNTAX.sub("", query), "format": "json"})
        try:
            async with within_limits(self._settings):
                response = await download(url, _MOST_RESULTS_MB)
        except Unreadable as error:
            raise self._failure(str(error), "Check its address, and that it is running") from None
        if response.status_code == 403:
            raise self._failure("HTTP 403", "Add json to search.formats in its settings.yml")
        with suppress(ValueError, RecursionError):
            match response.json():
                case {"results": [], "unresponsive_engines": [_, *_] as silent}:
                    raise self._failure(f"no answer from {silent}", "Check its engines")
                case {"results": list(results)}:
                    urls = [each.get("url") for each in results if isinstance(each, dict)]
                    return [self._request(url) for url in urls if isinstance(url, str)]
        raise self._failure(f"HTTP {response.status_code} without results", "Check its address")

    def _request(self, url: str) -> PageRequest:
        """Make the request for a result.

        One on the server's own host is trusted, even if private.
        """
        with suppress(InvalidURL, ValueError):
            if same_host(URL(url), self._url):
                return PageRequest(url, trusted_site=url)
        return PageRequest(url)

    def _failure(self, cause: str, remedy: str) -> SearchFailed:
        return SearchFailed(f"{self.name} failed ({one_line(cause)}). {remedy}.")


class KeylessSearch(KeywordEngine):
    """The search of public engines through the ddgs package, which needs no key."""

    name = "public search engines, through ddgs"

    def __init__(self) -> None:
        self._concurrency = asyncio.Semaphore(2)  # Public engines refuse a burst of queries.

    async def _look_up(self, query: str) -> list[PageRequest]:
        from ddgs import DDGS
        from ddgs.exceptions import DDGSException

        try:
            async with self._concurrency:
                results = await to_thread.run_sync(DDGS().text, query, abandon_on_cancel=True)
        except DDGSException as error:
            raise SearchFailed(
                f"The keyless search gave nothing ({one_line(str(error)).rstrip('.')}). Check the "
                "network, or search another way: set SEARXNG_URL, pass --model with a model of "
                "Anthropic, OpenAI or Google, or sign in to Claude Code or Codex."
            ) from None
        return [PageRequest(each["href"]) for each in results if each.get("href")]


class ModelSearch(SearchEngine):
    """The search tool of a provider or of an agent program."""

    plans_queries = True

    def __init__(self, session: ModelSession) -> None:
        self._session = session
        self.name = f"the web search of {session.name}"

    async def search(
        self, queries: Sequence[str], modes: Sequence[ResearchMode]
    ) -> list[PageRequest]:
        remedy = "Set SEARXNG_URL, or research.search: keyless."
        try:
            found = await self._ask(prompts().search(queries, modes))
        except AgentFailed as error:
            raise SearchFailed(f"{str(error).rstrip('.')}. {remedy}") from None
        if found.urls is None:
            raise SearchFailed(f"{self._session.name} answered without searching. {remedy}")
        # Its own picks come first. Where results are disclosed, a pick must be one of them.
        picks = [url for url in urls_in(found.text) if url in found.urls or not found.urls]
        if not (picks or found.urls):
            raise SearchFailed(f"Nothing was found with {self.name}. {remedy}")
        return [PageRequest(url) for url in dict.fromkeys([*picks, *found.urls])]

    async def _ask(self, prompt: str) -> WebSearch:
        source = self._session.source
        async with self._session.question() as meter:
            if isinstance(source, ModelClient):
                return await source.search_web(prompt, meter)
            assert isinstance(source, ProgramAgent)
            with self._session.empty_shell() as shell:
                return await source.search_web(prompt, shell, meter)
