"""This module splits Markdown and reStructuredText into sections of paragraphs and code."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from textwrap import dedent
from typing import NamedTuple

from kapso.knowledge.ingest.drafts import PageBlock
from kapso.markdown import parse_blocks

_FRONT_MATTER = re.compile(r"\A---\n(?:.*\n){0,38}?---$", re.MULTILINE)
_COMMENT_OR_SUMMARY = re.compile(
    r"<!--(?s:.*?)(?:-->|\Z)|(?:<details> *)?<summary>(.*)</summary>$", re.MULTILINE
)
_FENCE = re.compile(r"(`{3,}+) *+\{?([\w+-]*+)([^`]*)")
_LINK = re.compile(r"(?<![\w\])])\[([^][]{0,200})\]\(([^()]{0,500})\)")
_RULE = re.compile(r"([-=~^*#\"'+_])\1{2,}\s*")
_DIRECTIVE = re.compile(r"\s*\.\. (?:([\w:-]+)::)?(.*)")
_CODE_DIRECTIVES = re.compile(r".*(code|example|:run|table).*|doctest|ipython|math|plot")
_HIDDEN_DIRECTIVES = re.compile(r"|auto.*|toctree|image|figure|raw|.*include|contents|.*module")
_CAUTIONS = ("warning", "caution", "important", "tip", "hint", "attention", "danger")
_DECORATION = [
    (re.compile(r"!\[[^][\n]{0,200}\](\([^()\s]{0,500}\)|\[[^][\n]{0,100}\])"), ""),
    (_LINK, r"\1"),
    (re.compile(r"(?m)^(\([\w-]{1,80}\)=|:::.*)$"), ""),
    (re.compile(r"(?m)^\[[^][\n]{1,100}\]: \S+$|^(\|[\w -]{1,40}\|_? ?)+$"), ""),
    (re.compile(r"(?i)</?(a|p|div|img|br|h\d|details|summary|picture|source)\b[^<>]*>"), ""),
    (re.compile(r"`([^`<]{1,200}) <[^`>]{1,500}>`_{0,2}"), r"`\1`"),
    (re.compile(r"(?::[a-z]{1,12}:|\{[a-z]{1,12}\})`~?"), "`"),
    (re.compile(r"``([^`\n]{1,200})``"), r"`\1`"),
]


@dataclass
class Section:
    """A heading with the blocks below it, and the numbers of its first and last line."""

    title: str
    level: int
    """0 for what precedes the first heading."""
    first: int
    last: int
    blocks: list[PageBlock] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    """The last line of each block."""

    @property
    def size(self) -> int:
        return sum(len(block.text) for block in self.blocks)


class _Part(NamedTuple):
    """A block as its document has it, with the numbers of its first and last line."""

    block: PageBlock
    first: int
    last: int
    level: int = 0
    """Above 0 for a heading."""


def sections(text: str, *, is_rst: bool = False, whole: bool = False) -> list[Section]:
    """Split a document at its headings.

    Badges, layout and the targets of links are left out, unless the text is wanted `whole`.
    """
    clean = _spell_out_links if whole else _strip_decoration
    found = [Section("", 0, 1, 1)]
    for block, first, last, level in _RstScanner(text) if is_rst else _markdown_parts(text):
        if block.kind == "heading":
            title = clean(block.text).replace("`", "").strip("#* ")
            found.append(Section(title, level, first, last))
            continue
        if block.kind == "prose":
            block = PageBlock(clean(block.text))
        if block.text.strip():
            found[-1].blocks.append(block)
            found[-1].ends.append(last)
            found[-1].last = last
    return found


def divided(section: Section, most: int) -> Iterator[Section]:
    """Split `section` into parts of about `most` characters, each cut before a paragraph."""
    part, size = Section(section.title, section.level, section.first, section.last), 0
    for block, end in zip(section.blocks, section.ends, strict=True):
        if size > most and block.kind == "prose":
            yield part
            part, size = Section(section.title, section.level, part.last + 1, end), 0
        part.blocks.append(block)
        part.last, size = end, size + len(block.text)
    yield part


def blocks(text: str, *, is_rst: bool = False) -> list[PageBlock]:
    """Return the headings, paragraphs and code of a document."""
    return flattened(sections(text, is_rst=is_rst))


def flattened(parts: list[Section]) -> list[PageBlock]:
    """Return the blocks of these sections under their headings. Empty sections are left out."""
    headed = ([PageBlock(part.title, "heading"), *part.blocks] for part in parts if part.blocks)
    return [block for part in headed for block in part if block.text]


def summary(body: list[PageBlock]) -> str:
    """Return the first paragraph that reads as a sentence, cut to about 300 characters."""
    paragraphs = [" ".join(block.text.split()) for block in body if block.kind == "prose"]
    sentences = (text for text in paragraphs if text.count(" ") > 3 and text[0] not in "|+*->:")
    text = next(sentences, paragraphs[0] if paragraphs else "")
    if len(text) > 300:
        text = text[: text.rfind(". ", 60, 300) + 1] or text[:300].rpartition(" ")[0] + " ..."
    return text


def _markdown_parts(text: str) -> Iterator[_Part]:
    """Yield the blocks of Markdown, without its front matter, comments and horizontal rules."""
    text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text)
    for each in parse_blocks(text, underlined_headings=True, raw=_COMMENT_OR_SUMMARY):
        first, last = each.first, each.last
        if each.kind == "heading":
            yield _Part(PageBlock(each.content, "heading"), first, last, each.level)
        elif each.kind == "raw":
            yield from _summary_heading(each.source, first)
        elif each.kind == "code":
            for block in _fenced(dedent(each.content), each.info):
                yield _Part(block, first, last)
        elif not _RULE.fullmatch(each.source):
            yield _Part(_paragraph(each.source, indented_is_code=True), first, last)


def _summary_heading(source: str, number: int) -> list[_Part]:
    """Return the title of a `<details>` section as a heading. A comment gives nothing."""
    found = _COMMENT_OR_SUMMARY.match(source.strip())
    return [_Part(PageBlock(found[1], "heading"), number, number, 4)] if found and found[1] else []


def _fenced(code: str, info: str) -> list[PageBlock]:
    """Return the blocks of a fence. MyST writes Sphinx's directives as fences named `{note}`."""
    name, *argument = re.split(r"[^\w+-]", info.removeprefix("{"), maxsplit=1)
    if not info.startswith("{") or name in ("python", "r"):
        return [PageBlock(code, "code", name)]
    if name == "eval-rst":
        return blocks(code, is_rst=True)
    return _directive(name, "".join(argument).strip("} "), code)


def _paragraph(text: str, *, indented_is_code: bool) -> PageBlock:
    if text.lstrip().startswith(">>>"):
        return PageBlock(dedent(text).rstrip(), "code", "python")
    is_code = indented_is_code and text.startswith("    ")
    return PageBlock(dedent(text).rstrip(), "code" if is_code else "prose")


def _directive(name: str, argument: str, body: str) -> list[PageBlock]:
    """Return a Sphinx directive as code or as prose, or nothing if it is only for layout."""
    body = re.sub(r"\A(:[\w-]+:.*\n?)+", "", body).strip("\n")
    if _CODE_DIRECTIVES.fullmatch(name):
        return [PageBlock(body, "code", argument)]
    if _HIDDEN_DIRECTIVES.fullmatch(name):
        return []
    label = f"{name.capitalize()}: " if name in _CAUTIONS or "version" in name else ""
    return [PageBlock(f"{label}{argument} {body}")]


class _RstScanner:
    """A reader of reStructuredText. Docstrings go through it too, so it also knows ``` fences."""

    def __init__(self, text: str) -> None:
        self._lines, self._at = text.split("\n"), 0
        self._underlines: list[str] = []
        """The characters that underline headings, in the order of their levels."""

    def __iter__(self) -> Iterator[_Part]:
        while self._at < len(self._lines):
            line = self._lines[self._at]
            first = self._at = self._at + 1
            if summary := _summary_heading(line, first):
                yield from summary
            elif level := self._take_underline(line):
                yield _Part(PageBlock(line.strip(), "heading"), first, self._at, level)
            elif line.strip() and not _RULE.fullmatch(line):
                for block in self._take_blocks(line):
                    yield _Part(block, first, self._at)

    def _take_underline(self, line: str) -> int:
        """Step over the underline of `line` and return its heading level, or 0 if it has none."""
        rule = _RULE.fullmatch("".join(self._lines[self._at : self._at + 1]))
        if not (rule and line.strip() and len(line) < 200) or _FENCE.fullmatch(line.lstrip()):
            return 0
        if rule[1] not in self._underlines:
            self._underlines.append(rule[1])
        self._at += 1
        return self._underlines.index(rule[1]) + 1

    def _take_blocks(self, line: str) -> list[PageBlock]:
        """Read the fence, comment, directive or paragraph that starts with `line`."""
        if fence := _FENCE.fullmatch(line.lstrip()):
            code = self._take_until(lambda line: line.strip().startswith(fence[1]))
            self._at = min(self._at + 1, len(self._lines))
            return [PageBlock(dedent(code), "code", fence[2])]
        if line.lstrip().startswith("<!--"):
            self._at -= 1
            self._take_until(lambda line: "-->" in line)
            self._at += 1
            return []
        if directive := _DIRECTIVE.fullmatch(line):
            return _directive(directive[1] or "", directive[2].strip(), self._take_indented(line))
        rest = self._take_until(lambda line: not line.strip() or line.lstrip().startswith("```"))
        block = _paragraph(f"{line}\n{rest}", indented_is_code=False)
        if block.kind == "prose" and block.text.endswith("::"):
            lead_in = block.text[:-1] if block.text != "::" else ""
            return [PageBlock(lead_in), PageBlock(self._take_indented(line), "code")]
        return [block]

    def _take_indented(self, above: str) -> str:
        margin = len(above) - len(above.lstrip()) + 1
        return dedent(self._take_until(lambda line: bool(line[:margin].strip()))).strip("\n")

    def _take_until(self, ends: Callable[[str], bool]) -> str:
        start = self._at
        while self._at < len(self._lines) and not ends(self._lines[self._at]):
            self._at += 1
        return "\n".join(self._lines[start : self._at])


def _spell_out_links(text: str) -> str:
    return _LINK.sub(r"\1 (\2)", text).strip()


def _strip_decoration(text: str) -> str:
    rest, links = _LINK.subn("", text)
    if links > 2 and not any(map(str.isalpha, rest)):  # a menu
        return ""
    for pattern, kept in _DECORATION:
        text = pattern.sub(kept, text)
    return text.strip()
