"""A model adds pages on a repository's principles, heuristics and workflows.

Each of its points must quote a file of the repository, or it is dropped.
"""

import asyncio
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

from kapso.agents.model_session import ModelSession
from kapso.errors import AgentFailed, AgentUnavailable
from kapso.knowledge.ingest.drafts import PageBlock, stem
from kapso.knowledge.ingest.repository_pages import RepositoryPages
from kapso.knowledge.pages import Citation
from kapso.text import json_object, macros, one_line

MOST_CALLS = 4
PAGES_PER_CALL = 6
MOST_POINTS = 10
MOST_DOMAINS = 6
SHORTEST_QUOTE, LONGEST_QUOTE = 12, 1500

_TYPES = ("Principle", "Heuristic", "Workflow")
_CODE = re.compile(r"`([^`]*)`")
_NAME = re.compile(r"[A-Za-z_]\w{2,}")
_ADDRESS = re.compile(r"https?://[^\s)>\]`\"']*[\w/]")


class Insights:
    """The pages that a model adds to `repository`, and the checks on what it writes."""

    def __init__(self, repository: RepositoryPages) -> None:
        self._repository, self._files = repository, repository.checkout.files
        self._names = {
            n for path, text in self._files.items() for n in _NAME.findall(f"{path} {text}")
        }
        self.dropped = 0
        """How many of the model's points were left out, since no file supports them."""
        self._cited: set[Citation] = set()

    async def add(self, session: ModelSession, on_error: Callable[[str], None]) -> bool:
        """Ask the model for pages, and add those that pass the checks.

        Returns False if a call failed, so that the model is asked again the next time that this
        source is learned.
        """
        ask = macros(__package__, "prompts.md.j2").insights
        most = 1 if session.is_small else PAGES_PER_CALL

        async def answer(files: dict[str, str]) -> dict[str, Any] | None:
            try:
                found = json_object(await session.ask(ask(self._repository.name, files, most)))
                if not isinstance(found.get("pages"), list):
                    raise AgentFailed("Its answer was not the JSON that was asked for.")
            except (AgentFailed, AgentUnavailable) as error:
                on_error(f"The model failed, so some pages are missing. {error}")
                return None
            return found

        answers = await asyncio.gather(*map(answer, self._batches(session.room)))
        for found in filter(None, answers):
            for page in found["pages"][:PAGES_PER_CALL]:
                self._add_page(page if isinstance(page, dict) else {})
        self._add_domains([found.get("domains") for found in filter(None, answers)])
        return None not in answers

    def _batches(self, room: int) -> Iterator[dict[str, str]]:
        """Yield the files for each call.

        Up to half of the calls read documents, and the others code.
        """
        documents, code = list(self._repository.documents), list(self._repository.modules)
        calls = 0
        for waiting, last in ((documents, MOST_CALLS // 2), (code, MOST_CALLS)):
            while waiting and calls < last:
                batch, left = {}, room
                while waiting and left >= min(room // 4, len(self._files[waiting[0]]) + 200):
                    path = waiting.pop(0)
                    batch[path] = self._files[path][: room // 4]
                    left -= len(batch[path]) + 200
                calls += 1
                yield batch

    def _add_page(self, page: dict[str, Any]) -> None:
        repository, drafts = self._repository, self._repository.drafts
        title, overview, points = _text(page, "title"), _text(page, "overview"), page.get("points")
        points = points[:MOST_POINTS] if isinstance(points, list) else []
        checked = [
            found for each in points if isinstance(each, dict) and (found := self._point(each))
        ]
        if not (stem(title) and self._is_grounded(title)):
            checked = []
        self.dropped += len(points) - len(checked)
        citations = [cited for _, _, cited in checked]
        if self._cited.issuperset(citations):  # nothing is left, or another page said it
            return
        self._cited.update(citations)
        # An overview may sum up the very points that were dropped.
        if len(checked) < len(points) or not (overview and self._is_grounded(overview)):
            overview = checked[0][0]
        body = []
        for text, quote, cited in checked:
            body += [PageBlock(f"{text} ({cited.title})"), PageBlock(quote, "code")]
        kind = page["type"] if page.get("type") in _TYPES else "Principle"
        sources = [repository.home, *citations]
        starter = repository.checkout.address if kind == "Workflow" else None
        named = f"{repository.name}: {title}"
        id_ = drafts.add(kind, title, named, overview, body, sources, starter)
        repository.link_to_names(id_)
        if repository.workflow:
            drafts.link(repository.workflow, [id_])

    def _point(self, point: dict[str, Any]) -> tuple[str, str, Citation] | None:
        """Return a point's text, quoted lines and citation, or None if a check fails."""
        text, path, quote = _text(point, "text"), _text(point, "file"), point.get("quote")
        wanted = "".join(quote.split()) if isinstance(quote, str) else ""
        has_quote = SHORTEST_QUOTE <= len(wanted) <= LONGEST_QUOTE
        if not (has_quote and text and self._is_grounded(text)):
            return None
        lines = self._files.get(path, "").split("\n")
        squeezed = ["".join(line.split()) for line in lines]
        if (start := "".join(squeezed).find(wanted)) < 0:
            return None
        ends = list(accumulate(map(len, squeezed)))
        first, last = bisect_right(ends, start), bisect_right(ends, start + len(wanted) - 1)
        cited = self._repository.checkout.cite(path, first + 1, last + 1)
        return text, "\n".join(lines[first : last + 1]), cited

    def _is_grounded(self, text: str) -> bool:
        """Return whether every name in backticks, and every address, is in the repository."""
        names = {name for code in _CODE.findall(text) for name in _NAME.findall(code)}
        return names <= self._names and all(
            any(address in file for file in self._files.values())
            for address in _ADDRESS.findall(text)
        )

    def _add_domains(self, lists: list[object]) -> None:
        pages = self._repository.drafts.pages
        named = (each for one in lists if isinstance(one, list) for each in one)
        names = (stem(each[:40]) for each in named if isinstance(each, str))
        domains = list(dict.fromkeys(filter(None, names)))[:MOST_DOMAINS]
        for id_, page in pages.items():
            pages[id_] = replace(page, domains=tuple(dict.fromkeys([*page.domains, *domains])))


def _text(fields: dict[str, Any], key: str) -> str:
    return one_line(fields[key], 1200) if isinstance(fields.get(key), str) else ""
