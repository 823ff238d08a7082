"""This module writes the points of a study into the files of a worktree."""

import math
from collections import Counter
from collections.abc import Sequence

from kapso.agents.base import Task
from kapso.agents.tuner.constants import spell
from kapso.agents.tuner.discovery import Parameter, find_parameters, fingerprint, read_texts
from kapso.agents.tuner.saved_study import ValueEdit, load_study
from kapso.agents.tuner.trials import START, Point

_BOM = "\ufeff"
_MOST_DESCRIBED = 6


class TunedCode:
    """The parameters of a task's code, and the texts that hold them.

    If the parent is the tuner's own work, its edits are undone first. The parameters and points are
    then those of the `origin`, the code that the study began with, and `inherited` is the parent's
    point.
    """

    def __init__(self, task: Task) -> None:
        def find(texts: dict[str, str]) -> list[Parameter]:
            return find_parameters(texts, task.rules, task.brief.goal, task.tune)

        self._root = task.worktree
        texts = read_texts(task.worktree, task.files)
        saved = load_study(task.history, task.parent)
        restored = _undo(texts, saved.edits) if saved else None
        if saved and restored and fingerprint(parameters := find(restored)) == saved.space:
            self.texts, self.parameters = restored, parameters
            self.origin, self.inherited = saved.origin, saved.point
        else:
            self.texts, self.parameters = texts, find(texts)
            self.origin, self.inherited = task.parent, START
        self.space = fingerprint(self.parameters)
        self._written = self.inherited

    def write(self, point: Point) -> tuple[ValueEdit, ...]:
        """Write a point's values into the worktree, changing nothing else, and return the edits."""
        edits = self._edits(point)
        for path in {self.parameters[index].path for index, _ in point + self._written}:
            text = self.texts[path]
            for edit in edits:
                if edit.path == path:
                    text = text[: edit.start] + edit.after + text[edit.start + len(edit.before) :]
            (self._root / path).write_bytes(text.encode())
        self._written = point
        return edits

    def describe(self, point: Point) -> str:
        """Say how a point differs from the parent, as in `DEPTH 4 → 8`."""
        changes = []
        for index, parameter in enumerate(self.parameters):
            before = dict(self.inherited).get(index, parameter.constant.value)
            after = dict(point).get(index, parameter.constant.value)
            if before != after:
                changes.append(f"{parameter.label} {before} → {after}")
        more = len(changes) - _MOST_DESCRIBED
        return ", ".join(changes[:_MOST_DESCRIBED]) + (f" and {more} more" if more > 0 else "")

    @property
    def is_finite(self) -> bool:
        """Whether a study could try every point."""
        return all(parameter.constant.count_values() < math.inf for parameter in self.parameters)

    def _edits(self, point: Point) -> tuple[ValueEdit, ...]:
        changes = [(self.parameters[index], value) for index, value in point]
        edits = []
        growth: Counter[str] = Counter()  # of each file, by the edits so far
        for parameter, value in sorted(changes, key=lambda change: change[0].constant.start):
            path, constant = parameter.path, parameter.constant
            text = self.texts[path]
            start, end = (at + text.startswith(_BOM) for at in (constant.start, constant.end))
            after = spell(value)
            if after.startswith("-") and text[start - 1 : start] == "-":
                after = f" {after}"  # `--` is another token in most languages
            moved = start + growth[path]
            edits.append(ValueEdit(path=path, start=moved, before=text[start:end], after=after))
            growth[path] += len(after) - (end - start)
        return tuple(edits)


def _undo(texts: dict[str, str], edits: Sequence[ValueEdit]) -> dict[str, str] | None:
    """Return the texts without the edits, or None if they are not as the edits left them."""
    texts = dict(texts)
    for edit in reversed(edits):
        text = texts.get(edit.path, "")
        if not text.startswith(edit.after, edit.start):
            return None
        texts[edit.path] = text[: edit.start] + edit.before + text[edit.start + len(edit.after) :]
    return texts
