"""This module reads what an experiment changed, for `kapso diff` and `kapso apply`.

The campaign may still be running. Unlike the patches of `CampaignReader`, these are for `git
apply`: the git program makes them, with renames and binary files, and nothing is masked or left
out.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from kapso.config import load_config
from kapso.errors import InputError
from kapso.journal.records import BASELINE
from kapso.journal.store import Journal
from kapso.runtime.process import ProcessRunner
from kapso.status.outline import leader
from kapso.workspace.git import Git
from kapso.workspace.stored import read_journal


def choose_experiment(journal: Journal, experiment: int | None) -> int:
    """Return `experiment` if it has finished. For None, return the winner or the best so far."""
    history = journal.history
    if BASELINE not in history.results:
        raise InputError("This campaign has not measured its baseline yet. Try again later.")
    if experiment is None:
        return leader(journal)
    if experiment not in history.results:
        finished = sorted(history.results.keys() - {BASELINE})
        known = f"They go from {finished[0]} to {finished[-1]}" if finished else "There is none yet"
        raise InputError(f"There is no finished experiment {experiment}. {known}.")
    return experiment


class ExperimentDiff:
    """The difference from the baseline, or from the experiment's parent, to the experiment."""

    def __init__(self, git: Git, journal: Journal, experiment: int, *, from_parent: bool) -> None:
        history = journal.history
        self.experiment = experiment
        self.base = history.experiments[experiment].parent if from_parent and experiment else 0
        self._git = git
        self._commits = [history.commit_of(id_) for id_ in (self.base, experiment)]

    async def patch(self, *, binary: bool) -> bytes:
        """Return the patch. With `binary`, it holds the content of binary files too."""
        return await self._compare("--patch", *(["--binary"] if binary else []))

    async def stat(self) -> bytes:
        """Return git's table of the changed files."""
        return await self._compare("--stat")

    async def facts(self) -> dict[str, Any]:
        """Return the changed files with their numbers of lines, as JSON values."""
        fields = iter((await self._compare("--numstat", "-z")).decode(errors="replace").split("\0"))
        files = []
        for row in filter(None, fields):
            added, removed, path = row.split("\t", 2)
            earlier, path = (None, path) if path else (next(fields), next(fields))
            counts = [None if count == "-" else int(count) for count in (added, removed)]
            files.append(
                {"path": path, "renamed_from": earlier, "added": counts[0], "removed": counts[1]}
            )
        return {"experiment": self.experiment, "base": self.base, "files": files}

    async def _compare(self, *options: str) -> bytes:
        return await self._git.output("diff-tree", "-r", "-M", *options, *self._commits)


@asynccontextmanager
async def open_with_git(root: Path) -> AsyncIterator[tuple[Git, Journal]]:
    """Open the campaign's repository and its journal, only to read them."""
    with read_journal(root) as journal:
        async with ProcessRunner(load_config().limits) as runner:
            yield Git(runner, root), journal
