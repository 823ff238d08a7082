"""This module changes files as a model asks, and refuses changes that would lose code."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kapso.agents.builtin.reply import UnusableReply
from kapso.brief.safe_folder import SafeFolder
from kapso.text import clip, fence

_BOM = "\ufeff"
_LARGEST_FILE_BYTES = 20_000_000
_COMMENT = re.compile(r"(?:#|//|/\*|<!--|--|\.\.\.|…|\[|\()[ (\[]*(.*)")
_LEFT_OUT = re.compile(
    r"^(\.\.\.|…)"
    r"|^(the )?(rest|remainder) of\b.*\b(code|file|function|class|module|script|program|method)"
    r"|^(keep |all |the |your )*(rest|everything|other|existing|remaining|previous|original)\b.*"
    r"(\b(unchanged|the same|as before|as is|omitted|go(es)? here|code here)|\.\.\.)\W*$"
    r"|\b(remains?|stays?) (unchanged|the same)\W*\.\.\."
    r"|^(unchanged|same as (before|above)|no changes?( here)?|existing code)\W*$",
    re.IGNORECASE,
)


def check_complete(path: str, old: str, new: str) -> None:
    """Raise `UnusableReply` if `new` replaces code with a remark like "... rest unchanged"."""
    known = {line.strip() for line in old.split("\n")}
    lines = [line.strip() for line in new.split("\n")]
    if not old.strip() or known <= {*lines, ""}:
        return
    for line in lines:
        remark = _COMMENT.match(line[:200])
        if remark is None or line in known:
            continue
        if line in ("...", "…"):
            # Also a stub's body in Python.
            elides = len(lines) <= old.count("\n") + 1
        elif line[0] in ".…":
            elides = bool(re.match(r"(\.\.\.|…) ", line))
        else:
            elides = bool(_LEFT_OUT.search(remark[1])) and not line.startswith("[...")
        if elides:
            raise UnusableReply(
                f"Code is left out of {path} at `{line[:200]}`. Write out every line."
            )


def replace_once(path: str, text: str, search: str, replacement: str) -> str:
    """Return `text` with the one occurrence of `search` replaced.

    It looks for the same lines, then for those lines with other spacing, then for part of a line.
    Raises `UnusableReply` if there is no match, or more than one.
    """
    if not search.strip():
        if text.strip():
            raise UnusableReply(f"The text to search for in {path} is empty.")
        return replacement.rstrip("\n") + "\n"
    check_complete(path, search, replacement)
    lines = text.split("\n")
    wanted, new = _without_shared_margins(search.split("\n"), replacement.split("\n"))
    for spans in (_exact_spans(lines, wanted), _loose_spans(lines, wanted)):
        if spans:
            start, end = _only_span(spans, path, search)
            lines[start:end] = _reindent(new, wanted, lines[start:end], path)
            return "\n".join(lines)
    edge = r"(?:(?<!\w)|(?!\w))"
    pieces = [match.span() for match in re.finditer(edge + re.escape(search) + edge, text)]
    start, end = _only_span(pieces, path, search)
    return text[:start] + replacement + text[end:]


def _without_shared_margins(wanted: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    """Drop the blank lines around the search text, and as many around its replacement."""
    for end in (0, -1):
        while not wanted[end].strip():
            del wanted[end]
            if new and not new[end].strip():
                del new[end]
    return wanted, [] if new == [""] else new


def _only_span(spans: Sequence[tuple[int, int]], path: str, search: str) -> tuple[int, int]:
    if len(spans) == 1:
        return spans[0]
    problem = (
        f"matches more than one place in {path}. Include more lines around it"
        if spans
        else f"is not in {path}. Copy it exactly from the file"
    )
    raise UnusableReply(f"This text {problem}:\n{fence(clip(search, 400))}")


def _exact_spans(lines: Sequence[str], wanted: Sequence[str]) -> list[tuple[int, int]]:
    """Return the first two line ranges that match, which tells whether there is just one."""
    text, needle = ("\n" + "\n".join(part) + "\n" for part in (lines, wanted))
    first = text.find(needle)
    starts = [text.count("\n", 0, at) for at in (first, text.find(needle, first + 1)) if at >= 0]
    return [(start, start + len(wanted)) for start in starts]


def _loose_spans(lines: Sequence[str], wanted: Sequence[str]) -> list[tuple[int, int]]:
    """Return the matching line ranges, ignoring all whitespace and blank lines."""
    numbers = [number for number, line in enumerate(lines) if line.strip()]
    spans = _exact_spans(
        *(["".join(x.split()) for x in _non_blank(part)] for part in (lines, wanted))
    )
    return [(numbers[start], numbers[end - 1] + 1) for start, end in spans]


def _reindent(new: list[str], wanted: list[str], found: list[str], path: str) -> list[str]:
    """Indent the `new` lines by as much as `found` differs from the search text `wanted`."""
    theirs, ours = ([_indent(line) for line in _non_blank(part)] for part in (wanted, found))
    if theirs == ours or not _non_blank(new):
        return new
    first = _indent(_non_blank(new)[0])
    if first == ours[0] != theirs[0]:
        return new
    if theirs[1:] == ours[1:] and theirs[1:] and not theirs[0]:
        return [ours[0] + new[0], *new[1:]]
    pad = "\t" if "\t" in "".join(ours) else " "
    pairs = sorted({(len(a), len(b)) for a, b in zip(theirs, ours, strict=True)})
    (low, base), (high, top) = pairs[0], pairs[-1]
    tabs_for_spaces = pad == "\t" and "\t" not in "".join(new)
    usual = 0.25 if tabs_for_spaces else 4 if pad == " " and "\t" in "".join(theirs) else 1
    scale = (top - base) / (high - low) if high > low else usual
    widths = [round(base + (len(_indent(line)) - low) * scale) for line in _non_blank(new)]
    if scale <= 0 or min(widths) < 0 or any(round(base + (a - low) * scale) != b for a, b in pairs):
        raise UnusableReply(f"The search text is indented unlike {path}. Copy it exactly.")
    width = iter(widths)
    return [pad * next(width) + line.lstrip() if line.strip() else "" for line in new]


def _non_blank(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if line.strip()]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


class PendingChanges:
    """Changes to a worktree's files that are saved together or not at all.

    Texts have LF line endings here. Each file gets its own endings and its BOM back when saved.
    """

    def __init__(self, folder: SafeFolder) -> None:
        self._folder = folder
        self._before: dict[str, str | None] = {}
        self._after: dict[str, str] = {}

    def read(self, path: str) -> str:
        """Return a file's text with the changes so far. An absent file is empty."""
        return self._after.get(path, _normalized(self._original(path) or ""))

    def write(self, path: str, text: str) -> None:
        """Set the text that `save` will write. Raises `UnusableReply` if the file is not text."""
        self._original(path)
        self._after[path] = _normalized(text)

    def save(self) -> list[str]:
        """Write the files and return those that changed. If one fails, restore the others."""
        changed: list[str] = []
        try:
            for path, text in self._after.items():
                before = self._before[path]
                if before is None or _normalized(before).rstrip("\n") != text.rstrip("\n"):
                    self._store(path, _with_endings(text, like=before or ""))
                    changed.append(path)
        except UnusableReply:
            for path in changed:
                self._store(path, self._before[path])
            raise
        return changed

    def _original(self, path: str) -> str | None:
        """Return the file's text before any change, or None if it did not exist."""
        if path not in self._before:
            with _as_unusable_reply(path):
                try:
                    content = self._folder.read(path, _LARGEST_FILE_BYTES)
                except FileNotFoundError:
                    self._before[path] = None
                    return None
            if len(content) == _LARGEST_FILE_BYTES or b"\0" in content:
                raise UnusableReply(f"{path} is binary or too large to handle as text.")
            self._before[path] = content.decode(errors="surrogateescape")
        return self._before[path]

    def _store(self, path: str, text: str | None) -> None:
        """Write the file, or delete it if `text` is None."""
        with _as_unusable_reply(path):
            if text is None:
                self._folder.remove(path)
            else:
                self._folder.write(path, text.encode(errors="surrogateescape"))


def relative_path(path: str, folder: SafeFolder) -> str:
    """Return `path` relative to the folder. Models also give full paths, or a leading `./`."""
    return os.path.normpath(path.removeprefix(f"{folder.root}/"))


@contextmanager
def _as_unusable_reply(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnusableReply(f"Cannot use {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UnusableReply(f"The text for {path} is not valid Unicode.") from None


def _normalized(text: str) -> str:
    return text.removeprefix(_BOM).replace("\r\n", "\n")


def _with_endings(text: str, like: str) -> str:
    """Give `text` the line endings and the BOM that `like` has."""
    mostly_crlf = like.count("\r\n") * 2 > like.count("\n")
    return _BOM * like.startswith(_BOM) + (text.replace("\n", "\r\n") if mostly_crlf else text)
