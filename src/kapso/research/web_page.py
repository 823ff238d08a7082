"""From a response to the text that a reader would see, as Markdown."""

import re
import warnings
from codecs import BOM_UTF8
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import httpx2

from kapso.research.addresses import Unreadable
from kapso.research.markup import blocks, is_code
from kapso.text import one_line, printable

with warnings.catch_warnings(action="ignore"):  # It warns of a proxy library that we do not use.
    import trafilatura

MOST_CHARACTERS = 300_000
MOST_ELEMENTS = 30_000
MOST_LINKS = 300
_STYLE = "translate(@style, 'ABDEHILNOPSTVY ', 'abdehilnopstvy')"
# React streams a page's real content in hidden elements named S:0, S:1 and so on.
_UNSEEN = (
    f"//body//*[(@hidden and not(starts-with(@id, 'S:'))) or contains({_STYLE}, 'display:none')"
    f" or contains({_STYLE}, 'visibility:hidden') or self::template or @class='headerlink']"
)
_LINKS = "//a[@href][not(ancestor::nav or ancestor::header or ancestor::footer)]"
# Characters of no width, and the tags that can spell out a whole hidden sentence.
_INVISIBLE = re.compile("[\u200b\u2060\ufeff\ud800-\udfff\U000e0000-\U000e007f]")
_ESCAPE = re.compile(r"(`[^`\n]{1,500}`)|\\(?=_)")  # Names read better with plain underscores.
# This catches only the crudest. What protects is that pages are quoted and writers have no tools.
_ORDERS = re.compile(
    r"\b(?:ignore|disregard|forget)\W+(?:\w+\W+){0,3}(?:previous|prior|above|earlier|your|all)\W+"
    r"(?:\w+\W+)?(?:instructions|prompts?)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class WebPage:
    url: str
    """Where it was read, after any redirects."""
    title: str
    text: str
    links: dict[str, str] = field(default_factory=dict)
    """The words of each link, by its address as the page spells it."""
    asked_as: str = ""
    home: str | None = None
    """As in `Lead`, for the links that it holds."""


def extract(response: httpx2.Response, url: str) -> WebPage:
    """Raises `Unreadable`."""
    if "html" in response.headers.get("content-type", "html").lower():
        title, text, links = _from_html(response)
    else:
        title, text, links = "", _decoded(response), {}
    if not (text := _screened(text[:MOST_CHARACTERS])):
        raise Unreadable("it has no text")
    return WebPage(url, one_line(_screened(title[:1000]), 120), text, links)


def _decoded(response: httpx2.Response) -> str:
    try:
        return response.content.decode(response.encoding or "utf-8", errors="replace")
    except LookupError:  # Such as hex, on which `response.text` would fail in its own way.
        raise Unreadable("its charset is not one of text") from None


def _screened(text: str) -> str:
    visible = _INVISIBLE.sub("", printable(text))
    return "\n\n".join(block for block in blocks(visible) if not _ORDERS.search(block))


def _from_html(response: httpx2.Response) -> tuple[str, str, dict[str, str]]:
    html = _decoded(response).encode() if response.charset_encoding else response.content
    tree = trafilatura.load_html(b"<html>" + html.removeprefix(BOM_UTF8))  # The tag is optional.
    if tree is None:
        raise Unreadable("it has no text")
    _shorten(tree)
    _tidy(tree)
    links = {a.get("href"): one_line(a.text_content()) for a in tree.xpath(_LINKS)[:MOST_LINKS]}
    title = tree.findtext(".//title") or tree.findtext(".//h1") or ""
    try:
        text = trafilatura.extract(
            tree, output_format="markdown", include_comments=False, fast=True
        )
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None
    parts = blocks((text or "")[:MOST_CHARACTERS])
    plain = (part if is_code(part) else _ESCAPE.sub(r"\1", part) for part in parts)
    return title, "\n\n".join(plain), links


def _shorten(tree: Any) -> None:
    last = next(islice(tree.iter(), MOST_ELEMENTS, None), None)
    while last is not None and (parent := last.getparent()) is not None:
        del parent[parent.index(last) + 1 :]
        last = parent


def _tidy(tree: Any) -> None:
    for element in tree.xpath(_UNSEEN):
        element.drop_tree()
    # As they stand, the first would be dropped with the pictures, and the second taken for prose.
    for figure in tree.xpath("//figure[.//pre]"):
        figure.tag = "div"
    for block in tree.xpath("//pre[not(.//code or .//br)]"):
        code = block.makeelement("code", {})
        code.text = printable(block.text_content())
        block[:], block.text = [code], None
