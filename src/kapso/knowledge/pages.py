"""This module parses and renders a page of knowledge: MediaWiki markup, or a Markdown note."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

from kapso.markdown import parse_blocks

FOLDERS = {
    "Workflow": "workflows",
    "Principle": "principles",
    "Implementation": "implementations",
    "Environment": "environments",
    "Heuristic": "heuristics",
}
NOTE = "Note"
SUFFIXES = (".md", ".markdown", ".mediawiki", ".wiki")
RELATED = "related"
"""The edge of a link that names none."""

_TYPES = {name: kind for kind, folder in FOLDERS.items() for name in (folder, kind.lower())}
_REPOSITORY_TAGS = ("repository", "starter_repository", "starter_repo", "github_url", "repo")
_LONGEST_OVERVIEW = 300
_LONGEST_FRONT_MATTER = 20_000

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|\Z)", re.DOTALL)
_TITLE = re.compile(r"(?:#[ \t]++(.*)|=[ \t]++(.*)=|(\w.*)\n={3,}+)(?:\n|\Z)")
_TABLE = re.compile(r"\{\|.*?\n\|\}", re.DOTALL)
_OVERVIEW = re.compile(r"(?:== ?Overview ?==|## Overview)[ \t]*(?:\n|\Z)", re.IGNORECASE)
_PARAGRAPH_END = re.compile(r"\n[ \t]*\n|\n(?===|#+ )")
_RELATED_HEADING = "\n== Related Pages ==\n"
_BULLET = re.compile(r"\* \[\[\w+::[^\[\]]*\]\]")
_CODE_TAG = re.compile(
    r"<(?P<tag>syntaxhighlight|source|pre|code|nowiki|math)\b(?:(?!</?(?P=tag)).)*+</(?P=tag)>",
    re.DOTALL,
)
_INLINE_CODE = re.compile(rf"`[^`\n]*+`|{_CODE_TAG.pattern}", re.DOTALL)
_BRACKETS = re.compile(r"(?<!!)\[\[(?:(\w++)::)?([^\[\]\n]*+)\]\]|\]\(<?([^()<>\n]*+)>?\)")
_MARKUP_IN_LINE = re.compile(r"&(?=#)|^[#=`]|\[(?=\[)|\](?=\()")
_MARKUP_IN_TAG = re.compile(r"&(?=#)|[\[\]|`<]")
_MARKUP_IN_LINK = re.compile(f"{_MARKUP_IN_TAG.pattern}|#")
_ESCAPED = re.compile(r"&#(32|35|38|60|61|91|93|96|124);")


class PageLink(NamedTuple):
    """A link from one page to another. `edge` names the kind of link, such as `step`."""

    edge: str
    target: str
    """The id of a page. If the link dangles, the name that it was written with."""

    def __repr__(self) -> str:
        # Indexes store a hash of this text for each page of a JSON graph, so it must not change.
        return f"Link(edge={self.edge!r}, target={self.target!r})"


class Citation(NamedTuple):
    """A source that a page cites.

    Published file names hold a hash of its repr, so keep its names.
    """

    kind: str
    title: str
    url: str


@dataclass(frozen=True)
class WikiPage:
    """One page of the wiki, with its metadata and its links."""

    id: str
    """`Type/stem` for a file, and the node's own id in a JSON graph."""
    page_type: str
    title: str
    overview: str
    """One paragraph on one line."""
    content: str
    """In a wiki page, what follows the overview. In a note, the whole body."""
    domains: tuple[str, ...] = ()
    sources: tuple[Citation, ...] = ()
    links: tuple[PageLink, ...] = ()
    """All of its links, including those written in `content`."""
    repository: str | None = None
    """The starter repository, as the page names it. Anyone may have written it."""
    last_updated: str | None = None

    @property
    def text(self) -> str:
        """The overview and the content, with nothing said twice."""
        start = " ".join(self.content[: 4 * _LONGEST_OVERVIEW].split())
        if self.overview.removesuffix("...") in start:
            return self.content
        return f"{self.overview}\n\n{self.content}".strip()

    @property
    def headline(self) -> str:
        """The words that count for more in a search: the title, and any written summary."""
        is_summary = len(self.overview) <= 200 and self.overview != opening(self.content)
        return f"{self.title}\n{self.overview}" if is_summary else self.title

    @property
    def titled(self) -> str:
        """The title and the text, which is what an embedding model reads."""
        text = self.text
        return text if text.startswith(self.title) else f"{self.title}\n{text}"

    @property
    def path(self) -> str:
        """The path of its file within a wiki folder."""
        kind, _, stem = self.id.partition("/")
        return f"{FOLDERS[kind]}/{stem}.md" if kind in FOLDERS else f"{stem or kind}.md"

    def render(self) -> str:
        """Return MediaWiki text that `parse_page` reads back as an equal page."""
        facts = {
            "Knowledge Sources": [_tag("source", *source) for source in self.sources],
            "Domains": [_tag("domain", domain) for domain in self.domains],
            "Starter Repository": [_tag("repository", self.repository)] if self.repository else [],
            "Last Updated": [_tag("last_updated", self.last_updated)] if self.last_updated else [],
        }
        rows = "".join(
            f"|-\n! {name}\n| {', '.join(tags)}\n" for name, tags in facts.items() if tags
        )
        listed = () if self.links == _links(_tags(self.content)) else self.links
        related = "\n".join(
            f"* {_tag(edge, _written(target), markup=_MARKUP_IN_LINK)}" for edge, target in listed
        )
        parts = (
            f"# {self.page_type}: {_escape(self.title)}",
            rows and f'{{| class="wikitable"\n{rows}|}}',
            f"== Overview ==\n{_escape(self.overview) or '&#32;'}",
            self.content,
            related and _RELATED_HEADING.lstrip() + related,
        )
        return "\n\n".join(filter(None, parts)) + "\n"

    def to_dict(self) -> dict[str, Any]:
        """Return the page as JSON values."""
        return vars(self) | {
            "domains": list(self.domains),
            "sources": [source._asdict() for source in self.sources],
            "links": [link._asdict() for link in self.links],
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "WikiPage":
        """Read back what `to_dict` returned."""
        lists: dict[str, Any] = {
            "domains": tuple(fields["domains"]),
            "sources": tuple(Citation(**source) for source in fields["sources"]),
            "links": tuple(PageLink(**link) for link in fields["links"]),
        }
        return cls(**fields | lists)


def page_id(relative_path: str) -> str:
    """Return the id of the page in a file.

    `workflows/Train.md` is `Workflow/Train`, and `ideas/cache.md` is `Note/ideas/cache`.
    """
    stem = relative_path.rpartition(".")[0]
    folder, _, rest = stem.partition("/")
    kind = _TYPES.get(folder.lower()) if rest else None
    return f"{kind}/{rest}" if kind else f"{NOTE}/{stem}"


def folded(name: str) -> str:
    """Return `name` in a form that ignores case, and reads `_` and `-` as spaces."""
    return unicodedata.normalize("NFC", name).casefold().replace("_", " ").replace("-", " ")


def storable(text: str) -> str:
    """Replace NUL and lone surrogates, which JSON, YAML and file names allow but no store takes."""
    return text.replace("\0", " ").encode(errors="replace").decode()


def type_name(written: str) -> str:
    """Return the usual spelling of a page type: `workflows` gives `Workflow`."""
    return _TYPES.get(written.lower()) or written[:1].upper() + written[1:]


def parse_page(id_: str, text: str) -> WikiPage:
    """Parse `text`, which never fails. Links stay as written, for `LinkResolver` to resolve."""
    lines = storable(text).strip().split("\n")
    front, body = _front_matter("\n".join(map(str.rstrip, lines)))
    kind, _, stem = id_.partition("/")
    kind, heading, body = _heading(kind, body)
    table = found[0] if (found := _TABLE.match(body)) and "::" in found[0] else ""
    body, related = _without_related(body[len(table) :].strip())
    overview, content = _overview(body)
    tags = _tags(table) + _tags(related) + _tags(body.removesuffix(content)) + _tags(content)
    tags += [(name, value) for name in _REPOSITORY_TAGS for value in _strings(front, name)]
    domains = _strings(front, "domains", "domain", "tags", split=True) + _values(tags, "domain")
    return WikiPage(
        id=id_,
        page_type=type_name(_first(_strings(front, "type", "page_type")) or kind),
        title=_first(_strings(front, "title")) or heading or stem.rpartition("/")[2],
        overview=_first(_strings(front, "overview", "description", "summary")) or overview,
        content=content,
        domains=tuple(dict.fromkeys(domains)),
        sources=tuple(dict.fromkeys(_citation(text) for name, text in tags if name == "source")),
        links=_links(tags),
        repository=_first(_values(tags, *_REPOSITORY_TAGS)),
        last_updated=_first(_values(tags, "last_updated")),
    )


def opening(text: str) -> str:
    """Return the start of the first paragraph that is not a heading, a table or code."""
    paragraphs = re.split(r"\n[ \t]*\n", re.sub(r"(?m)^(?:#+ |==).*", "", text[:5000]))
    first = next((p for p in map(str.strip, paragraphs) if p and p[0] not in "{|<!`~"), "")
    line = " ".join(first[: 2 * _LONGEST_OVERVIEW].split())
    short = len(line) <= _LONGEST_OVERVIEW
    return line if short else line[:_LONGEST_OVERVIEW].rsplit(" ", 1)[0] + "..."


def _front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Split YAML front matter from the body. What is not a YAML mapping stays in the body."""
    if found := _FRONT_MATTER.match(text[:_LONGEST_FRONT_MATTER]):
        import yaml

        with suppress(yaml.YAMLError, RecursionError):
            # This loader keeps every value as text: `title: 1.10` and `tags: [no]` are words.
            if isinstance(front := yaml.load(found[1] or "{}", yaml.BaseLoader), dict):
                return {key.lower(): front[key] for key in front}, text[found.end() :].strip()
    return {}, text


def _strings(front: dict[str, Any], *keys: str, split: bool = False) -> list[str]:
    """Return the texts under `keys` in the front matter. `split` also splits them at commas."""
    values: list[object] = []
    for value in (front[key] for key in keys if key in front):
        values += value if isinstance(value, list) else [value]
    texts = [storable(value) for value in values if isinstance(value, str)]
    parts = [part.strip(" #") for text in texts for part in text.split(",")] if split else texts
    return [" ".join(part.split()) for part in parts if part.strip()]


def _heading(kind: str, text: str) -> tuple[str, str, str]:
    """Return the page's type, its title and the rest. `# Workflow: Train` gives the first two."""
    if not (found := _TITLE.match(text)):
        return kind, "", text
    title, rest = found[found.lastindex or 0].strip(), text[found.end() :].strip()
    named, colon, name = title.partition(":")
    if colon and (named in (*FOLDERS, kind) or (named.isalpha() and "== Overview ==" in rest)):
        kind, title = named if kind not in FOLDERS else kind, name.strip()
    return kind, _unescape(title), rest


def _without_related(body: str) -> tuple[str, str]:
    """Split the closing list of related pages from `body`, if it holds nothing but links."""
    before, heading, listed = body.rpartition(_RELATED_HEADING)
    only_links = all(_BULLET.fullmatch(line.strip()) for line in listed.strip().split("\n"))
    return (before.rstrip(), listed) if heading and only_links else (body, "")


def _overview(body: str) -> tuple[str, str]:
    """Split `body` into its overview and content. Without an overview, its opening serves."""
    if not (found := _OVERVIEW.match(body)):
        return opening(body), body
    rest = body[found.end() :].strip()
    first = _PARAGRAPH_END.split(rest, maxsplit=1)[0]
    if first.startswith(("==", "#", "```")):
        return opening(rest), rest
    return " ".join(_unescape(first).split()), rest[len(first) :].strip()


def _tags(text: str) -> list[tuple[str, str]]:
    """Return each `[[name::value]]`, `[[wikilink]]` and `[relative](link.md)` outside code."""
    if "[[" not in text and "](" not in text:
        return []
    if "```" in text or "~~~" in text:  # most pages have no fence, and need no parser
        blocks = parse_blocks(text, indented_fences=False, raw=_CODE_TAG)
        text = "\n\n".join(block.source for block in blocks if block.kind != "code")
    tags = []
    for name, value, address in _BRACKETS.findall(_INLINE_CODE.sub("", text)):
        path = storable(unquote(address.partition("#")[0].partition(' "')[0]))
        if name or value:
            tags.append((name, value))
        elif path.lower().endswith(SUFFIXES) and ":" not in path:
            tags.append(("", path if path.startswith(("/", "./", "../")) else f"./{path}"))
    return tags


def _links(tags: Iterable[tuple[str, str]]) -> tuple[PageLink, ...]:
    facts = ("source", "domain", "last_updated", *_REPOSITORY_TAGS)
    links = (PageLink(name or RELATED, _target(value)) for name, value in tags if name not in facts)
    return tuple(dict.fromkeys(link for link in links if link.target))


def _target(written: str) -> str:
    """Return the page that a link names, or "" if it names a category, a file or a URL."""
    name = re.split(r"\\?\||(?<!&)#", written, maxsplit=1)[0]
    kind, colon, stem = (part.strip() for part in name.partition(":"))
    if kind in ("Category", "File", "Image") or stem.startswith("//"):
        return ""
    typed = colon and (kind.lower() in _TYPES or kind == NOTE)
    return _unescape(f"{type_name(kind)}/{stem}" if typed else name.strip())


def _written(target: str) -> str:
    """Return a page's id as a link spells it, which is the reverse of `_target`."""
    kind, slash, stem = target.partition("/")
    return f"{kind}:{stem}" if slash and kind in (*FOLDERS, NOTE) else target


def _citation(written: str) -> Citation:
    parts = [_unescape(part.strip()) for part in written.split("|", 2)]
    return Citation(*[""] * (3 - len(parts)), *parts)


def _values(tags: Iterable[tuple[str, str]], *names: str) -> list[str]:
    return [_unescape(value.strip()) for name, value in tags if name in names and value.strip()]


def _first(values: list[str]) -> str | None:
    return values[0] if values else None


def _tag(name: str, *parts: str, markup: re.Pattern[str] = _MARKUP_IN_TAG) -> str:
    return f"[[{name}::{'|'.join(_escape(part, markup) for part in parts)}]]"


def _escape(text: str, markup: re.Pattern[str] = _MARKUP_IN_LINE) -> str:
    """Return `text` as one line in which nothing reads as markup."""
    return markup.sub(lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def _unescape(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1])), text)
