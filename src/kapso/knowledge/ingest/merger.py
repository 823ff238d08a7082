"""Finds each extracted page its place: a file of its own, or a page that already says the same."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from kapso.knowledge.corpus import fingerprint
from kapso.knowledge.ingest.drafts import PageBlock
from kapso.knowledge.ingest.wiki import SourceRecord, WikiFolder
from kapso.knowledge.pages import PageLink, WikiPage, parse_page
from kapso.runtime.text_index import rough_stems

SAME = 0.7
"""The likeness from which two pages are near-duplicates."""
RENAMED = 0.6
MAYBE_SAME = 0.2

_NOT_THE_SUBJECT = re.compile(r"(?m)^Found for: .*|\[\[[^][]*\]\]")


@dataclass(frozen=True)
class Extraction:
    origin: str
    """Names the source, also after it has changed."""
    pages: list[WikiPage]
    is_general: bool = False
    """The pages are on techniques, not on one project, so any page may say the same."""
    digest: str | None = None
    model: str | None = None


class PagePair(NamedTuple):
    new: WikiPage
    old: WikiPage
    likeness: float


@dataclass
class WikiMerger:
    """Without `folds`, a page is never added to another."""

    wiki: WikiFolder
    folds: bool = True
    created: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    """A person deleted or renamed them, so they are not written again."""
    held: list[str] = field(default_factory=list)
    """Every page that holds something of the sources."""

    def doubtful(self, source: Extraction) -> list[PagePair]:
        """Too alike to pass over, and not alike enough to merge on their words alone."""
        if not (self.folds and source.is_general) or self._earlier(source).pages:
            return []
        nearest = filter(None, (self._nearest(page, source) for page in source.pages))
        return [pair for pair in nearest if MAYBE_SAME <= pair.likeness < SAME]

    def merge(self, source: Extraction, judged_same: Collection[PagePair] = ()) -> list[WikiPage]:
        """Returns the extracted pages, under the ids that they have in the wiki."""
        earlier = self._earlier(source)
        own = dict(earlier.own)
        added_to = earlier.added_to | {pair.new.id: pair.old.id for pair in judged_same}
        before = {page.id: page for page in (*earlier.pages, *earlier.gone)}
        gone = {
            id_: before[id_] for id_ in before.keys() & own.keys() - {p.id for p in source.pages}
        }
        old_ids, claimed = own | added_to, {*own.values()}
        for page in source.pages:
            if page.id in own or page.id in added_to:
                continue
            if former := _predecessor(page, gone):
                own[page.id], before[page.id] = own.pop(former), gone.pop(former)
            else:
                self._place(page, source, own, added_to, claimed)
        ids = own | added_to
        for page in sorted(source.pages, key=lambda page: page.id in added_to):
            was = _moved(before[page.id], old_ids) if page.id in before else None
            self._write(_moved(page, ids), was, source, is_own=page.id in own)
        self.stale += sorted(own[id_] for id_ in gone if self.wiki.has_file(own[id_]))
        learned = SourceRecord(
            digest=source.digest,
            model=source.model,
            pages=source.pages,
            gone=[gone[id_] for id_ in sorted(gone)],
            own=own,
            added_to=added_to,
        )
        self.wiki.remember(source.origin, learned)
        return [_moved(page, ids) for page in source.pages]

    def _earlier(self, source: Extraction) -> SourceRecord:
        """Deleting all of a source's pages is the way to start afresh."""
        learned = self.wiki.learned(source.origin)
        ids = (learned.own or learned.added_to).values()
        return learned if any(map(self.wiki.has_file, ids)) else SourceRecord()

    def _place(
        self,
        page: WikiPage,
        source: Extraction,
        own: dict[str, str],
        added_to: dict[str, str],
        claimed: set[str],
    ) -> None:
        nearest = self._nearest(page, source)
        if nearest and nearest.old.render() == _moved(page, own | added_to).render():
            own[page.id] = nearest.old.id
        elif nearest and nearest.likeness >= SAME and self.folds:
            added_to[page.id] = nearest.old.id
        else:
            id_ = page.id
            while id_ in claimed or self.wiki.is_taken(id_):
                id_ += f"_{fingerprint(source.origin + id_, 8)}"
            own[page.id] = id_
            claimed.add(id_)
            if source.is_general:
                self.wiki.expect(replace(page, id=id_))

    def _nearest(self, page: WikiPage, source: Extraction) -> PagePair | None:
        """A project's page is compared only with its namesakes: two projects can read alike."""
        others = self.wiki.resembling(page) if source.is_general else self.wiki.titled(page.title)
        found = filter(None, map(self.wiki.page, dict.fromkeys([page.id, *others])))
        pairs = (
            PagePair(page, old, likeness(page, old))
            for old in found
            if old.page_type == page.page_type
        )
        return max(pairs, key=lambda pair: pair.likeness, default=None)

    def _write(
        self, page: WikiPage, was: WikiPage | None, source: Extraction, *, is_own: bool
    ) -> None:
        has_file, current = self.wiki.has_file(page.id), self.wiki.text(page.id)
        if (was and not has_file) or (has_file and current is None):
            self.deleted.append(page.id)
            return
        if current is None or (is_own and not has_file):
            text = page.render()
        elif is_own:
            text = revised(current, (was or page).render(), page.render())
        else:
            text = extended(current, page, was, cites=source.is_general)
        if text != current or not has_file:
            self.wiki.write(page.id, text)
            if is_own and not has_file:
                self.created.append(page.id)
            elif text != current:
                self.edited.append(page.id)
        self.held.append(page.id)


def likeness(new: WikiPage, old: WikiPage) -> float:
    """The cosine of their sets of words, with the part of `old` that is most like `new`."""
    parts = {old.overview, old.text, *old.text.split(ADDITION)}
    return max(_cosine(_words(new.text), _words(part)) for part in parts)


def _predecessor(page: WikiPage, gone: dict[str, WikiPage]) -> str | None:
    """What the source gave before under another name, as when a heading changes."""
    words, rivals = _words(page.text), (p for p in gone.values() if p.page_type == page.page_type)
    best = max(((_cosine(words, _words(old.text)), old.id) for old in rivals), default=None)
    return best[1] if best and best[0] >= RENAMED else None


def _cosine(ours: set[str], theirs: set[str]) -> float:
    return len(ours & theirs) / (math.sqrt(len(ours) * len(theirs)) or 1)


@lru_cache(4096)
def _words(text: str) -> set[str]:
    return set(rough_stems(_NOT_THE_SUBJECT.sub("", text)))


def _moved(page: WikiPage, ids: dict[str, str]) -> WikiPage:
    id_ = ids.get(page.id, page.id)
    links = dict.fromkeys(PageLink(edge, ids.get(target, target)) for edge, target in page.links)
    return replace(page, id=id_, links=tuple(link for link in links if link.target != id_))


ADDITION = "== Also learned =="

_COMMIT = re.compile(r"(?<=/blob/)[0-9a-f]{40,64}(?=/)")
_PARAGRAPH = re.compile(r"(?ms)^(`{3,}+).*?^\1$|^(?:[^\n]++\n?)++")


def revised(current: str, earlier: str, latest: str) -> str:
    """`current` with the changes from `earlier` to `latest`, where no one else made any."""
    if _COMMIT.sub("", earlier) == _COMMIT.sub("", latest):  # its citations still hold
        return current
    if cited := _COMMIT.search(current):  # so it may cite an older commit than `earlier`
        earlier = _COMMIT.sub(cited[0], earlier)
    if current.strip() == earlier.strip():
        return latest
    base = _lines(earlier)
    theirs, ours = _changes(base, _lines(current)), _changes(base, _lines(latest))
    touched = {place for change in theirs for place in _places(*change[:2])}
    free = [change for change in ours if touched.isdisjoint(_places(*change[:2]))]
    for start, end, lines in sorted([*theirs, *free], key=lambda change: change[:2], reverse=True):
        base[start:end] = lines
    return "".join(base) if free else current


def extended(current: str, page: WikiPage, earlier: WikiPage | None, *, cites: bool) -> str:
    """`current` with what `page` adds to it. What `earlier` said is not offered a second time.

    `cites` is whether a further source is worth adding even with nothing new to say.
    """
    text = current + (f"\n\n{earlier.render()}" if earlier else "")
    known, said = parse_page(page.id, text), _squeezed(text)
    overview = PageBlock(page.overview.removesuffix("...")).markup()
    parts = [found[0].strip() for found in _PARAGRAPH.finditer(page.content)]
    parts = parts if _squeezed(overview) in _squeezed(page.content) else [overview, *parts]
    said += _squeezed(PageBlock(known.overview).markup())
    new = [part for part in parts if _squeezed(part) not in said]
    cited = {_COMMIT.sub("", each.url) or each.title for each in known.sources}
    sources = [s for s in page.sources if (_COMMIT.sub("", s.url) or s.title) not in cited]
    if not (new or (cites and sources)):
        return current
    links = [link for link in page.links if link not in known.links and link.target != page.id]
    addition = replace(page, content="", sources=tuple(sources or page.sources), links=tuple(links))
    rendered = replace(addition, domains=(), repository=None).render()
    tags = [f"* {tag}" for tag in re.findall(r"\[\[\w+::[^\[\]]*\]\]", rendered)]
    return "\n\n".join([current.rstrip(), ADDITION, *new, *filter(None, ["\n".join(tags)])]) + "\n"


def _squeezed(text: str) -> str:
    return " ".join(text.casefold().split())


def _lines(text: str) -> list[str]:
    return f"{text.rstrip()}\n".splitlines(keepends=True)


def _changes(old: list[str], new: list[str]) -> list[tuple[int, int, list[str]]]:
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [(a, b, new[c:d]) for step, a, b, c, d in steps if step != "equal"]


def _places(start: int, end: int) -> Iterator[int]:
    """Lines are odd and the gaps between them even, so that insertions can collide too."""
    return iter(range(2 * start + 1, 2 * end) if end > start else [2 * start])
