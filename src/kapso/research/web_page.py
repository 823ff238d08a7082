"""This module turns an HTTP response into the text that a reader would see, as Markdown."""

import re
import warnings
from codecs import BOM_UTF8
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import httpx2

from kapso.markdown import parse_blocks
from kapso.research.addresses import Unreadable
from kapso.text import one_line, printable

with warnings.catch_warnings(action="ignore"):  # It warns of a proxy library that we do not use.
    import trafilatura

MOST_CHARACTERS = 300_000
MOST_ELEMENTS = 30_000
MOST_LINKS = 300
_STYLE = "translate(@style, 'ABDEHILNOPSTVY ', 'abdehilnopstvy')"
# React streams a page's real content in hidden elements named S:0, S:1 and so on.
_HIDDEN_ELEMENTS = (
    f"//body//*[(@hidden and not(starts-with(@id, 'S:'))) or contains({_STYLE}, 'display:none')"
    f" or contains({_STYLE}, 'visibility:hidden') or self::template or @class='headerlink']"
)
_LINKS = "//a[@href][not(ancestor::nav or ancestor::header or ancestor::footer)]"
# Characters of no width, and the tags that can spell out a whole hidden sentence.
_INVISIBLE = re.compile("[\u200b\u2060\ufeff\ud800-\udfff\U000e0000-\U000e007f]")
_ESCAPE = re.compile(r"(`[^`\n]{1,500}`)|\\(?=_)")  # Names read better with plain underscores.
# This catches only the crudest attempts. The real protection is that pages are quoted as data, and
# that the model which reads them has no tools.
_PROMPT_INJECTION = re.compile(
    r"\b(?:ignore|disregard|forget)\W+(?:\w+\W+){0,3}(?:previous|prior|above|earlier|your|all)\W+"
    r"(?:\w+\W+)?(?:instructions|prompts?)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class WebPage:
    """A page that was read. Two pages are equal only if they are the same object."""

    url: str
    """Where it was read, after any redirects."""
    title: str
    text: str
    links: dict[str, str] = field(default_factory=dict)
    """The words of each link, by its address as the page spells it."""
    requested_url: str = ""
    """The address that was asked for, before any redirects."""
    trusted_site: str | None = None
    """The one private site that its links may lead to, as in `PageRequest`."""


def extract(response: httpx2.Response, url: str) -> WebPage:
    """Return the page in `response`, which was read at `url`. Raises `Unreadable`."""
    if "html" in response.headers.get("content-type", "html").lower():
        title, text, links = _from_html(response)
    else:
        title, text, links = "", _decoded(response), {}
    if not (text := _sanitize(text[:MOST_CHARACTERS])):
        raise Unreadable("it has no text")
    return WebPage(url, one_line(_sanitize(title[:1000]), 120), text, links)


def _decoded(response: httpx2.Response) -> str:
    try:
        return response.content.decode(response.encoding or "utf-8", errors="replace")
    except LookupError:  # Such as hex, on which `response.text` would fail in its own way.
        raise Unreadable("its charset is not one of text") from None


def _sanitize(text: str) -> str:
    """Remove invisible characters, and the blocks that tell a model to ignore its instructions."""
    visible = _INVISIBLE.sub("", printable(text))
    return "\n\n".join(
        b.source for b in parse_blocks(visible) if not _PROMPT_INJECTION.search(b.source)
    )


def _from_html(response: httpx2.Response) -> tuple[str, str, dict[str, str]]:
    """Return the title, the main text and the links of an HTML page."""
    html = _decoded(response).encode() if response.charset_encoding else response.content
    tree = trafilatura.load_html(b"<html>" + html.removeprefix(BOM_UTF8))  # The tag is optional.
    if tree is None:
        raise Unreadable("it has no text")
    _shorten(tree)
    _prepare_for_extraction(tree)
    links = {a.get("href"): one_line(a.text_content()) for a in tree.xpath(_LINKS)[:MOST_LINKS]}
    title = tree.findtext(".//title") or tree.findtext(".//h1") or ""
    try:
        text = trafilatura.extract(
            tree, output_format="markdown", include_comments=False, fast=True
        )
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None
    blocks = parse_blocks((text or "")[:MOST_CHARACTERS])
    plain = (b.source if b.kind == "code" else _ESCAPE.sub(r"\1", b.source) for b in blocks)
    return title, "\n\n".join(plain), links


def _shorten(tree: Any) -> None:
    """Drop everything after the first `MOST_ELEMENTS` elements."""
    last = next(islice(tree.iter(), MOST_ELEMENTS, None), None)
    while last is not None and (parent := last.getparent()) is not None:
        del parent[parent.index(last) + 1 :]
        last = parent


def _prepare_for_extraction(tree: Any) -> None:
    for element in tree.xpath(_HIDDEN_ELEMENTS):
        element.drop_tree()
    # Trafilatura would drop code in a figure with the pictures, and take a bare <pre> for prose.
    for figure in tree.xpath("//figure[.//pre]"):
        figure.tag = "div"
    for block in tree.xpath("//pre[not(.//code or .//br)]"):
        code = block.makeelement("code", {})
        code.text = printable(block.text_content())
        block[:], block.text = [code], None
