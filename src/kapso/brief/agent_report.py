"""This module reads the `FACT`, `NOTE` and `USED` lines that may close an agent's report.

A fact becomes a claim about the repository, a note is a tip for the other workers, and `USED` names
the lessons and wiki pages that the agent applied.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from kapso.journal.history import History
from kapso.journal.records import Claim
from kapso.text import one_line

LONGEST = 240
"""The most characters in one claim or note."""
_MOST_CLAIMS = 6
_MOST_NOTES = 2
_LOOK_BACK = 200
_MOST_NOTES_PER_AUTHOR = 2
_MOST_EVIDENCE = 4
_LONGEST_LINE = 2000
_CLOSING = re.compile(
    r"[\ufeff \t>*`-]{0,8}(FACT|NOTE|USED) ?(?:\(([^()]{0,60})\))?[*`]{0,2}:[*`]{0,2}(.*)"
)
_FENCE = re.compile(r"`{3,}+(?!.*`)|~{3,}|<{4,}(?= ?SEARCH)")

ContentId = Callable[[str], str | None]
"""Gives a file's blob id in some commit, or None if the commit has no such file."""


def is_closing(line: str) -> bool:
    """Return whether `line` is a `FACT`, `NOTE` or `USED` line."""
    return _CLOSING.match(line) is not None


def without_closing_lines(text: str) -> str:
    """Return the report without its closing lines, so that none is taken for its summary."""
    return "\n".join(line for line in text.split("\n") if not is_closing(line))


def read_claims_and_notes(
    text: str, content_id: ContentId
) -> tuple[tuple[Claim, ...], tuple[str, ...]]:
    """Return the claims and the notes of a report.

    A claim that names no real file could never go stale, so it is dropped.
    """
    found = [match.groups("") for line in _prose(text) if (match := _CLOSING.match(line))]
    entries = [(kind, topic, words.strip(" \t`*")) for kind, topic, words in dict.fromkeys(found)]
    claims = (_claim(topic, words, content_id) for kind, topic, words in entries if kind == "FACT")
    notes = (one_line(words, LONGEST) for kind, _, words in entries if kind == "NOTE")
    return (
        tuple(islice(filter(None, claims), _MOST_CLAIMS)),
        tuple(islice(filter(None, notes), _MOST_NOTES)),
    )


def used_ids(text: str) -> list[str]:
    """Return every word of the `USED:` lines. The caller picks out the ids that it knows."""
    lines = (
        found[3] for found in map(_CLOSING.match, _prose(text)) if found and found[1] == "USED"
    )
    return [word.strip(".:") for line in lines for word in re.split(r"[\s,;`*\[\]()]+", line)]


def _prose(text: str) -> Iterator[str]:
    """Yield the lines outside code blocks and edits, since NOTE is a common word in code."""
    closer = ""
    for whole in text.encode(errors="replace").decode("utf-8-sig").splitlines():
        line = whole.strip()[:_LONGEST_LINE]
        if closer:
            closer = "" if line.startswith(closer) else closer
        elif opening := _FENCE.match(line):
            closer = ">>>>" if line[0] == "<" else opening[0]
        else:
            yield line


def _claim(topic: str, words: str, content_id: ContentId) -> Claim | None:
    """Parse `some fact [a.py, b.py]` into a claim. Return None if it names no real file."""
    evidence: dict[str, str] = {}
    while len(evidence) < _MOST_EVIDENCE:
        before, _, files = words.rstrip("., ").rpartition(" [")
        names = re.split("[,;]", files.removesuffix("]"))[: 2 * _MOST_EVIDENCE]
        located = dict(filter(None, (_locate(name, content_id) for name in names)))
        if not (located and files.endswith("]")):
            break
        words, evidence = before, located | evidence
    evidence, text = dict(islice(evidence.items(), _MOST_EVIDENCE)), one_line(words, LONGEST)
    section = "_".join(re.findall(r"[^\W_]+", topic.lower()))[:24] or "general"
    return Claim(section=section, text=text, evidence=evidence) if text and evidence else None


def _locate(name: str, content_id: ContentId) -> tuple[str, str] | None:
    """Return the path and blob id of the file that `name` means, or None.

    Agents add quotes, line numbers and the worktree's own path to a name.
    """
    name = name.strip(" `'\"").removeprefix("./")
    if not name.isprintable() or len(name) > 300:
        return None
    for path in dict.fromkeys((name, re.split("[:#]", name)[0])):
        parts = path.split("/")
        for start in range(1, len(parts)) if path.startswith("/") else [0]:
            if {"", ".", ".."}.isdisjoint(parts[start:]):
                ending = "/".join(parts[start:])
                if blob := content_id(ending):
                    return ending, blob
    return None


def latest_notes(
    history: History, reader: int, count: int, redact: Callable[[str], str]
) -> list[str]:
    """Return the newest `count` notes that are not by the experiment `reader`.

    Only a few come from each author, so that none can crowd out the others.
    """
    lines: dict[str, str] = {}
    by_author: Counter[int] = Counter()
    for note in reversed(history.notes[-_LOOK_BACK:]):
        by_author[note.experiment] += 1
        if note.experiment != reader and by_author[note.experiment] <= _MOST_NOTES_PER_AUTHOR:
            text = one_line(redact(note.text), LONGEST)
            lines.setdefault(text, f"#{note.experiment}: {text}")
        if len(lines) == count:
            break
    return list(lines.values())
