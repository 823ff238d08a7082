"""Takes a model's reply apart into prose, fenced blocks and SEARCH/REPLACE edits."""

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
_NAME_ALONE = re.compile(rf"(?:\d+\. )?{_LABEL}({_PATH})(?: \([\w -]*\))?:?", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(?:#|//|--|/\*|<!--)(.*)")
_PREAMBLE = re.compile(r"(sure|certainly|of course|okay|here\b)", re.IGNORECASE)
_LONGEST_NAME_LINE = 300


class UnusableReply(AgentFailed):
    """Its message tells the model what to do differently."""


@dataclass(frozen=True)
class CodeBlock:
    text: str
    language: str = ""
    path: str | None = None
    """The file that the reply says this is."""
    mention: str | None = None
    """A file in the sentence before it, which may be about something else."""


@dataclass(frozen=True)
class SearchReplace:
    search: str
    replace: str
    path: str | None = None


@dataclass
class ParsedReply:
    prose: list[str] = field(default_factory=list)
    parts: list[CodeBlock | SearchReplace] = field(default_factory=list)

    def summary(self) -> str:
        lines = [line.strip("#*-> \t").replace("**", "") for line in self.prose]
        lines = [line for line in lines if len(line.split()) > 1 and not _name_alone(line)]
        for line in lines:
            if labelled := re.match(r"(?i)(?:summary|idea): ?(.+)", line):
                return one_line(labelled[1], 200)
        lines.sort(key=lambda line: bool(_PREAMBLE.match(line)))
        return one_line(lines[0].rstrip(":"), 200) if lines else ""


def parse(reply: str) -> ParsedReply:
    """Raises `UnusableReply` if a block or an edit is left open."""
    answer = ParsedReply()
    lines = iter(reply.removeprefix("\ufeff").replace("\r\n", "\n").split("\n"))
    lead = ""
    for line in lines:
        line, forget = _skip_thoughts(line, lines)
        if forget:
            answer, lead = ParsedReply(), ""
        if joined := _FENCE_AFTER_PROSE.fullmatch(line):
            lead, line = joined.groups()
            answer.prose.append(lead)
        if _SEARCH.fullmatch(line):
            answer.parts.append(_read_edit(line, lines, _name_alone(lead) or _last_file(answer)))
            lead = ""
        elif opening := _FENCE.fullmatch(line):
            answer.parts += _read_fence(opening, lines, lead)
            lead = ""
        elif line.strip() and not is_closing(line):
            answer.prose.append(line)
            lead = line
    return answer


def _skip_thoughts(line: str, lines: Iterator[str]) -> tuple[str, bool]:
    """What is left of the line, and whether all that came before was thought too."""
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
    indent, ticks, info = opening.groups()
    words = [word for word in re.split(r"""[\s:="'{}]+""", info) if word]
    path = next(filter(None, map(_name_alone, words)), None) or _name_alone(lead)
    language = words[0].lower() if words and not _name_alone(words[0]) else ""
    body: list[str] = []
    edits: list[CodeBlock | SearchReplace] = []
    depth = 1
    for line in lines:
        if _SEARCH.fullmatch(line):
            path = next(filter(None, map(_name_alone, reversed(body))), path)
            edits.append(_read_edit(line, lines, path))
            body = []
            continue
        inner = _FENCE.fullmatch(line)
        if inner and inner[2].startswith(ticks) and len(inner[1]) < len(indent) + 4:
            depth += 1 if inner[3].strip() else -1
        if not depth:
            return edits or [_block(body, language, path, lead)]
        body.append(line.removeprefix(indent))
    raise UnusableReply("The reply ended inside a code block. Send the code complete.")


def _block(body: list[str], language: str, path: str | None, lead: str) -> CodeBlock:
    comment = _COMMENT.match(body[0]) if body else None
    heading = _name_alone(comment[1].removesuffix("-->").rstrip("*/ ")) if comment else None
    if body and not comment and language not in ("", "text", "txt"):
        heading = _name_alone(body[0]) if body[0].endswith((".py", ".js", ".cpp")) else None
    if heading and path in (None, heading):
        path, body = heading, body[1:]
    sentence = lead.rstrip("* ")[-_LONGEST_NAME_LINE:]
    words = (word.strip("`*\"'(),:.") for word in reversed(sentence.split()))
    mention = next(filter(None, map(_name_alone, words)), None)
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


def _last_file(answer: ParsedReply) -> str | None:
    last = answer.parts[-1] if answer.parts else None
    return last.path if isinstance(last, SearchReplace) else None


def _name_alone(line: str) -> str | None:
    if len(line) > _LONGEST_NAME_LINE:
        return None
    bare = re.sub(r"[`*\"']", "", line).strip().removeprefix("//").strip("#=-<>[] \t")
    named = _NAME_ALONE.fullmatch(bare)
    return named[1] if named else None
