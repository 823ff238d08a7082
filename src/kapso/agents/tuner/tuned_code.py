"""The code that is being tuned: writes points into the worktree."""

import math
from collections.abc import Sequence
from pathlib import Path

from kapso.agents.base import Task
from kapso.agents.tuner.constants import spell
from kapso.agents.tuner.discovery import find_parameters, fingerprint, read_texts, stable_names
from kapso.agents.tuner.saved_study import ValueEdit, load_study
from kapso.agents.tuner.trials import START, Point

_BOM = "\ufeff"
_MOST_DESCRIBED = 6


class TunedCode:
    """If the parent is the tuner's own work, knobs and points are those of the code before it."""

    def __init__(self, task: Task) -> None:
        self._root: Path = task.worktree
        self._texts = read_texts(task.worktree, task.files)
        self.origin, self.inherited = task.parent, START
        memo = load_study(task.history, task.parent)
        restored = _undone(self._texts, memo.edits) if memo else None
        if memo and restored:
            self._find_parameters(restored, task)
            if self.space == memo.space:
                self._texts, self.origin, self.inherited = restored, memo.origin, memo.point
        if self._texts is not restored:
            self._find_parameters(self._texts, task)
        self._written = self.inherited

    def write(self, point: Point) -> tuple[ValueEdit, ...]:
        """Changes nothing but the values."""
        edits = self._edits(point)
        for path in {self.parameters[parameter].path for parameter, _ in point + self._written}:
            text = self._texts[path]
            for edit in edits:
                if edit.path == path:
                    text = text[: edit.start] + edit.after + text[edit.start + len(edit.before) :]
            (self._root / path).write_bytes(text.encode())
        self._written = point
        return edits

    def describe(self, point: Point) -> str:
        """How it differs from the parent."""
        changes = []
        for number, parameter in enumerate(self.parameters):
            before, after = (
                dict(p).get(number, parameter.constant.value) for p in (self.inherited, point)
            )
            if before != after:
                changes.append(f"{parameter.label} {before} → {after}")
        more = len(changes) - _MOST_DESCRIBED
        return ", ".join(changes[:_MOST_DESCRIBED]) + (f" and {more} more" if more > 0 else "")

    @property
    def is_finite(self) -> bool:
        """Whether a study could try every point."""
        return all(parameter.constant.count_values() < math.inf for parameter in self.parameters)

    def names(self) -> list[str]:
        return stable_names(self.parameters, self._texts)

    def _find_parameters(self, texts: dict[str, str], task: Task) -> None:
        self.parameters = find_parameters(texts, task.rules, task.brief.goal, task.tune)
        self.space = fingerprint(self.parameters)

    def _edits(self, point: Point) -> tuple[ValueEdit, ...]:
        edits, growth = (
            [],
            dict.fromkeys((self.parameters[parameter].path for parameter, _ in point), 0),
        )
        for number, value in sorted(
            point, key=lambda change: self.parameters[change[0]].constant.start
        ):
            path, constant = self.parameters[number].path, self.parameters[number].constant
            text = self._texts[path]
            start, end = (at + text.startswith(_BOM) for at in (constant.start, constant.end))
            after = spell(value)
            if after.startswith("-") and text[start - 1 : start] == "-":
                after = f" {after}"  # `--` is another token in most languages
            edits.append(
                ValueEdit(
                    path=path, start=start + growth[path], before=text[start:end], after=after
                )
            )
            growth[path] += len(after) - (end - start)
        return tuple(edits)


def _undone(texts: dict[str, str], edits: Sequence[ValueEdit]) -> dict[str, str] | None:
    """None if the files are not as the edits left them."""
    texts = dict(texts)
    for edit in reversed(edits):
        text = texts.get(edit.path, "")
        if not text.startswith(edit.after, edit.start):
            return None
        texts[edit.path] = text[: edit.start] + edit.before + text[edit.start + len(edit.after) :]
    return texts
