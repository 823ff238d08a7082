"""Artifacts are the files that evaluations write, such as trained weights.

They are not in git. Each experiment's are kept while it may still win, and the winner's are
delivered beside its code.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from kapso.files import write_atomically
from kapso.journal.records import BASELINE
from kapso.workspace.layout import STATE_DIR


class Artifacts:
    """The artifacts of the campaign in the folder `root`, stored by experiment."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / STATE_DIR / "artifacts"
        self._manifest = root / STATE_DIR / "delivered.json"
        """Names the delivered experiment and its files, each with its modification time."""

    def keep(
        self, experiment: int, worktree: Path, paths: Iterable[str], copied: Collection[str] = ()
    ) -> None:
        """Move `paths` out of the worktree into the store, in place of an earlier run's.

        Those that are also in `copied` stay in the worktree as well.
        """
        store = self._folder / str(experiment)
        shutil.rmtree(store, ignore_errors=True)
        # A link such as best.pt -> epoch3.pt is part of the result; one that leads out is not.
        inside = [
            path
            for path in paths
            if Path(os.path.realpath(worktree / path)).is_relative_to(worktree)
            and path.partition("/")[0].lower() not in (STATE_DIR, ".git")
        ]
        links = {path for path in inside if (worktree / path).is_symlink()}
        for path in inside:
            (store / path).parent.mkdir(parents=True, exist_ok=True)
        for path in links:
            file = worktree / path
            (store / path).symlink_to(os.path.relpath(os.path.realpath(file), file.parent))
        for path in set(inside) - links:
            (shutil.copy2 if path in copied else os.replace)(worktree / path, store / path)

    def has(self, experiment: int) -> bool:
        """Say whether any of the experiment's files are stored."""
        return (self._folder / str(experiment)).exists()

    def prune(self, needed: Collection[int]) -> None:
        """Delete the artifacts of all experiments but the `needed` ones."""
        for store in self._folder.glob("*"):
            if int(store.name) not in needed:
                shutil.rmtree(store)

    def paths(self, experiment: int) -> list[str]:
        """Return the paths of the experiment's stored files, relative to a worktree."""
        store = self._folder / str(experiment)
        files = (file for file in store.rglob("*") if file.is_symlink() or file.is_file())
        return [file.relative_to(store).as_posix() for file in files]

    def undo_delivery(self) -> None:
        """Undo an earlier delivery, so that its files do not pass for a later winner's.

        A file that has been changed since then stays where it is.
        """
        if not self._manifest.exists():
            return
        experiment, mtimes = json.loads(self._manifest.read_bytes())
        for path, mtime in mtimes.items():
            file, kept = self._root / path, self._folder / str(experiment) / path
            if os.path.lexists(file) and file.lstat().st_mtime_ns == mtime:
                file.unlink() if os.path.lexists(kept) else move(file, kept)
        self._manifest.unlink()

    def deliver(self, experiment: int) -> None:
        """Move the experiment's files into the campaign's folder, and delete all but the
        baseline's.
        """
        store = self._folder / str(experiment)
        mtimes = {path: (store / path).lstat().st_mtime_ns for path in self.paths(experiment)}
        write_atomically(self._manifest, json.dumps([experiment, mtimes]), sole_writer=True)
        for path in mtimes:
            move(store / path, self._root / path)
        self.prune({BASELINE})


def move(source: Path, target: Path) -> None:
    """Move a file or a folder to `target`, and create the folders above it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
