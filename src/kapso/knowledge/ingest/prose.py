"""Markdown and reStructuredText, as sections of paragraphs and code that know their lines."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from textwrap import dedent

from kapso.knowledge.ingest.drafts import PageBlock

_FENCE = re.compile(r"\s*(`{3,}+|~{3,}+) *+(\{?)([\w+-]*+)([^`]*)")
_HEADING = re.compile(r"(#{1,6}) (.*)")
_SUMMARY = re.compile(r"\s*(?:<details>\s*)?<summary>(.*)</summary>\s*")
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


def sections(text: str, *, is_rst: bool = False, whole: bool = False) -> list[Section]:
    """Badges, layout and the targets of links are left out, unless it is wanted `whole`."""
    found = [Section("", 0, 1, 1)]
    for block, level, first, last in _Scanner(text, is_rst, _spelled_out if whole else _plain):
        if level:
            found.append(Section(block.text, level, first, last))
        elif block.text.strip():
            found[-1].blocks.append(block)
            found[-1].ends.append(last)
            found[-1].last = last
    return found


def divided(section: Section, most: int) -> Iterator[Section]:
    """In parts of about `most` characters, cut before a paragraph."""
    part, size = Section(section.title, section.level, section.first, section.last), 0
    for block, end in zip(section.blocks, section.ends, strict=True):
        if size > most and block.kind == "prose":
            yield part
            part, size = Section(section.title, section.level, part.last + 1, end), 0
        part.blocks.append(block)
        part.last, size = end, size + len(block.text)
    yield part


def blocks(text: str, *, is_rst: bool = False) -> list[PageBlock]:
    return flattened(sections(text, is_rst=is_rst))


def flattened(parts: list[Section]) -> list[PageBlock]:
    headed = ([PageBlock(part.title, "heading"), *part.blocks] for part in parts if part.blocks)
    return [block for part in headed for block in part if block.text]


def summary(body: list[PageBlock]) -> str:
    """The first paragraph that says something, up to the end of a sentence."""
    paragraphs = [" ".join(block.text.split()) for block in body if block.kind == "prose"]
    sentences = (text for text in paragraphs if text.count(" ") > 3 and text[0] not in "|+*->:")
    text = next(sentences, paragraphs[0] if paragraphs else "")
    if len(text) > 300:
        text = text[: text.rfind(". ", 60, 300) + 1] or text[:300].rpartition(" ")[0] + " ..."
    return text


class _Scanner:
    """Yields each block with its heading level, if it has one, and its first and last line."""

    def __init__(self, text: str, is_rst: bool, clean: Callable[[str], str]) -> None:
        self._clean = clean
        self._lines, self._is_rst, self._at = text.split("\n"), is_rst, 0
        self._underlines = [] if is_rst else ["=", "-"]

    def __iter__(self) -> Iterator[tuple[PageBlock, int, int, int]]:
        lines = self._lines
        if not self._is_rst and lines[0] == "---" and "---" in lines[1:40]:
            self._at = lines.index("---", 1) + 1
        while self._at < len(lines):
            first, line = self._at, lines[self._at]
            self._at += 1
            if heading := self._heading(line):
                yield (
                    PageBlock(self._clean(heading[0]).replace("`", "").strip("#* "), "heading"),
                    heading[1],
                    first + 1,
                    self._at,
                )
            elif line.strip() and not _RULE.fullmatch(line):
                for block in self._blocks(line):
                    yield block, 0, first + 1, self._at

    def _heading(self, line: str) -> tuple[str, int] | None:
        if not self._is_rst and (marked := _HEADING.fullmatch(line)):
            return marked[2], len(marked[1])
        if folded := _SUMMARY.fullmatch(line):
            return folded[1], 4
        rule = _RULE.fullmatch("".join(self._lines[self._at : self._at + 1]))
        if not (rule and line.strip() and len(line) < 200) or _FENCE.fullmatch(line):
            return None
        if rule[1] not in self._underlines:
            if not self._is_rst:
                return None
            self._underlines.append(rule[1])
        self._at += 1
        return line.strip(), self._underlines.index(rule[1]) + 1

    def _blocks(self, line: str) -> list[PageBlock]:
        if (fence := _FENCE.fullmatch(line)) and not (self._is_rst and fence[1][0] == "~"):
            code = self._until(lambda line: line.strip().startswith(fence[1]))
            self._at = min(self._at + 1, len(self._lines))
            return self._fenced(dedent(code), fence[3], fence[4], is_directive=bool(fence[2]))
        if line.lstrip().startswith("<!--"):
            self._at -= 1
            self._until(lambda line: "-->" in line)
            self._at += 1
            return []
        if self._is_rst and (directive := _DIRECTIVE.fullmatch(line)):
            return self._directive(directive[1] or "", directive[2].strip(), self._indented(line))
        return self._paragraph(line)

    def _fenced(self, body: str, name: str, rest: str, *, is_directive: bool) -> list[PageBlock]:
        """MyST writes Sphinx's directives as fences."""
        if not is_directive or self._is_rst or name in ("python", "r"):
            return [PageBlock(body, "code", name)]
        if name == "eval-rst":
            return blocks(body, is_rst=True)
        return self._directive(name, rest.strip("} "), body)

    def _paragraph(self, line: str) -> list[PageBlock]:
        rest = self._until(self._ends_paragraph)
        text = f"{line}\n{rest}".rstrip()
        if text.lstrip().startswith(">>>"):
            return [PageBlock(dedent(text), "code", "python")]
        if self._is_rst and text.endswith("::"):
            return [
                PageBlock(self._clean(text[:-1]).lstrip(":")),
                PageBlock(self._indented(line), "code"),
            ]
        if not self._is_rst and line.startswith("    "):
            return [PageBlock(dedent(text), "code")]
        return [PageBlock(self._clean(dedent(text)))]

    def _directive(self, name: str, argument: str, body: str) -> list[PageBlock]:
        body = re.sub(r"\A(:[\w-]+:.*\n?)+", "", body).strip("\n")
        if _CODE_DIRECTIVES.fullmatch(name):
            return [PageBlock(body, "code", argument)]
        if _HIDDEN_DIRECTIVES.fullmatch(name):
            return []
        label = f"{name.capitalize()}: " if name in _CAUTIONS or "version" in name else ""
        return [PageBlock(self._clean(f"{label}{argument} {body}"))]

    def _ends_paragraph(self, line: str) -> bool:
        marked = _SUMMARY.fullmatch(line) or (not self._is_rst and _HEADING.fullmatch(line))
        return not line.strip() or bool(marked) or line.lstrip().startswith("```")

    def _indented(self, above: str) -> str:
        margin = len(above) - len(above.lstrip()) + 1
        return dedent(self._until(lambda line: bool(line[:margin].strip()))).strip("\n")

    def _until(self, ends: Callable[[str], bool]) -> str:
        start = self._at
        while self._at < len(self._lines) and not ends(self._lines[self._at]):
            self._at += 1
        return "\n".join(self._lines[start : self._at])


def _spelled_out(text: str) -> str:
    return _LINK.sub(r"\1 (\2)", text).strip()


def _plain(text: str) -> str:
    rest, links = _LINK.subn("", text)
    if links > 2 and not any(map(str.isalpha, rest)):  # a menu
        return ""
    for pattern, kept in _DECORATION:
        text = pattern.sub(kept, text)
    return text.strip()
