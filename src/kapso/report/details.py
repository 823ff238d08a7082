"""This module reads an experiment's diff, diagnostics and transcript, masked and cut to size."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from heapq import nsmallest
from itertools import count
from pathlib import Path
from typing import Any

from kapso.journal.history import History
from kapso.runtime.redaction import PublishingRedactor
from kapso.text import clip, printable
from kapso.workspace.campaign_reader import CampaignReader, ChangedFile, MissingHistory
from kapso.workspace.layout import STATE_DIR

MAX_FILES = 200
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PROSE = {"text", "thinking", "content", "message", "result", "output", "aggregated_output"}
_NAMES = {"name", "tool", "tool_name"}
_CALLS = {"arguments", "input", "parameters", "command"}
_DEPTH = 8


class Details:
    """The long texts of a campaign's experiments. Each `limit` is a number of characters."""

    def __init__(self, root: Path, history: History, redact: PublishingRedactor) -> None:
        self._root, self._history, self._redact = root, history, redact
        self._reader = CampaignReader(root, history)

    def of(self, id_: int, limit: int) -> dict[str, Any]:
        """Return an experiment's diff from its parent, its diagnostics and its transcript."""
        plan, result = self._history.experiments.get(id_), self._history.results.get(id_)
        diagnostics = self._masked(result.diagnostics) if result else ""
        return {
            "diff": self.diff(plan.parent, id_, limit) if plan else None,
            "diagnostics": {"text": clip(diagnostics, limit), "cut": len(diagnostics) > limit},
            "transcript": self._transcript(id_, limit),
        }

    def diff(self, old: int, new: int, limit: int) -> dict[str, Any] | None:
        """Return the diff between two experiments, or None if their code is not in git."""
        total = count()
        try:  # Only the files that can be shown are held in memory.
            counted = zip(self._reader.changed_files(old, new), total, strict=False)
            changed = nsmallest(MAX_FILES, (file for file, _ in counted))
        except MissingHistory:
            return None
        files = []
        for each in changed:
            files.append(file := self._file(each, limit))
            limit -= len(file["text"]) + len(file["path"])
            if limit <= 0:
                break
        return {"files": files, "more_files": next(total) - len(files)}

    def _file(self, file: ChangedFile, limit: int) -> dict[str, Any]:
        patch = file.patch(self._redact, limit=limit)
        note = "binary" if patch.is_binary else "cut" if patch.is_cut else None
        return {
            "path": _visible(self._redact(file.path)),
            "text": "" if file.is_private else _visible(patch.text),
            "added": patch.added,
            "removed": patch.removed,
            "note": "private" if file.is_private else note,
        }

    def _transcript(self, id_: int, limit: int) -> dict[str, Any]:
        name = f"{STATE_DIR}/transcripts/{id_:03}.log"
        lines, cut = _first_and_last_lines(self._root / name, 2 * limit)
        turns = [turn | {"text": self._masked(turn["text"])} for turn in _turns(lines)]
        room = _length_per_turn([len(turn["text"]) for turn in turns], limit)
        cut = cut or any(len(turn["text"]) > room for turn in turns)
        shown = [
            {"kind": self._masked(turn["kind"])[:60], "text": clip(turn["text"], room)}
            for turn in turns
        ]
        return {"turns": shown, "cut": cut, "file": name}

    def _masked(self, text: str) -> str:
        return self._redact(printable(text))


def _visible(code: str) -> str:
    """Spell out control characters, which a reviewer must see in code and not have dropped."""
    return _CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], code)


def _first_and_last_lines(path: Path, size: int) -> tuple[list[str], bool]:
    """Return the whole lines in the first and last `size` bytes, and whether any lie between."""
    try:
        with path.open("rb") as file:
            if cut := os.fstat(file.fileno()).st_size > 2 * size:
                head = file.read(size).rpartition(b"\n")[0]
                file.seek(-size, os.SEEK_END)
                data = head + b"\n[...]\n" + file.read(size).partition(b"\n")[2]
            else:
                data = file.read()
    except OSError:
        return [], False
    return data.decode(errors="replace").split("\n"), cut


def _turns(lines: list[str]) -> list[dict[str, str]]:
    """Split a log into turns. Agents log plain text, or JSON lines in layouts of their own."""
    turns: list[tuple[str, list[str]]] = []
    for line in lines:
        if (event := _event(line)) is not None:
            turns.append((str(event["type"]), list(_prose(event, "", _DEPTH))))
        elif turns and turns[-1][0] == "output":
            turns[-1][1].append(line)
        else:
            turns.append(("output", [line]))
    joined = ((kind, "\n".join(parts).strip("\n")) for kind, parts in turns)
    return [{"kind": kind, "text": text} for kind, text in joined if text]


def _event(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if line.startswith("{") and "type" in (event := json.loads(line)):
            return dict(event)
    return None


def _prose(value: object, key: str, depth: int) -> Iterator[str]:
    """Yield the messages, tool names and tool arguments within a JSON value."""
    if key in _CALLS and isinstance(value, dict):
        yield from (f"{name}: {each}" for name, each in value.items())
    elif isinstance(value, dict | list) and depth:
        inner = value.items() if isinstance(value, dict) else ((key, each) for each in value)
        for name, each in inner:
            yield from _prose(each, name, depth - 1)
    elif isinstance(value, str) and key in _PROSE | _NAMES | _CALLS:
        yield value


def _length_per_turn(lengths: list[int], limit: int) -> int:
    """Return the length to cut the longest texts to, so that all of them fit in `limit`."""
    for index, length in enumerate(sorted(lengths)):
        if length > (share := limit // (len(lengths) - index)):
            return max(share, 200)
        limit -= length
    return max(lengths, default=0)
