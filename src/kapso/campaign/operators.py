"""Two operators need no agent: `merge` combines two gains, and `prune` trims the winner's diff."""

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

MAX_HUNKS = 24
_SECOND_CLAUSE = re.compile(r"\b(?:and|also|but|while|then|keep|must|without)\b|[;\n]|\. ", re.I)
_ERROR_HANDLING = re.compile(r"\b(?:raise|throw|assert|except|catch|panic)\b")
_PROSE = (".md", ".rst", ".txt", ".toml")


def merge_changes(context: CampaignContext, onto: int, other: int) -> Changes | None:
    """Return the edits that apply the change of experiment `other` to the code of `onto`.

    Return None if they conflict.
    """
    base = context.history.commit_of(context.history.change_base(other))
    return context.workspace.cherry_pick(
        base, context.history.commit_of(other), context.history.commit_of(onto)
    )


@dataclass(frozen=True)
class MergeOperator:
    """Stands in for the agent of a `merge` experiment."""

    context: CampaignContext
    worktree: ExperimentSession

    async def run(self, task: Task) -> Report:
        """Apply the other experiment's change to the worktree, or raise `AgentFailed`."""
        other = self.context.history.experiments[task.id].merged or 0
        changes = merge_changes(self.context, task.parent, other)
        if changes is None:
            raise AgentFailed(f"the change of experiment {other} does not apply")
        self.worktree.apply(changes)
        return Report(
            f"Merge experiment {other}: {self.context.history.submissions[other].summary}"
        )


@dataclass(frozen=True)
class Hunk:
    """Lines `start` to `end` of a file, and what the baseline has in their place."""

    path: str
    start: int
    end: int
    original: tuple[bytes, ...]


def prunable_hunks(context: CampaignContext, commit: str) -> list[Hunk]:
    """Return the largest hunks in which `commit` differs from the baseline.

    Docs and tests are left out, since a score says nothing about them.
    """
    workspace, hunks = context.workspace, []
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
            opcodes = SequenceMatcher(None, before, after).get_opcodes()
            hunks += [
                Hunk(path, c, d, tuple(before[a:b]))
                for kind, a, b, c, d in opcodes
                if kind != "equal" and _has_code(before[a:b] + after[c:d])
            ]
    return sorted(hunks, key=lambda hunk: hunk.start - hunk.end - len(hunk.original))[:MAX_HUNKS]


@dataclass(frozen=True)
class PruneOperator:
    """Stands in for the agent of a `prune` experiment."""

    context: CampaignContext
    worktree: ExperimentSession

    async def run(self, task: Task) -> Report:
        """Undo each hunk in turn, and leave it undone if the code ranks no worse without it."""
        objective = self.context.journal.latest(Objective)
        hunks = prunable_hunks(self.context, self.worktree.commit)
        dropped: list[Hunk] = []
        best_rank = objective.rank(task.history.results[task.parent].metrics)
        try:
            for hunk in hunks:
                self._write(hunks, [*dropped, hunk])
                rank = objective.rank((await task.evaluate()).metrics)
                if rank > best_rank or (rank == best_rank and self._only_the_score_matters(hunk)):
                    best_rank = rank
                    dropped.append(hunk)
        except OutOfBudget:
            pass  # what is dropped by now has been measured
        finally:
            self._write(hunks, dropped)
        places = ", ".join(f"{hunk.path}:{hunk.start + 1}" for hunk in dropped) or "nothing"
        return Report(f"Of experiment {task.parent}'s {len(hunks)} changes, drop {places}")

    def _only_the_score_matters(self, hunk: Hunk) -> bool:
        """Say whether a hunk that makes no difference to the score may be dropped.

        It may not if it handles errors, or if the goal asks for more and may have meant this hunk.
        """
        launch = self.context.launch
        asks_more = (
            _SECOND_CLAUSE.search(launch.goal) or launch.context or launch.additional_context
        )
        lines = self.context.workspace.text(self.worktree.commit, hunk.path).splitlines()
        return not (asks_more or _ERROR_HANDLING.search("\n".join(lines[hunk.start : hunk.end])))

    def _write(self, hunks: list[Hunk], dropped: list[Hunk]) -> None:
        """Write the files of `hunks` as the parent has them, with the `dropped` hunks undone."""
        files, changes = self.context.workspace.files(self.worktree.commit), {}
        for path in {hunk.path for hunk in hunks}:
            lines = self.context.workspace.read(files[path]).splitlines(keepends=True)
            for hunk in sorted(
                (each for each in dropped if each.path == path), key=lambda each: -each.start
            ):
                lines[hunk.start : hunk.end] = hunk.original
            changes[path] = TreeEntry(files[path].mode, b"".join(lines))
        self.worktree.apply(changes)


def _has_code(lines: list[bytes]) -> bool:
    return any(line.strip() and not line.lstrip().startswith((b"# ", b"//")) for line in lines)
