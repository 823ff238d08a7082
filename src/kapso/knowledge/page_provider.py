"""The wiki, as a campaign sees it: the few pages about its goal, and where to start from."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kapso.brief.provider import Reference, Topic
from kapso.config import Config
from kapso.knowledge.base import Ask, KnowledgeHit
from kapso.knowledge.knowledge_base import KnowledgeBase, to_stderr
from kapso.knowledge.pages import WikiPage
from kapso.runtime.redaction import without_credentials
from kapso.runtime.text_index import GOAL_WORDS, Document, TextIndex, query_words
from kapso.text import one_line, printable

_CANDIDATES = 10
_WORDS_SHARE = 0.2
_LONGEST_REFERENCE = 1500
# "Fine-tune" names a subject.
_ANY_GOAL = (GOAL_WORDS - {"tune"}) | {"failing", "faster", "fix", "speed", "test", "tests", "up"}
# Any other address could name the user's own files, or a server inside their network.
_PUBLIC_REPOSITORY = re.compile(
    r"https://(?:github\.com|gitlab\.com|bitbucket\.org|codeberg\.org)(?:/\w[\w.-]*){2}/?", re.ASCII
)


class _Bar(NamedTuple):
    closeness: float
    opening: int
    """How many of a page's first characters are looked at for the goal's words."""


_RELEVANT, _CLEAR = _Bar(0.48, 1500), _Bar(0.6, 250)


class PageProvider:
    """Everything is chosen once, for the goal."""

    def __init__(
        self, knowledge: KnowledgeBase, pages: Sequence[WikiPage], workflow: WikiPage | None
    ) -> None:
        self.knowledge = knowledge
        self._references = [_reference(page) for page in pages]
        self._workflow = workflow

    def references(self, topic: Topic) -> Sequence[Reference]:
        return self._references

    def starter_repository(self) -> str | None:
        """That of a workflow which clearly matches the goal, if it is safe to clone."""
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
    knowledge = await asyncio.to_thread(
        KnowledgeBase, path, config, search_type=search_type, say=say
    )
    try:
        most = config.knowledge.pages_in_brief
        query = knowledge.query(goal, max(most, _CANDIDATES))
        hits = await knowledge.answer(query, ask) if most else []
        pages = [hit.page for hit in hits if hit.chosen] or _close_to(goal, hits, _RELEVANT)
        query = knowledge.query(goal, 3, page_types="Workflow", rerank=False)
        workflows = _close_to(goal, await asyncio.to_thread(knowledge.index.search, query), _CLEAR)
    except BaseException:
        knowledge.close()
        raise
    return PageProvider(knowledge, pages[:most], next(filter(_repository, workflows), None))


def _close_to(goal: str, hits: Sequence[KnowledgeHit], bar: _Bar) -> list[WikiPage]:
    """A search always has a best page. These measures also say whether it is any good."""
    telling = [w for w in query_words(goal) if w not in _ANY_GOAL and not w.isdecimal()]
    if not telling:
        return []
    with TextIndex() as index:
        index.add(Document(hit.id, _opening(hit, bar)) for hit in hits)
        shared = Counter(found.key for word in telling for found in index.search(word, len(hits)))

    def closeness(hit: KnowledgeHit) -> float:
        # Half of a short goal's words is as telling as a quarter of a long one's.
        words = min(1.0, shared[hit.id] / (2 * math.sqrt(len(telling))))
        if hit.similarity is None:
            return words if shared[hit.id] > 1 else 0
        return hit.similarity + _WORDS_SHARE * words

    return [hit.page for hit in hits if closeness(hit) >= bar.closeness]


def _opening(hit: KnowledgeHit, bar: _Bar) -> str:
    """With words alone to go by, only those that say what the page is about count."""
    return hit.page.titled[: (_CLEAR if hit.similarity is None else bar).opening]


def _repository(page: WikiPage) -> str | None:
    cited = (source.url for source in page.sources if source.kind.lower() == "repo")
    return page.repository or next(cited, None)


def _reference(page: WikiPage) -> Reference:
    return Reference(
        "page", page.id, one_line(page.title), printable(page.text[:_LONGEST_REFERENCE])
    )
