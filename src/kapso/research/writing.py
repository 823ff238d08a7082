"""The writer turns passages into ideas, implementations or a report, each citing its pages."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from kapso.markdown import parse_blocks
from kapso.research.base import ResearchContext, prompts
from kapso.research.citations import CitationChecker
from kapso.research.findings import ResearchMode, Source
from kapso.research.passages import Passage, select
from kapso.research.web_page import WebPage
from kapso.text import one_line, printable

EXTRACT = "Extract, in the page's own words:"
ADAPTED = "The model wrote the code below; it is not on the page as it stands."
_EXTRACT_CHARACTERS = {"idea": 1200, "implementation": 3000, "study": 2000}
_SMALL_MODELS_PAGES = 3
_NUMBERING = re.compile(r"^\d{1,2}[.)] +", re.MULTILINE)
_NOTHING = re.compile(r"\W*NOTHING\W*")


@dataclass(frozen=True)
class WrittenFinding:
    """An idea or an implementation, with the page that it comes from."""

    page: WebPage
    title: str
    text: str


class FindingsWriter:
    """The writer of one run's findings.

    A capable model writes them, and a small model summarises one page at a time. With no model, the
    pages are quoted.
    """

    def __init__(
        self,
        context: ResearchContext,
        objective: str,
        pages: Sequence[WebPage],
        count: int,
        characters: int,
    ) -> None:
        self._context, self._objective, self._pages = context, objective, pages
        self._count, self._characters = count, characters
        self._summaries: dict[WebPage, asyncio.Task[str]] = {}
        self.used_model = False

    async def findings(self, mode: ResearchMode, ranked: Sequence[Passage]) -> list[WrittenFinding]:
        """Write the ideas or implementations. Pages are quoted if the model cites none of them."""
        answer, shown = await self._draft(mode, ranked)
        if _NOTHING.fullmatch(answer):
            return []
        findings = [e for section in _sections(answer) if (e := self._finding(*section, shown))]
        self._note_whether_usable(mode, answer, usable=bool(findings))
        return findings[: self._count] or await self._by_page(mode, ranked)

    async def report(self, ranked: Sequence[Passage]) -> Source.ResearchReport | None:
        """Write the report. Returns None if the model finds none of the passages relevant."""
        answer, shown = await self._draft("study", ranked)
        if _NOTHING.fullmatch(answer):
            return None
        citations = CitationChecker(self._pages, shown)
        text = citations.check(answer, lambda page: f"[{citations.cited.index(page) + 1}]")
        self._note_whether_usable("study", answer, usable=bool(cited := citations.cited))
        if not cited:
            findings = await self._by_page("study", ranked)
            cited = [each.page for each in findings]
            text = "\n\n".join(
                f"### {e.title} [{n}]\n\n{e.text}" for n, e in enumerate(findings, 1)
            )
        return Source.ResearchReport(self._objective, text, [page.url for page in cited])

    async def _draft(
        self, mode: ResearchMode, ranked: Sequence[Passage]
    ) -> tuple[str, list[WebPage]]:
        """Return the model's answer and the pages that it was shown.

        Without a capable model, none.
        """
        model = self._context.session
        if model is None or model.is_small:
            return "", []
        for _ in range(2):
            room = min(self._characters, model.room)
            selection = select(ranked, room)
            prompt = prompts().write(self._objective, mode, selection, self._count)
            answer = await self._context.ask(prompt)
            if answer or model.room >= room:  # A server that refuses the size lowers `room`.
                break
        return _strip_outer_fence(printable(answer)), list(selection)

    def _note_whether_usable(self, mode: ResearchMode, answer: str, usable: bool) -> None:
        self.used_model |= usable
        if answer and not usable:
            self._context.say(
                f"The model cited no page that was read, so for {mode} pages are quoted."
            )

    def _finding(self, title: str, body: str, shown: Sequence[WebPage]) -> WrittenFinding | None:
        """Make a finding of one section of the answer. Returns None if it cites no page."""
        citations = CitationChecker(self._pages, shown)
        title = one_line(citations.check(title))
        text = citations.check(body, lambda p: "" if p is citations.cited[0] else f"({p.url})")
        if not (citations.cited and text):
            return None
        page = citations.cited[0]
        text = _flag_new_code(text, citations.cited)
        return WrittenFinding(page, title or self._title(page), text)

    async def _by_page(self, mode: ResearchMode, ranked: Sequence[Passage]) -> list[WrittenFinding]:
        """Make a finding of each of the best pages, by quoting its best passages."""
        if mode == "implementation":
            ranked = [each for each in ranked if each.has_code] or ranked
        small = self._context.session is not None and self._context.session.is_small
        best = dict.fromkeys(each.page for each in ranked)
        findings = []
        for page in islice(best, _SMALL_MODELS_PAGES if small else self._count):
            own = select([each for each in ranked if each.page is page], _EXTRACT_CHARACTERS[mode])
            quote = CitationChecker(self._pages).check(_join_passages(own[page]))
            summary = await self._summary(page, quote) if small else ""
            text = f"{summary}\n\n{EXTRACT}\n\n{quote}".strip()
            findings.append(WrittenFinding(page, self._title(page), text))
        return findings

    async def _summary(self, page: WebPage, quote: str) -> str:
        """Have a small model summarise one page.

        It cannot be trusted to cite, so it sees a single page, and the quote is kept beside its
        summary.
        """
        if page not in self._summaries:
            prompt = prompts().summarise(self._objective, quote)
            self._summaries[page] = asyncio.create_task(self._context.ask(prompt))
        summary = CitationChecker(self._pages).check(printable(await self._summaries[page]))
        self.used_model |= bool(summary)
        return summary

    def _title(self, page: WebPage) -> str:
        return one_line(CitationChecker(self._pages).check(page.title)) or page.url


def _join_passages(passages: Sequence[Passage]) -> str:
    gaps = ["", *("" if b.place == a.place + 1 else "[...]\n\n" for a, b in pairwise(passages))]
    return "\n\n".join(gap + each.text for gap, each in zip(gaps, passages, strict=True))


def _strip_outer_fence(answer: str) -> str:
    """Remove the fence that some models put around their whole answer."""
    first, _, rest = answer.strip().partition("\n")
    return rest.removesuffix("```") if first in ("```markdown", "```md") else answer


def _sections(answer: str) -> list[tuple[str, str]]:
    """Split an answer into titles and bodies, at whichever level of heading the model used."""
    blocks = list(parse_blocks(answer))
    levels = {block.level for block in blocks if block.kind == "heading"}
    level = min(levels - {1}, default=1)
    sections: list[tuple[str, list[str]]] = [("", [])]
    for block in blocks:
        if block.kind == "heading" and block.level <= level:
            sections.append((_NUMBERING.sub("", block.content), []))
        elif levels or block.kind == "code":
            sections[-1][1].append(block.source)
        else:  # With no headings, each paragraph or numbered item is a finding.
            sections += [("", [item]) for item in _NUMBERING.split(block.source) if item]
    return [(title, "\n\n".join(body)) for title, body in sections]


def _flag_new_code(text: str, pages: Sequence[WebPage]) -> str:
    """Put a warning above each piece of code that has a line which none of `pages` has."""
    known = "".join("".join(page.text.split()) for page in pages)

    parts = []
    for block in parse_blocks(text):
        lines = block.content.split("\n") if block.kind == "code" else []
        if any("".join(line.split()) not in known for line in lines):
            parts.append(ADAPTED)
        parts.append(block.source)
    return "\n\n".join(parts)
