"""Reads the change between two commits of a campaign, without what must stay in it."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2.enums import RepositoryOpenFlag

from kapso.agents.tuner.discovery import EVERYTHING, find_parameters, stable_names
from kapso.errors import AgentUnavailable
from kapso.lessons.code_change import CodeChange
from kapso.lessons.ledger import Values
from kapso.runtime.redaction import MASK, is_secret
from kapso.text import one_line, printable
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR
from kapso.workspace.patterns import SECRETS

_MOST_LINES, _LONGEST_LINE = 60, 200
_MOST_FILES, _LARGEST_FILE = 20, 300_000
_NAME = r"""(?<![\w-])([\w-]{1,60})["']?\]?(?:: ?\w{1,20}(?= ?=))? {0,30}(?::=|=>|[:=]) {0,30}"""
_ASSIGNED_TEXT = re.compile(_NAME + r"""[bru]?["'`]([^"'`\n]{4,})""")
_SETTING = re.compile(_NAME + r"(?!(?i:[-+\d.e]+|true|false|null|none)\s*(?:#|$))(\S.*)", re.M)
_SETTINGS_FILE = re.compile(r"(?:\.(?:ya?ml|ini|cfg|conf|properties|sh)|Dockerfile|Makefile)$")
"""In these, text needs no quotes."""


class _Edit(NamedTuple):
    path: str
    old: bytes
    new: bytes


class Diffs:
    def __init__(self, root: Path, goal: str, redact: Callable[[str], str]) -> None:
        self._git = pygit2.Repository(str(root), RepositoryOpenFlag.NO_SEARCH)
        self._goal, self._redact = goal, redact
        self._parts = lru_cache(maxsize=2 * _MOST_FILES)(self._find_parts)

    def between(self, old: str, new: str) -> CodeChange:
        before, after = (self._git[commit].peel(pygit2.Tree) for commit in (old, new))
        edits = list(islice(_edits(before, after, ""), _MOST_FILES))
        kept = list(filter(_may_keep, edits))
        lines = (line for edit in kept for line in self._lines(edit))
        text = "\n".join(islice(lines, _MOST_LINES))
        moved = self._moved(edits) if len(kept) == len(edits) < _MOST_FILES else None
        return CodeChange(diff=text, old=moved[0], new=moved[1]) if moved else CodeChange(diff=text)

    def _lines(self, edit: _Edit) -> Iterator[str]:
        old, new = (printable(_text(content)).encode() for content in (edit.old, edit.new))
        patch = pygit2.Patch.create_from(old, new, context_lines=2)
        assigned = _SETTING if _SETTINGS_FILE.search(edit.path) else _ASSIGNED_TEXT
        for hunk in patch.hunks:
            yield f"@@ {one_line(self._redact(edit.path))}"
            lines = [line for line in hunk.lines if line.origin in "+- "]
            # Masked as a whole, since a key may span lines. Such a hunk is left out.
            plain = "\n".join(" ".join(line.content.splitlines()) for line in lines)
            masked = assigned.sub(_masked, self._redact(plain)).split("\n")
            if len(masked) == len(lines):
                for line, text in zip(lines, masked, strict=True):
                    yield line.origin + text[:_LONGEST_LINE]

    def _moved(self, edits: list[_Edit]) -> tuple[Values, Values] | None:
        """The constants before and after, if nothing else changed."""
        old: Values = {}
        new: Values = {}
        for path, before, after in edits:
            if len(before.split()) != len(after.split()):  # which saves parsing most files
                return None
            (frame, was), (frame_now, now) = self._parts(path, before), self._parts(path, after)
            if frame != frame_now or was.keys() != now.keys():
                return None
            moved = [name for name in now if now[name] != was[name]]
            old |= {name: was[name] for name in moved}
            new |= {name: now[name] for name in moved}
        spelled = repr([old, new])
        harmless = _ASSIGNED_TEXT.sub(_masked, self._redact(spelled)) == spelled
        return (old, new) if new and harmless else None

    def _find_parts(self, path: str, content: bytes) -> tuple[list[str], Values]:
        """All but the file's constants, and their values, as the tuner finds them."""
        text = _text(content)
        try:
            knobs = find_parameters({path: text}, EditRules(), self._goal, [EVERYTHING])
        except AgentUnavailable:  # a declaration that cannot be followed
            knobs = []
        constants = [knob.constant for knob in knobs]
        edges = sorted([0, len(text), *(at for c in constants for at in (c.start, c.end))])
        frame = " ".join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        named = zip(stable_names(knobs, {path: text}), constants, strict=True)
        return frame.split(), {name: constant.value for name, constant in named}


def _edits(old: pygit2.Object | None, new: pygit2.Object | None, path: str) -> Iterator[_Edit]:
    """Unlike libgit2's diff, it does not enter a folder that is unchanged."""
    if isinstance(old, pygit2.Blob) or isinstance(new, pygit2.Blob):
        yield _Edit(path, *(e.data if isinstance(e, pygit2.Blob) else b"" for e in (old, new)))
    before, after = (
        {item.name or "": item for item in each} if isinstance(each, pygit2.Tree) else {}
        for each in (old, new)
    )
    for name in before | after:
        was, now = before.get(name), after.get(name)
        if was is None or now is None or was.id != now.id:
            yield from _edits(was, now, f"{path}/{name}".removeprefix("/"))


def _may_keep(edit: _Edit) -> bool:
    if edit.path.startswith((f"{EVALUATION_DIR}/", f"{DATA_DIR}/")) or SECRETS.match_file(
        edit.path
    ):
        return False
    return all(len(text) <= _LARGEST_FILE and b"\0" not in text for text in (edit.old, edit.new))


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")


def _masked(assignment: re.Match[str]) -> str:
    """A password may stand in the user's own code, beside the change. Cards get pushed."""
    name, text = assignment.groups()
    lead = assignment[0].removesuffix(text)
    if name != "key" and is_secret(name.replace("-", "_"), ""):
        return lead + MASK
    return lead + assignment.re.sub(_masked, text[:_LONGEST_LINE])  # as in `env: {TOKEN: abc}`
