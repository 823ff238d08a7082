"""This module splits Markdown into paragraphs, headings and fenced code, with markdown-it-py.

Kapso quotes text and never renders it, so each block keeps its lines as they were written. Lists,
quotes and tables count as paragraphs.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.token import Token


class MarkdownBlock(NamedTuple):
    """One paragraph, heading or piece of fenced code, and where it stands in its text."""

    kind: Literal["paragraph", "heading", "code", "raw"]
    source: str
    """Its lines as they were written. A fence that was left open is closed."""
    first: int
    """The number of its first line, counted from 1."""
    last: int
    content: str = ""
    """The words of a heading, or the code inside a fence."""
    level: int = 0
    """From 1 to 6 for a heading."""
    info: str = ""
    """What follows an opening fence, which is usually the language."""


def parse_blocks(
    text: str,
    *,
    indented_fences: bool = True,
    underlined_headings: bool = False,
    raw: re.Pattern[str] | None = None,
) -> Iterator[MarkdownBlock]:
    """Yield the blocks of `text` in order. Only blank lines are left out.

    With `indented_fences`, a fence counts however deeply it is indented, as in a list or a tab.
    With `underlined_headings`, a line above `===` or `---` is a heading. Where `raw` matches at the
    start of a line, the lines that it covers are one block, which is not read as Markdown.
    """
    lines = text.split("\n")
    parsed = "\n".join(map(str.strip, lines)) if indented_fences else text
    parser, done = _parser(), 0
    tokens: list[Token] = []
    parser.block.parse(f"{parsed}\n", parser, {"raw": raw}, tokens)
    for at, token in enumerate(tokens):
        start, end = token.map or (0, 0)
        source = "\n".join(lines[start:end])
        if token.type == "fence":
            code = lines[start + 1 : start + 1 + token.content.count("\n")]
            source += f"\n{token.markup}" if start + 1 + len(code) == end else ""
            content, info = "\n".join(code), token.info.strip()
            block = MarkdownBlock("code", source, start + 1, end, content, info=info)
        elif token.type == "raw":
            block = MarkdownBlock("raw", source, start + 1, end)
        elif token.type == "heading_open" and _is_heading(source, underlined_headings):
            title = tokens[at + 1].content.strip("*# ")
            block = MarkdownBlock("heading", source, start + 1, end, title, int(token.tag[1]))
        else:
            continue
        yield from _paragraphs(lines, done, start)
        yield block
        done = end
    yield from _paragraphs(lines, done, len(lines))


def _is_heading(source: str, may_be_underlined: bool) -> bool:
    """Tell a heading from a comment in indented code, and from a list that a rule follows."""
    return not source[0].isspace() and source.count("\n") <= int(may_be_underlined)


def _paragraphs(lines: list[str], start: int, end: int) -> Iterator[MarkdownBlock]:
    for has_text, run in groupby(range(start, end), lambda at: bool(lines[at].strip())):
        if has_text:
            rows = list(run)
            source = "\n".join(lines[at] for at in rows)
            yield MarkdownBlock("paragraph", source, rows[0] + 1, rows[-1] + 1)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero").enable(["code", "fence", "heading", "lheading"])
    parser.block.ruler.before("fence", "raw", _raw_rule, {"alt": ["paragraph"]})
    return parser


def _raw_rule(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """Take the lines that the caller's `raw` pattern covers. A `silent` call only looks ahead."""
    pattern = state.env["raw"]
    found = pattern and pattern.match(state.src, state.bMarks[start] + state.tShift[start])
    if found and not silent:
        state.line = min(start + found[0].count("\n") + 1, end)
        state.push("raw", "", 0).map = [start, state.line]
    return bool(found)
