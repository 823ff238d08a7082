"""This module builds new pages from others' text, which must not become a link or a tag."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal

from kapso.knowledge.pages import RELATED, Citation, PageLink, WikiPage
from kapso.text import fence, one_line, printable

MOST_BLOCK_CHARACTERS = 30_000
MOST_PAGE_CHARACTERS = 300_000
MOST_STEM_BYTES = 120

_INLINE_CODE_OR_MARKUP = re.compile(
    r"(?m)^ {0,3}(?:`(?=``)|~(?=~~))|(?P<code>`[^`\n]*+`)|^ {0,3}[#=]"
    r"|\[(?=[\[`])|\](?=[(`])|<(?=syntaxhighlight|source|pre|code|nowiki|math|!--)"
)
_TAG_IN_CODE = re.compile(r"\[\[(?=\w++::)")
_EDGES = {
    ("Workflow", "Principle"): "step",
    ("Workflow", "Implementation"): "step",
    ("Principle", "Implementation"): "implemented_by",
    ("Implementation", "Principle"): "implements",
    ("Heuristic", "Implementation"): "used_by",
    ("Environment", "Implementation"): "required_by",
}
_EDGES_TO = {"Environment": "requires_env", "Heuristic": "uses_heuristic"}


@dataclass(frozen=True)
class PageBlock:
    """A paragraph, a heading or a piece of code in the body of a new page."""

    text: str
    kind: Literal["prose", "heading", "code"] = "prose"
    language: str = ""

    def markup(self) -> str:
        """Return the block as wiki text, with anything that would read as markup escaped."""
        text = _TAG_IN_CODE.sub("[[ ", printable(self.text))
        if len(text) > MOST_BLOCK_CHARACTERS:
            text = f"{text[:MOST_BLOCK_CHARACTERS]} [...]"
        if self.kind == "heading":
            return f"=== {_escape_markup(one_line(text))} ==="
        if self.kind == "prose":
            return _escape_markup(text.strip())
        return fence(text, re.sub(r"[^\w+-]", "", self.language)[:20])


@dataclass
class Drafts:
    """The new pages of one source, by id. Each id starts with `prefix`."""

    prefix: str = ""
    domains: Sequence[str] = ()
    pages: dict[str, WikiPage] = field(default_factory=dict)
    _taken: Counter[str] = field(default_factory=Counter)
    """How often each id has been asked for, ignoring case as some file systems do."""

    def add(
        self,
        page_type: str,
        name: str,
        title: str,
        overview: str,
        body: Iterable[PageBlock],
        sources: Iterable[Citation],
        repository: str | None = None,
    ) -> str:
        """Make a page, and return its id, which is numbered if `name` is taken."""
        id_ = f"{page_type}/{stem(f'{self.prefix} {name}')}"
        overview = one_line(overview, 600)
        blocks = list(body)
        blocks[:2] = [
            b for b in blocks[:2] if b.kind != "prose" or one_line(b.text, 700) != overview
        ]
        parts = [part for block in blocks if (part := block.markup())]
        fitting = bisect(list(accumulate(map(len, parts))), MOST_PAGE_CHARACTERS)
        while (taken := self._taken[id_.casefold()]) > 0:
            self._taken[id_.casefold()] += 1
            id_ = f"{id_}_{taken + 1}"
        self._taken[id_.casefold()] = 1
        self.pages[id_] = WikiPage(
            id=id_,
            page_type=page_type,
            title=one_line(title, 160),
            overview=_TAG_IN_CODE.sub("[[ ", overview),
            content="\n\n".join(parts[:fitting]),
            domains=tuple(dict.fromkeys(filter(None, map(stem, self.domains)))),
            sources=tuple(
                dict.fromkeys(
                    Citation(*(one_line(part, 2000) for part in each)) for each in sources
                )
            ),
            repository=repository,
        )
        return id_

    def link(self, id_: str, targets: Iterable[str]) -> None:
        """Link the page `id_` to `targets`. Each edge follows from the types of its two pages."""
        page, links = self.pages[id_], []
        for target in targets:
            kind = target.partition("/")[0]
            edge = _EDGES.get((page.page_type, kind)) or _EDGES_TO.get(kind, RELATED)
            links += [PageLink(edge, target)] if target != id_ else []
        self.pages[id_] = replace(page, links=tuple(dict.fromkeys([*page.links, *links])))


def stem(name: str) -> str:
    """Return `name` as the stem of a file name: its letters and digits, joined by underscores."""
    words = "_".join(re.findall(r"[^\W_]+", name))
    return words.encode()[:MOST_STEM_BYTES].decode(errors="ignore").rstrip("_")


def _escape_markup(text: str) -> str:
    return _INLINE_CODE_OR_MARKUP.sub(lambda found: found["code"] or _escape_last(found[0]), text)


def _escape_last(text: str) -> str:
    return f"{text[:-1]}&#{ord(text[-1])};"
