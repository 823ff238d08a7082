"""The page provider gives a campaign the few wiki pages about its goal, and code to start from."""

import asyncio
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kapso.brief.provider import Reference, Topic
from kapso.config import Config
from kapso.knowledge.base import Ask, KnowledgeHit
from kapso.knowledge.knowledge_base import KnowledgeBase, to_stderr
from kapso.knowledge.pages import WikiPage
from kapso.runtime.redaction import without_credentials
from kapso.runtime.text_index import GOAL_WORDS, count_shared_words, query_words
from kapso.text import one_line, printable

_CANDIDATES = 10
_WORDS_SHARE = 0.2
_LONGEST_REFERENCE = 1500
# "Fine-tune" names a subject.
_GENERIC_WORDS = (GOAL_WORDS - {"tune"}) | {
    "failing",
    "faster",
    "fix",
    "speed",
    "test",
    "tests",
    "up",
}
# Any other address could name the user's own files, or a server inside their network.
_PUBLIC_REPOSITORY = re.compile(
    r"https://(?:github\.com|gitlab\.com|bitbucket\.org|codeberg\.org)(?:/\w[\w.-]*){2}/?", re.ASCII
)


class _Threshold(NamedTuple):
    """How close to the goal a page has to be."""

    closeness: float
    opening: int
    """How many of a page's first characters are looked at for the goal's words."""


_RELEVANT, _CLEAR_MATCH = _Threshold(0.48, 1500), _Threshold(0.6, 250)


class PageProvider:
    """The pages that every brief of a campaign refers to. They are chosen once, for the goal."""

    def __init__(
        self, knowledge: KnowledgeBase, pages: Sequence[WikiPage], workflow: WikiPage | None
    ) -> None:
        self.knowledge = knowledge
        self._references = [_reference(page) for page in pages]
        self._workflow = workflow

    def references(self, topic: Topic) -> Sequence[Reference]:
        return self._references

    def starter_repository(self) -> str | None:
        """Return the repository of a workflow that clearly matches the goal, if it is safe to
        clone.
        """
        if not (page := self._workflow) or not (address := _repository(page)):
            return None
        if _PUBLIC_REPOSITORY.fullmatch(address):
            return address
        self.knowledge.index.notice(
            f"{one_line(page.id)} names {one_line(without_credentials(address))}, which is not a "
            "repository on a public host. To start from it, pass it as --initial-repo."
        )
        return None

    def close(self) -> None:
        """Close the index."""
        self.knowledge.close()


async def open_provider(
    path: Path,
    config: Config,
    *,
    goal: str,
    search_type: str | None = None,
    ask: Ask | None = None,
    say: Callable[[str], None] = to_stderr,
) -> PageProvider:
    """Open the index at `path`, and choose the pages and the workflow for `goal`."""
    knowledge = await asyncio.to_thread(
        KnowledgeBase, path, config, search_type=search_type, say=say
    )
    try:
        most = config.knowledge.pages_in_brief
        query = knowledge.query(goal, max(most, _CANDIDATES))
        hits = await knowledge.answer(query, ask) if most else []
        pages = [hit.page for hit in hits if hit.chosen] or _close_to(goal, hits, _RELEVANT)
        query = knowledge.query(goal, 3, page_types="Workflow", rerank=False)
        workflows = _close_to(
            goal, await asyncio.to_thread(knowledge.index.search, query), _CLEAR_MATCH
        )
    except BaseException:
        knowledge.close()
        raise
    return PageProvider(knowledge, pages[:most], next(filter(_repository, workflows), None))


def _close_to(goal: str, hits: Sequence[KnowledgeHit], threshold: _Threshold) -> list[WikiPage]:
    """Return the pages of `hits` that are close enough to the goal.

    A search always has a best page, so its scores do not say whether that page is any good.
    """
    keywords = [w for w in query_words(goal) if w not in _GENERIC_WORDS and not w.isdecimal()]
    if not keywords:
        return []
    shared = count_shared_words({hit.id: _opening(hit, threshold) for hit in hits}, keywords)

    def closeness(hit: KnowledgeHit) -> float:
        # Half of a short goal's words says as much as a quarter of a long one's.
        words = min(1.0, shared[hit.id] / (2 * math.sqrt(len(keywords))))
        if hit.similarity is None:
            return words if shared[hit.id] > 1 else 0
        return hit.similarity + _WORDS_SHARE * words

    return [hit.page for hit in hits if closeness(hit) >= threshold.closeness]


def _opening(hit: KnowledgeHit, threshold: _Threshold) -> str:
    """Return the start of the page, in which the goal's words are looked for.

    Without embeddings it is short, since only the words that say what the page is about should
    count.
    """
    return hit.page.titled[: (_CLEAR_MATCH if hit.similarity is None else threshold).opening]


def _repository(page: WikiPage) -> str | None:
    cited = (source.url for source in page.sources if source.kind.lower() == "repo")
    return page.repository or next(cited, None)


def _reference(page: WikiPage) -> Reference:
    return Reference(
        "page", page.id, one_line(page.title), printable(page.text[:_LONGEST_REFERENCE])
    )
