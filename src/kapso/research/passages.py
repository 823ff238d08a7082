"""This module picks the passages to show a model, by the words they share with the question."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urldefrag, urljoin

from kapso.markdown import MarkdownBlock, parse_blocks
from kapso.research.fetching import PageRequest
from kapso.research.web_page import WebPage
from kapso.runtime.text_index import Document, TextIndex, count_shared_words, query_words
from kapso.text import fence

PASSAGE_CHARACTERS, CODE_CHARACTERS = 900, 2500
_CANDIDATES = 400
_CODE_WEIGHT = 3


@dataclass(frozen=True)
class Passage:
    """A few paragraphs or pieces of code that stand together under one heading of a page."""

    page: WebPage
    place: int
    """Its position among the passages of its page."""
    heading: str
    text: str
    has_code: bool


Selection = dict[WebPage, list[Passage]]
"""Passages by page: the most relevant page first, and each page's passages in their own order."""


def split(page: WebPage) -> list[Passage]:
    """Split a page into its passages."""
    return [
        Passage(
            page, place, title, "\n\n".join(b.source for b in group), any(map(_is_program, group))
        )
        for place, (title, group) in enumerate(_groups(page.text))
    ]


def rank(passages: Sequence[Passage], question: str, *, code: bool = False) -> list[Passage]:
    """Return the passages that are relevant to `question`, the best first.

    Each further passage from one page counts for less. With `code`, those that hold code count for
    more.
    """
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
    """Return the best passages that fit into `characters`, and always at least one."""
    chosen: Selection = {}
    for passage in ranked:
        cost = len(passage.text) + len(passage.heading) + (10 if passage.page in chosen else 200)
        if cost <= characters or not chosen:
            chosen.setdefault(passage.page, []).append(passage)
            characters -= cost
    return {page: sorted(own, key=lambda each: each.place) for page, own in chosen.items()}


def promising_links(pages: Sequence[WebPage], question: str) -> list[PageRequest]:
    """Return the links on `pages` whose words match `question`, the best first.

    Code picks them, so no page can talk a model into visiting an address.
    """
    labels: dict[PageRequest, str] = {}
    for page in pages:
        for address, label in page.links.items():
            with suppress(ValueError):
                url = urldefrag(urljoin(page.url, address)).url
                labels[PageRequest(url, page.trusted_site)] = label
    links = [link for link in labels if link.url.startswith(("http://", "https://"))]
    asked = query_words(question.lower())  # in lower case, or `PyTorch` would be three words
    shared = count_shared_words({repr(link): labels[link] for link in links}, asked)
    # One word in common is often just the field's name, which half of a page's links have.
    links = [link for link in links if shared[repr(link)] >= min(2, len(asked))]
    return [links[at] for at, _ in _matches([("", labels[link]) for link in links], question)]


def _is_program(block: MarkdownBlock) -> bool:
    return block.kind == "code" and block.info not in ("text", "console", "output")


def _matches(texts: Sequence[tuple[str, str]], question: str) -> list[tuple[int, float]]:
    """Search `texts`, each a title and a body, and return the position and score of each match."""
    with TextIndex() as index:
        index.add(Document(str(at), body, title) for at, (title, body) in enumerate(texts))
        hits = index.search(question, _CANDIDATES)
    return [(int(hit.key), hit.score) for hit in hits]


def _groups(text: str) -> Iterator[tuple[str, list[MarkdownBlock]]]:
    """Yield runs of blocks with their heading. Code stays with the words that lead up to it."""
    title, size = "", 0
    group: list[MarkdownBlock] = []
    for block in _short_blocks(text):
        if group and (block.kind == "heading" or size + len(block.source) > _room_for(block)):
            yield title, group
            group, size = [], 0
        if block.kind == "heading":
            title = block.content[:120]
        else:
            group.append(block)
            size += len(block.source)
    if group:
        yield title, group


def _short_blocks(text: str) -> Iterator[MarkdownBlock]:
    """Yield the blocks of `text`, cutting each one that is too long for a passage."""
    for block in parse_blocks(text):
        if len(block.source) <= (room := _room_for(block)):
            yield block
        elif block.kind == "code":
            for part in _cut(block.content, room):
                yield block._replace(source=fence(part, block.info[:20]))
        else:
            for part in _cut(block.source, room):
                yield block._replace(kind="paragraph", source=part)


def _room_for(block: MarkdownBlock) -> int:
    return CODE_CHARACTERS if block.kind == "code" else PASSAGE_CHARACTERS


def _cut(text: str, size: int) -> Iterator[str]:
    """Cut `text` into parts of at most `size`, preferably after a line, sentence or word."""
    start = 0
    while start + size < len(text):
        ends = (text.rfind(gap, start + size // 2, start + size) + 1 for gap in ("\n", ". ", " "))
        end = next(filter(None, ends), start + size)
        yield text[start:end]
        start = end
    yield text[start:]
