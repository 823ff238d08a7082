"""This module makes pages of research findings. They are written already, so it needs no model."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from kapso.errors import InputError
from kapso.knowledge.ingest import prose
from kapso.knowledge.ingest.drafts import Drafts, PageBlock
from kapso.knowledge.pages import Citation
from kapso.research.findings import ResearchFindings, Source
from kapso.runtime.redaction import PublishingRedactor
from kapso.text import printable

Finding = Source.Idea | Source.Implementation | Source.ResearchReport

MOST_CHARACTERS = 200_000

_MARK = re.compile(r"`[^`\n]*+`|(?<![\w)])\[(\d{1,4})\](?!\()")
_WEB_ADDRESS = re.compile(r"(https?://)(?:[^/\s]*@)?([\w.:-]+\S*)")


def findings_pages(source: ResearchFindings | Finding, on_error: Callable[[str], None]) -> Drafts:
    """Make a page of each finding, and link those that cite the same web page.

    A finding that cites a page which the research did not retrieve is left out, and reported to
    `on_error`.
    """
    findings: list[Finding] = []
    retrieved: set[str] = set()
    if isinstance(source, ResearchFindings):
        findings += [*source.ideas, *source.implementations, *filter(None, [source.report])]
        retrieved = set(source.retrieved)
    else:
        findings.append(source)
    drafts = Drafts(domains=["Research"])
    citing: dict[str, list[str]] = defaultdict(list)
    for finding in findings:
        try:
            id_ = _add(drafts, finding, retrieved)
        except InputError as error:
            on_error(str(error))
            continue
        for url in filter(None, (cited.url for cited in drafts.pages[id_].sources)):
            for other in citing[url][:5]:
                drafts.link(id_, [other])
                drafts.link(other, [id_])
            citing[url].append(id_)
    return drafts


def _add(drafts: Drafts, finding: Finding, retrieved: set[str]) -> str:
    """Make the page of one finding, and return its id. Raises `InputError` if it cannot be used."""
    if (
        not isinstance(finding.content, str)
        or not 0 < len(finding.content.strip()) <= MOST_CHARACTERS
    ):
        raise InputError(
            f"A finding's content must be text of 1 to {MOST_CHARACTERS:,} characters."
        )
    mask = PublishingRedactor()
    query = mask(str(finding.query))
    sections = prose.sections(mask(printable(finding.content)), whole=True)
    body = prose.flattened(sections)
    overview = prose.summary(body) or query
    if isinstance(finding, Source.ResearchReport):
        urls = enumerate(map(str, finding.sources), 1)
        read = {number: url for number, url in urls if not retrieved or url in retrieved}
        cited = [_citation(mask(url), f"[{number}] ") for number, url in read.items()]
        body = list(_without_other_marks(body, read)) if finding.sources else body
        title = f"Study: {query}"
        return drafts.add("Principle", title, title, prose.summary(body) or query, body, cited)
    if retrieved and finding.source not in retrieved:
        raise InputError(f"A finding is left out: it cites {finding.source}, which was not read.")
    title = mask(str(finding.title or "")) or query or overview
    body += [PageBlock(f"Found for: {query}")] if query and title != query else []
    kind = "Principle" if isinstance(finding, Source.Idea) else "Implementation"
    cited = [_citation(mask(str(finding.source)))] if finding.source else []
    return drafts.add(
        kind, title if re.search(r"[^\W_]", title) else "Finding", title, overview, body, cited
    )


def _citation(source: str, number: str = "") -> Citation:
    """Cite `source`. Anything but a web address, such as the name of a paper, is only a title."""
    if not (address := _WEB_ADDRESS.fullmatch(source.strip())):
        return Citation("Doc", f"{number}{source}", "")
    return Citation("Web", number + address[2].partition("?")[0], address[1] + address[2])


def _without_other_marks(body: list[PageBlock], read: dict[int, str]) -> Iterable[PageBlock]:
    """Remove each mark such as `[7]` that cites a page which was not `read`."""

    def checked(mark: re.Match[str]) -> str:
        return mark[0] if not mark[1] or int(mark[1]) in read else ""

    return (PageBlock(_MARK.sub(checked, b.text)) if b.kind == "prose" else b for b in body)
