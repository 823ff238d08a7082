"""The operators that are code, not agents: merging two gains, and pruning the winner's diff."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from pygit2.enums import FileMode

from kapso.agents.base import Report, Task
from kapso.campaign.context import CampaignContext
from kapso.errors import AgentFailed, OutOfBudget
from kapso.journal.objective import Objective
from kapso.workspace.edit_rules import is_test
from kapso.workspace.repository import Changes, TreeEntry
from kapso.workspace.session import ExperimentSession

MOST_PARTS = 24
_MORE_THAN_ONE_WISH = re.compile(
    r"\b(?:and|also|but|while|then|keep|must|without)\b|[;\n]|\. ", re.I
)
_GUARD = re.compile(r"\b(?:raise|throw|assert|except|catch|panic)\b")
_PROSE = (".md", ".rst", ".txt", ".toml")


def merge_changes(context: CampaignContext, onto: int, other: int) -> Changes | None:
    """What applying `other`'s own change does to `onto`. None if they conflict."""
    base = context.history.commit_of(context.history.change_base(other))
    return context.workspace.cherry_pick(
        base, context.history.commit_of(other), context.history.commit_of(onto)
    )


@dataclass(frozen=True)
class Merger:
    context: CampaignContext
    worktree: ExperimentSession

    async def run(self, task: Task) -> Report:
        other = self.context.history.experiments[task.id].merged or 0
        changes = merge_changes(self.context, task.parent, other)
        if changes is None:
            raise AgentFailed(f"the change of experiment {other} does not apply")
        self.worktree.apply(changes)
        return Report(
            f"Merge experiment {other}: {self.context.history.submissions[other].summary}"
        )


@dataclass(frozen=True)
class Part:
    """Lines `start` to `end` of a file, and what the baseline has in their place."""

    path: str
    start: int
    end: int
    original: tuple[bytes, ...]


def parts_of(context: CampaignContext, commit: str) -> list[Part]:
    """The largest hunks that differ from the baseline. A score says nothing on docs and tests."""
    workspace, parts = context.workspace, []
    for path in workspace.changed(context.baseline, commit):
        old, new = (workspace.files(each).get(path) for each in (context.baseline, commit))
        if (
            not (old and new)
            or FileMode.LINK in (old.mode, new.mode)
            or path.endswith(_PROSE)
            or is_test(path)
        ):
            continue
        before, after = (workspace.read(entry).splitlines(keepends=True) for entry in (old, new))
        if len(after) <= 20_000 and not any(b"\0" in line for line in after[:50]):
            hunks = (
                op for op in SequenceMatcher(None, before, after).get_opcodes() if op[0] != "equal"
            )
            parts += [
                Part(path, c, d, tuple(before[a:b]))
                for _, a, b, c, d in hunks
                if _has_code(before[a:b] + after[c:d])
            ]
    return sorted(parts, key=lambda part: part.start - part.end - len(part.original))[:MOST_PARTS]


@dataclass(frozen=True)
class Pruner:
    context: CampaignContext
    worktree: ExperimentSession

    async def run(self, task: Task) -> Report:
        objective = self.context.journal.latest(Objective)
        parts = parts_of(self.context, self.worktree.commit)
        dropped: list[Part] = []
        bar = objective.rank(task.history.results[task.parent].metrics)
        try:
            for part in parts:
                self._write(parts, [*dropped, part])
                rank = objective.rank((await task.evaluate()).metrics)
                if rank > bar or (rank == bar and self._score_is_all(part)):
                    bar = rank
                    dropped.append(part)
        except OutOfBudget:
            pass  # what is dropped by now has been measured
        finally:
            self._write(parts, dropped)
        places = ", ".join(f"{part.path}:{part.start + 1}" for part in dropped) or "nothing"
        return Report(f"Of experiment {task.parent}'s {len(parts)} changes, drop {places}")

    def _score_is_all(self, part: Part) -> bool:
        """Not for a check on errors, nor when the goal asks for more and may have meant this."""
        launch = self.context.launch
        asks_more = (
            _MORE_THAN_ONE_WISH.search(launch.goal) or launch.context or launch.additional_context
        )
        lines = self.context.workspace.text(self.worktree.commit, part.path).splitlines()
        return not (asks_more or _GUARD.search("\n".join(lines[part.start : part.end])))

    def _write(self, parts: list[Part], dropped: list[Part]) -> None:
        files, changes = self.context.workspace.files(self.worktree.commit), {}
        for path in {part.path for part in parts}:
            lines = self.context.workspace.read(files[path]).splitlines(keepends=True)
            for part in sorted(
                (each for each in dropped if each.path == path), key=lambda each: -each.start
            ):
                lines[part.start : part.end] = part.original
            changes[path] = TreeEntry(files[path].mode, b"".join(lines))
        self.worktree.apply(changes)


def _has_code(lines: list[bytes]) -> bool:
    return any(line.strip() and not line.lstrip().startswith((b"# ", b"//")) for line in lines)
