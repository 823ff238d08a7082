"""This module reads pages from a folder of wiki pages or notes, or from a JSON graph."""

import hashlib
import json
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from kapso.errors import InputError
from kapso.knowledge.pages import (
    FOLDERS,
    NOTE,
    RELATED,
    SUFFIXES,
    PageLink,
    WikiPage,
    folded,
    opening,
    page_id,
    parse_page,
    storable,
    type_name,
)
from kapso.text import one_line
from kapso.user_files import read_user_text

MOST_PAGES = 1_000_000
LARGEST_GRAPH_MB = 1024
_DEEPEST_NAME = 16

T = TypeVar("T")


class LazyPage(NamedTuple):
    """A page that is parsed only if its fingerprint shows that it changed."""

    fingerprint: str
    read: Callable[[], WikiPage]


@dataclass
class Corpus:
    """The pages of one folder or graph by id, and what could not be read."""

    lazy_pages: dict[str, LazyPage] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why a file could not be read, by the id that its page would have."""
    orphan_links: list[tuple[str, PageLink]] = field(default_factory=list)
    """The edges of a graph whose source is not one of its nodes, each with that source."""

    @classmethod
    def of(cls, pages: Iterable[WikiPage]) -> "Corpus":
        """Make a corpus of pages that are already parsed."""
        return cls({p.id: LazyPage(fingerprint(p.render()), partial(replace, p)) for p in pages})

    def pages(self) -> list[WikiPage]:
        """Parse every page, and resolve its links."""
        resolver = LinkResolver(self.lazy_pages)
        return [resolver.resolve(page.read()) for page in self.lazy_pages.values()]


class LinkResolver:
    """This finds the page that a link means: by id, relative path or the end of a path."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = set(ids)

    def resolve(self, page: WikiPage) -> WikiPage:
        """Return `page` with the id of each link's target.

        A link that dangles is left as written.
        """
        links = (PageLink(edge, self._find(target, page)) for edge, target in page.links)
        return replace(page, links=tuple(dict.fromkeys(links)))

    def _find(self, target: str, page: WikiPage) -> str:
        if target in self._ids:
            return target
        stem = _without_suffix(target)
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(page.path), stem))
        paths = [beside] if stem.startswith(("./", "../")) else [beside, stem]
        ids = [page_id(f"{path.lstrip('/')}.md") for path in paths]
        by_ending = (self._endings.get(folded(name)) for name in (*ids, stem))
        found = chain(filter(self._ids.__contains__, ids), by_ending)
        return next(filter(None, found), target)

    @cached_property
    def _endings(self) -> dict[str, str]:
        """Map each ending of an id to its page. Of several, the one nearest the top is taken."""
        endings: dict[str, str] = {}
        for id_ in sorted(self._ids, key=lambda id_: (id_.count("/"), id_)):
            parts = folded(id_).split("/")[-_DEEPEST_NAME:]
            for start in range(len(parts)):
                endings.setdefault("/".join(parts[start:]), id_)
        return endings


def short_name(target: str) -> str:
    """Return the last part of a link's target or a page's id, which is the same for both."""
    return folded(_without_suffix(target).rpartition("/")[2])


def fingerprint(text: str, length: int = 24) -> str:
    """Return a short hash of `text`. Indexes and wikis store it, so it must not change."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def read_wiki(folder: Path) -> list[WikiPage]:
    """Return every readable page in `folder`, with its links resolved."""
    return scan_wiki(folder).pages()


def scan_wiki(folder: Path) -> Corpus:
    """Find the pages in `folder` and fingerprint them, without parsing them yet."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the pages.")
    corpus, root = Corpus(), folder.resolve()
    above = f"{folder.name}/" if folder.name in FOLDERS.values() else ""
    for relative, entry in _files(str(folder), above):
        id_ = page_id(relative)
        if id_ in corpus.lazy_pages:
            corpus.unreadable[relative] = f"Another file is already {id_}. Rename {entry.path}."
            continue
        try:
            mark = fingerprint(_read_inside(entry, root))
            corpus.lazy_pages[id_] = LazyPage(mark, partial(_parse, id_, entry.path))
        except (InputError, OSError) as error:
            corpus.unreadable[id_] = storable(str(error))
        if len(corpus.lazy_pages) > MOST_PAGES:
            raise InputError(f"{folder} has over {MOST_PAGES:,} pages. Index a part of it.")
    return corpus


def scan_graph(path: Path) -> Corpus:
    """Read the nodes of a JSON graph as pages. Raises `InputError` if it is not a graph."""
    try:
        if path.stat().st_size > LARGEST_GRAPH_MB * 2**20:
            raise ValueError(f"it is over {LARGEST_GRAPH_MB} MB")
        return _graph(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read {path} as a graph: {one_line(str(error))}. A graph is JSON, as in "
            '{"nodes": {ID: {name, type, content}}, "edges": [{source, target}]}.'
        ) from None


def _graph(graph: object) -> Corpus:
    graph = graph if isinstance(graph, dict) else {}
    nodes, links = graph.get("nodes"), _edges(graph.get("edges") or graph.get("links") or [])
    if isinstance(nodes, list) and all(isinstance(n, dict) and "id" in n for n in nodes):
        nodes = _without_repeats([(_text(node["id"]), node) for node in nodes])
    if not isinstance(nodes, dict):
        raise ValueError("it has no nodes with ids")
    pages = [_node(_text(id_), node, links.pop(_text(id_), [])) for id_, node in nodes.items()]
    lazy_pages = [(p.id, LazyPage(fingerprint(repr(p)), partial(replace, p))) for p in pages]
    orphan_links = [(source, link) for source in links for link in links[source]]
    return Corpus(_without_repeats(lazy_pages), orphan_links=orphan_links)


def _edges(edges: object) -> dict[str, list[PageLink]]:
    links = defaultdict(list)
    for number, edge in enumerate(edges if isinstance(edges, list) else [None], 1):
        if not isinstance(edge, dict) or None in (edge.get("source"), edge.get("target")):
            raise ValueError(f"edge {number} lacks a source or a target")
        link = PageLink(_text(edge.get("relationship")) or RELATED, _text(edge["target"]))
        links[_text(edge["source"])].append(link)
    return links


def _node(id_: str, node: object, links: list[PageLink]) -> WikiPage:
    if not isinstance(node, dict):
        raise ValueError(f"node {id_} is not an object")
    content, domains = _text(node.get("content") or node.get("text")), node.get("domains") or []
    return WikiPage(
        id=id_,
        page_type=type_name(_text(node.get("type")) or NOTE),
        title=" ".join(_text(node.get("name") or node.get("title")).split()) or id_,
        overview=opening(content),
        content=content,
        domains=tuple(map(_text, domains if isinstance(domains, list) else [domains])),
        links=tuple(dict.fromkeys(links)),
        repository=_text(node.get("repository")) or None,
    )


def _without_repeats(pairs: list[tuple[str, T]]) -> dict[str, T]:
    """Make a dict of `pairs`, refusing a repeated key, which would silently replace a page."""
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]} is there twice")
    return unique


def _text(value: object) -> str:
    return "" if value is None else storable(str(value)).strip()


def _files(folder: str, above: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each page file below `folder` with its relative path, to which `above` is prefixed."""
    pending = [(folder, above)]
    while pending:
        place, prefix = pending.pop()
        with os.scandir(place) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "node_modules":
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, f"{prefix}{entry.name}/"))
            elif entry.name.lower().endswith(SUFFIXES):
                yield storable(prefix + entry.name), entry


def _read_inside(entry: os.DirEntry[str], root: Path) -> str:
    """Read a page file. A symlink must stay in `root`, since it could lead to a secret key."""
    if entry.is_symlink() and not Path(os.path.realpath(entry)).is_relative_to(root):
        raise InputError(f"{entry.path} is a link out of the folder. Copy the file in.")
    if not entry.is_file():
        raise InputError(f"{entry.path} is not a file. Remove it.")
    return read_user_text(entry.path, "page")


def _parse(id_: str, path: str) -> WikiPage:
    return parse_page(id_, read_user_text(path, "page"))


def _without_suffix(target: str) -> str:
    return target.rpartition(".")[0] if target.lower().endswith(SUFFIXES) else target
