"""Picks what is worth a model's attention, by the words that it shares with the question."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urldefrag, urljoin

from kapso.research.fetching import PageRequest
from kapso.research.markup import blocks, heading, is_code
from kapso.research.web_page import WebPage
from kapso.runtime.text_index import Document, TextIndex
from kapso.text import fence

PASSAGE_CHARACTERS, CODE_CHARACTERS = 900, 2500
_CANDIDATES = 400
_CODE_WEIGHT = 3
_FILLER = re.compile(
    r"\b(?:an?|and|are|as|at|be|by|can|do|does|for|from|how|i|in|is|it|my|of|on|or|should|that|the"
    r"|this|to|we|what|when|which|why|with)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Passage:
    page: WebPage
    place: int
    heading: str
    text: str
    has_code: bool


Selection = dict[WebPage, list[Passage]]
"""The most relevant page first, and each page's passages in their own order."""


def split(page: WebPage) -> list[Passage]:
    return [
        Passage(page, place, title, "\n\n".join(group), any(map(_is_program, group)))
        for place, (title, group) in enumerate(_groups(page.text))
    ]


def rank(passages: Sequence[Passage], question: str, *, code: bool = False) -> list[Passage]:
    """Those that bear on `question`, best first. Each further one from a page counts for less."""
    distinct = list({each.text: each for each in reversed(passages)}.values())
    texts = [(each.heading, f"{each.page.title}\n{each.text}") for each in distinct]
    taken: Counter[WebPage] = Counter()
    weights = {}
    for at, score in _matches(texts, question):
        passage = distinct[at]
        taken[passage.page] += 1
        boost = _CODE_WEIGHT if code and passage.has_code else 1
        weights[passage] = boost * score / taken[passage.page] ** 0.5
    # With no word in common, as across languages, the search engine's judgment stands.
    if not weights:
        return sorted(passages, key=lambda each: each.place)
    return sorted(weights, key=lambda each: -weights[each])


def select(ranked: Sequence[Passage], characters: int) -> Selection:
    """The best that fit, and at least one."""
    chosen: Selection = {}
    for passage in ranked:
        cost = len(passage.text) + len(passage.heading) + (10 if passage.page in chosen else 200)
        if cost <= characters or not chosen:
            chosen.setdefault(passage.page, []).append(passage)
            characters -= cost
    return {page: sorted(own, key=lambda each: each.place) for page, own in chosen.items()}


def promising_links(pages: Sequence[WebPage], question: str) -> list[PageRequest]:
    """Code picks them, so no page can talk a model into visiting an address."""
    words = {}
    for page in pages:
        for address, label in page.links.items():
            with suppress(ValueError):
                words[PageRequest(urldefrag(urljoin(page.url, address)).url, page.home)] = label
    leads = [lead for lead in words if lead.url.startswith(("http://", "https://"))]
    asked = _stems(question)
    # One word in common is often just the field's name, which half of a page's links have.
    leads = [lead for lead in leads if len(asked & _stems(words[lead])) >= min(2, len(asked))]
    return [leads[at] for at, _ in _matches([("", words[lead]) for lead in leads], question)]


def _stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"\w+", _FILLER.sub(" ", text).lower())}


def _is_program(block: str) -> bool:
    return is_code(block) and _language(block) not in ("text", "console", "output")


def _language(code: str) -> str:
    return code.partition("\n")[0].strip("`~ ")[:20]


def _matches(texts: Sequence[tuple[str, str]], question: str) -> list[tuple[int, float]]:
    with TextIndex() as index:
        index.add(Document(str(at), body, title) for at, (title, body) in enumerate(texts))
        hits = index.search(_FILLER.sub(" ", question), _CANDIDATES)
    return [(int(hit.key), hit.score) for hit in hits]


def _groups(text: str) -> Iterator[tuple[str, list[str]]]:
    """Blocks under one heading. Code stays with the words that lead up to it."""
    title, size = "", 0
    group: list[str] = []
    for block in _short_blocks(text):
        head = heading(block)
        room = CODE_CHARACTERS if is_code(block) else PASSAGE_CHARACTERS
        if group and (head or size + len(block) > room):
            yield title, group
            group, size = [], 0
        if head:
            title = head[1][:120]
        else:
            group.append(block)
            size += len(block)
    if group:
        yield title, group


def _short_blocks(text: str) -> Iterator[str]:
    for block in blocks(text):
        if len(block) <= (CODE_CHARACTERS if is_code(block) else PASSAGE_CHARACTERS):
            yield block
        elif is_code(block):
            code = block.partition("\n")[2].rpartition("\n")[0]
            yield from (fence(part, _language(block)) for part in _cut(code, CODE_CHARACTERS))
        else:
            yield from _cut(block, PASSAGE_CHARACTERS)


def _cut(text: str, size: int) -> Iterator[str]:
    """At the end of a line or else of a sentence or word, where there is one."""
    start = 0
    while start + size < len(text):
        ends = (text.rfind(gap, start + size // 2, start + size) + 1 for gap in ("\n", ". ", " "))
        end = next(filter(None, ends), start + size)
        yield text[start:end]
        start = end
    yield text[start:]
