"""This module splits a model's reply into prose, code blocks and SEARCH/REPLACE edits.

It is lenient on purpose: models, small ones above all, seldom write well-formed Markdown.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from kapso.brief.agent_report import is_closing
from kapso.errors import AgentFailed
from kapso.text import one_line

_FENCE = re.compile(r"([ \t]*)(`{3,}+|~{3,}+)([^`]*)")
_FENCE_AFTER_PROSE = re.compile(r"([^`]*:) ?(```[\w+]+)\s*")
_SEARCH = re.compile(r"\s*(<{4,}) ?SEARCH>?\s*")
_REPLACE = re.compile(r"\s*>{4,} ?REPLACE\s*")
_THOUGHT = re.compile(r"<(/?)(?:think|thinking|thought|reasoning)>")
_PATH = r"/?(?:[\w.+@-]+/)*(?:[\w.+@-]*\.[A-Za-z]\w{0,9}|Makefile|Dockerfile)"
_LABEL = r"(?:(?:updated|new|modified|final) )?(?:(?:file ?name|file ?path|file|path) ?[:=]? ?)?"
_FILE_NAME = re.compile(rf"(?:\d+\. )?{_LABEL}({_PATH})(?: \([\w -]*\))?:?", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(?:#|//|--|/\*|<!--)(.*)")
_PREAMBLE = re.compile(r"(sure|certainly|of course|okay|here\b)", re.IGNORECASE)
_LONGEST_NAME_LINE = 300


class UnusableReply(AgentFailed):
    """A reply or tool call cannot be used. The message tells the model what to do differently."""


@dataclass(frozen=True)
class CodeBlock:
    """A fenced block, which may be the whole text of a file."""

    text: str
    language: str = ""
    path: str | None = None
    """The file that the reply says this is."""
    mention: str | None = None
    """A file in the sentence before it, which may be about something else."""


@dataclass(frozen=True)
class SearchReplace:
    """An edit that replaces one piece of a file's text. `path` is None if no file was named."""

    search: str
    replace: str
    path: str | None = None


@dataclass
class ParsedReply:
    """A reply's lines of prose, and its code blocks and edits in order."""

    prose: list[str] = field(default_factory=list)
    parts: list[CodeBlock | SearchReplace] = field(default_factory=list)

    def summary(self) -> str:
        """Return the line of prose that most likely states the idea, or "" if there is none."""
        lines = [line.strip("#*-> \t").replace("**", "") for line in self.prose]
        lines = [line for line in lines if len(line.split()) > 1 and not _file_name(line)]
        for line in lines:
            if labelled := re.match(r"(?i)(?:summary|idea): ?(.+)", line):
                return one_line(labelled[1], 200)
        lines.sort(key=lambda line: bool(_PREAMBLE.match(line)))
        return one_line(lines[0].rstrip(":"), 200) if lines else ""


def parse(reply: str) -> ParsedReply:
    """Split a reply into its parts. Raises `UnusableReply` if a block or an edit is left open."""
    parsed = ParsedReply()
    lines = iter(reply.removeprefix("\ufeff").replace("\r\n", "\n").split("\n"))
    lead = ""
    for line in lines:
        line, forget = _skip_thoughts(line, lines)
        if forget:
            parsed, lead = ParsedReply(), ""
        if joined := _FENCE_AFTER_PROSE.fullmatch(line):
            lead, line = joined.groups()
            parsed.prose.append(lead)
        if _SEARCH.fullmatch(line):
            parsed.parts.append(_read_edit(line, lines, _file_name(lead) or _last_file(parsed)))
            lead = ""
        elif opening := _FENCE.fullmatch(line):
            parsed.parts += _read_fence(opening, lines, lead)
            lead = ""
        elif line.strip() and not is_closing(line):
            parsed.prose.append(line)
            lead = line
    return parsed


def _skip_thoughts(line: str, lines: Iterator[str]) -> tuple[str, bool]:
    """Skip a `<think>` passage that begins or ends in `line`.

    Return what is left of its last line, and whether all that came before was thought too.
    """
    tag = _THOUGHT.search(line)
    if tag is None or line[: tag.start()].endswith("`"):
        return line, False
    # Some chat templates open the thought themselves, so that only its end is in the reply.
    unopened = bool(tag[1])
    closing = tag[0] if unopened else tag[0].replace("<", "</")
    while closing not in line:
        line = next(lines, closing)
    return line.rpartition(closing)[2], unopened


def _read_fence(
    opening: re.Match[str], lines: Iterator[str], lead: str
) -> list[CodeBlock | SearchReplace]:
    """Read up to the closing fence, and return the edits inside it, or else one block.

    `lead` is the line of prose before the fence, which may name the file.
    """
    indent, ticks, info = opening.groups()
    words = [word for word in re.split(r"""[\s:="'{}]+""", info) if word]
    path = next(filter(None, map(_file_name, words)), None) or _file_name(lead)
    language = words[0].lower() if words and not _file_name(words[0]) else ""
    body: list[str] = []
    edits: list[CodeBlock | SearchReplace] = []
    depth = 1
    for line in lines:
        if _SEARCH.fullmatch(line):
            path = next(filter(None, map(_file_name, reversed(body))), path)
            edits.append(_read_edit(line, lines, path))
            body = []
            continue
        inner = _FENCE.fullmatch(line)
        if inner and inner[2].startswith(ticks) and len(inner[1]) < len(indent) + 4:
            depth += 1 if inner[3].strip() else -1
        if not depth:
            return edits or [_make_block(body, language, path, lead)]
        body.append(line.removeprefix(indent))
    raise UnusableReply("The reply ended inside a code block. Send the code complete.")


def _make_block(body: list[str], language: str, path: str | None, lead: str) -> CodeBlock:
    """Make a block of `body`. A first line that only names the file is taken as its path."""
    comment = _COMMENT.match(body[0]) if body else None
    heading = _file_name(comment[1].removesuffix("-->").rstrip("*/ ")) if comment else None
    if body and not comment and language not in ("", "text", "txt"):
        heading = _file_name(body[0]) if body[0].endswith((".py", ".js", ".cpp")) else None
    if heading and path in (None, heading):
        path, body = heading, body[1:]
    sentence = lead.rstrip("* ")[-_LONGEST_NAME_LINE:]
    words = (word.strip("`*\"'(),:.") for word in reversed(sentence.split()))
    mention = next(filter(None, map(_file_name, words)), None)
    return CodeBlock("".join(f"{line}\n" for line in body), language, path, mention)


def _read_edit(opening: str, lines: Iterator[str], path: str | None) -> SearchReplace:
    body: list[str] = []
    for line in lines:
        if _REPLACE.fullmatch(line):
            # A heading's underline is made of the same sign, so the usual width goes first.
            dividers = [at for at, text in enumerate(body) if re.fullmatch(r"\s*={4,}\s*", text)]
            if not dividers:
                break
            at = min(dividers, key=lambda at: body[at].count("=") != opening.count("<"))
            return SearchReplace("\n".join(body[:at]), "\n".join(body[at + 1 :]), path)
        if _SEARCH.fullmatch(line):
            break
        body.append(line)
    raise UnusableReply("A SEARCH block lacks its ======= or its >>>>>>> REPLACE line.")


def _last_file(parsed: ParsedReply) -> str | None:
    """Return the file of the previous part if that is an edit, since the next may omit the name."""
    last = parsed.parts[-1] if parsed.parts else None
    return last.path if isinstance(last, SearchReplace) else None


def _file_name(line: str) -> str | None:
    """Return the file name in a line that holds nothing else but markup or a label."""
    if len(line) > _LONGEST_NAME_LINE:
        return None
    bare = re.sub(r"[`*\"']", "", line).strip().removeprefix("//").strip("#=-<>[] \t")
    named = _FILE_NAME.fullmatch(bare)
    return named[1] if named else None
