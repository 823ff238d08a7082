"""Where pages come from: a folder of wiki pages or notes, or a JSON graph."""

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
    drafts: dict[str, LazyPage] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why, by the id that the page would have."""
    loose_ends: list[tuple[str, PageLink]] = field(default_factory=list)
    """Edges that start at no page."""

    @classmethod
    def of(cls, pages: Iterable[WikiPage]) -> "Corpus":
        return cls({p.id: LazyPage(fingerprint(p.render()), partial(replace, p)) for p in pages})

    def pages(self) -> list[WikiPage]:
        names = LinkResolver(self.drafts)
        return [names.resolve(draft.read()) for draft in self.drafts.values()]


class LinkResolver:
    """Finds the page that a link means: by id, by relative path, or by the end of its path."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = set(ids)

    def resolve(self, page: WikiPage) -> WikiPage:
        links = (PageLink(edge, self._find(target, page)) for edge, target in page.links)
        return replace(page, links=tuple(dict.fromkeys(links)))

    def _find(self, target: str, page: WikiPage) -> str:
        if target in self._ids:
            return target
        stem = _without_suffix(target)
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(page.path), stem))
        paths = [beside] if stem.startswith(("./", "../")) else [beside, stem]
        ids = [page_id(f"{path.lstrip('/')}.md") for path in paths]
        found = chain(filter(self._ids.__contains__, ids), map(self._by_ending, (*ids, stem)))
        return next(filter(None, found), target)

    def _by_ending(self, name: str) -> str | None:
        return self._endings.get(folded(name))

    @cached_property
    def _endings(self) -> dict[str, str]:
        """Of pages whose ids end alike, the one nearest the top."""
        endings: dict[str, str] = {}
        for id_ in sorted(self._ids, key=lambda id_: (id_.count("/"), id_)):
            parts = folded(id_).split("/")[-_DEEPEST_NAME:]
            for start in range(len(parts)):
                endings.setdefault("/".join(parts[start:]), id_)
        return endings


def short_name(target: str) -> str:
    """What a link and the page that it means have in common."""
    return folded(_without_suffix(target).rpartition("/")[2])


def fingerprint(text: str, length: int = 24) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def read_wiki(folder: Path) -> list[WikiPage]:
    """Every readable page, with its links resolved."""
    return scan_wiki(folder).pages()


def scan_wiki(folder: Path) -> Corpus:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the pages.")
    corpus, root = Corpus(), folder.resolve()
    above = f"{folder.name}/" if folder.name in FOLDERS.values() else ""
    for relative, entry in _files(str(folder), above):
        id_ = page_id(relative)
        if id_ in corpus.drafts:
            corpus.unreadable[relative] = f"Another file is already {id_}. Rename {entry.path}."
            continue
        try:
            mark = fingerprint(_read_inside(entry, root))
            corpus.drafts[id_] = LazyPage(mark, partial(_parse, id_, entry.path))
        except (InputError, OSError) as error:
            corpus.unreadable[id_] = storable(str(error))
        if len(corpus.drafts) > MOST_PAGES:
            raise InputError(f"{folder} has over {MOST_PAGES:,} pages. Index a part of it.")
    return corpus


def scan_graph(path: Path) -> Corpus:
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
    drafts = [
        (page.id, LazyPage(fingerprint(repr(page)), partial(replace, page))) for page in pages
    ]
    loose_ends = [(source, link) for source in links for link in links[source]]
    return Corpus(_without_repeats(drafts), loose_ends=loose_ends)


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
    """JSON lets a repeated key silently replace the first, and with it a page."""
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]} is there twice")
    return unique


def _text(value: object) -> str:
    return "" if value is None else storable(str(value)).strip()


def _files(folder: str, above: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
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


def _read(path: str) -> str:
    return read_user_text(path, "page")


def _read_inside(entry: os.DirEntry[str], root: Path) -> str:
    """A link may lead anywhere, such as to a key, so only one that stays in `root` is read."""
    if entry.is_symlink() and not Path(os.path.realpath(entry)).is_relative_to(root):
        raise InputError(f"{entry.path} is a link out of the folder. Copy the file in.")
    if not entry.is_file():
        raise InputError(f"{entry.path} is not a file. Remove it.")
    return _read(entry.path)


def _parse(id_: str, path: str) -> WikiPage:
    return parse_page(id_, _read(path))


def _without_suffix(target: str) -> str:
    return target.rpartition(".")[0] if target.lower().endswith(SUFFIXES) else target
