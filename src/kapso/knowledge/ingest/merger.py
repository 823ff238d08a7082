"""The merger gives each extracted page a file of its own, or adds it to a page that says the same.

People may edit the pages between two runs. What they wrote always stays.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from kapso.knowledge.corpus import fingerprint
from kapso.knowledge.ingest.drafts import PageBlock
from kapso.knowledge.ingest.wiki import SourceRecord, WikiFolder
from kapso.knowledge.pages import PageLink, WikiPage, parse_page
from kapso.markdown import parse_blocks
from kapso.runtime.text_index import rough_stems

SAME = 0.7
"""The similarity from which two pages are near-duplicates."""
RENAMED = 0.6
"""The similarity from which a new page is a former page of its source under another name."""
MAYBE_SAME = 0.2
"""The similarity from which a model is asked whether two pages are near-duplicates."""

ADDITION = "== Also learned =="

_COMMIT = re.compile(r"(?<=/blob/)[0-9a-f]{40,64}(?=/)")
_NOT_THE_SUBJECT = re.compile(r"(?m)^Found for: .*|\[\[[^][]*\]\]")


@dataclass(frozen=True)
class Extraction:
    """The pages that one source yielded."""

    origin: str
    """A name for the source, which stays the same when the source changes."""
    pages: list[WikiPage]
    is_general: bool = False
    """Whether the pages are on techniques and not on one project, so any page may say the same."""
    digest: str | None = None
    model: str | None = None


class PagePair(NamedTuple):
    """An extracted page, and the page of the wiki that is most like it."""

    new: WikiPage
    old: WikiPage
    similarity: float


@dataclass
class WikiMerger:
    """A merger into one wiki, which lists by id what it has done so far.

    With `combines` off, a page is never added to another.
    """

    wiki: WikiFolder
    combines: bool = True
    created: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    """The pages that a person deleted or renamed, and which so are not written again."""
    pages_of_sources: list[str] = field(default_factory=list)
    """Every page that holds something of the sources."""

    def doubtful_pairs(self, source: Extraction) -> list[PagePair]:
        """Return the pairs that are too alike to ignore, but not enough to merge on words alone."""
        if not (self.combines and source.is_general) or self._last_record(source).pages:
            return []
        nearest = filter(None, (self._nearest(page, source) for page in source.pages))
        return [pair for pair in nearest if MAYBE_SAME <= pair.similarity < SAME]

    def merge(self, source: Extraction, judged_same: Collection[PagePair] = ()) -> list[WikiPage]:
        """Write the source's pages, and return them under the ids that they have in the wiki.

        `judged_same` are the doubtful pairs that a model found to be near-duplicates.
        """
        earlier = self._last_record(source)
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
            previous = _with_ids(before[page.id], old_ids) if page.id in before else None
            self._write(_with_ids(page, ids), previous, source, is_own=page.id in own)
        self.stale += sorted(own[id_] for id_ in gone if self.wiki.has_file(own[id_]))
        record = SourceRecord(
            digest=source.digest,
            model=source.model,
            pages=source.pages,
            gone=[gone[id_] for id_ in sorted(gone)],
            own=own,
            added_to=added_to,
        )
        self.wiki.save_record(source.origin, record)
        return [_with_ids(page, ids) for page in source.pages]

    def _last_record(self, source: Extraction) -> SourceRecord:
        """Return what the source gave last time.

        Deleting all of its pages makes it start afresh.
        """
        record = self.wiki.record(source.origin)
        ids = (record.own or record.added_to).values()
        return record if any(map(self.wiki.has_file, ids)) else SourceRecord()

    def _place(
        self,
        page: WikiPage,
        source: Extraction,
        own: dict[str, str],
        added_to: dict[str, str],
        claimed: set[str],
    ) -> None:
        """Decide where a new page goes, and note that in `own` or in `added_to`."""
        nearest = self._nearest(page, source)
        if nearest and nearest.old.render() == _with_ids(page, own | added_to).render():
            own[page.id] = nearest.old.id
        elif nearest and nearest.similarity >= SAME and self.combines:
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
        """Find the page of the same type that is most like `page`, if any.

        A project's page is compared only with pages of the same title, since two projects can read
        alike.
        """
        others = self.wiki.resembling(page) if source.is_general else self.wiki.titled(page.title)
        found = filter(None, map(self.wiki.page, dict.fromkeys([page.id, *others])))
        pairs = (
            PagePair(page, old, _similarity(page, old))
            for old in found
            if old.page_type == page.page_type
        )
        return max(pairs, key=lambda pair: pair.similarity, default=None)

    def _write(
        self, page: WikiPage, previous: WikiPage | None, source: Extraction, *, is_own: bool
    ) -> None:
        """Create, revise or extend the file of `page`.

        `previous` is what its source gave last time.
        """
        has_file, current = self.wiki.has_file(page.id), self.wiki.text(page.id)
        if (previous and not has_file) or (has_file and current is None):
            self.deleted.append(page.id)
            return
        if current is None or (is_own and not has_file):
            text = page.render()
        elif is_own:
            text = _revised(current, (previous or page).render(), page.render())
        else:
            text = _extended(current, page, previous, cites=source.is_general)
        if text != current or not has_file:
            self.wiki.write(page.id, text)
            if is_own and not has_file:
                self.created.append(page.id)
            elif text != current:
                self.edited.append(page.id)
        self.pages_of_sources.append(page.id)


def _similarity(new: WikiPage, old: WikiPage) -> float:
    """Return the cosine of the sets of words in `new` and in the part of `old` most like it."""
    parts = {old.overview, old.text, *old.text.split(ADDITION)}
    return max(_cosine(_words(new.text), _words(part)) for part in parts)


def _predecessor(page: WikiPage, gone: dict[str, WikiPage]) -> str | None:
    """Return the id that `page` had before it was renamed, as when a heading changes, or None."""
    words, rivals = _words(page.text), (p for p in gone.values() if p.page_type == page.page_type)
    best = max(((_cosine(words, _words(old.text)), old.id) for old in rivals), default=None)
    return best[1] if best and best[0] >= RENAMED else None


def _cosine(ours: set[str], theirs: set[str]) -> float:
    return len(ours & theirs) / (math.sqrt(len(ours) * len(theirs)) or 1)


@lru_cache(4096)
def _words(text: str) -> set[str]:
    return set(rough_stems(_NOT_THE_SUBJECT.sub("", text)))


def _with_ids(page: WikiPage, ids: dict[str, str]) -> WikiPage:
    """Return `page` with its own id and the targets of its links replaced as `ids` says."""
    id_ = ids.get(page.id, page.id)
    links = dict.fromkeys(PageLink(edge, ids.get(target, target)) for edge, target in page.links)
    return replace(page, id=id_, links=tuple(link for link in links if link.target != id_))


def _revised(current: str, earlier: str, latest: str) -> str:
    """Apply the changes from `earlier` to `latest` to `current`, around a person's edits."""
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


def _extended(current: str, page: WikiPage, earlier: WikiPage | None, *, cites: bool) -> str:
    """Return `current` with what `page` adds to it. What `earlier` said is not added again.

    `cites` says whether a further source is worth adding even if it has nothing new to say.
    """
    text = current + (f"\n\n{earlier.render()}" if earlier else "")
    known, said = parse_page(page.id, text), _comparable(text)
    overview = PageBlock(page.overview.removesuffix("...")).markup()
    parts = [block.source.strip() for block in parse_blocks(page.content, indented_fences=False)]
    parts = parts if _comparable(overview) in _comparable(page.content) else [overview, *parts]
    said += _comparable(PageBlock(known.overview).markup())
    new = [part for part in parts if _comparable(part) not in said]
    cited = {_COMMIT.sub("", each.url) or each.title for each in known.sources}
    sources = [s for s in page.sources if (_COMMIT.sub("", s.url) or s.title) not in cited]
    if not (new or (cites and sources)):
        return current
    links = [link for link in page.links if link not in known.links and link.target != page.id]
    addition = replace(page, content="", sources=tuple(sources or page.sources), links=tuple(links))
    rendered = replace(addition, domains=(), repository=None).render()
    tags = [f"* {tag}" for tag in re.findall(r"\[\[\w+::[^\[\]]*\]\]", rendered)]
    return "\n\n".join([current.rstrip(), ADDITION, *new, *filter(None, ["\n".join(tags)])]) + "\n"


def _comparable(text: str) -> str:
    return " ".join(text.casefold().split())


def _lines(text: str) -> list[str]:
    return f"{text.rstrip()}\n".splitlines(keepends=True)


def _changes(old: list[str], new: list[str]) -> list[tuple[int, int, list[str]]]:
    """Return each changed range of `old` as its start, its end and the lines that replace it."""
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [(a, b, new[c:d]) for step, a, b, c, d in steps if step != "equal"]


def _places(start: int, end: int) -> Sequence[int]:
    """Return the lines that a change touches, or the gap that an insertion goes into.

    Lines have odd numbers and the gaps between them even ones, so that insertions can collide too.
    """
    return range(2 * start + 1, 2 * end) if end > start else [2 * start]
