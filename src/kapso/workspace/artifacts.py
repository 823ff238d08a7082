"""What evaluations write, such as trained weights: kept while it may be needed, then delivered."""

import json
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from kapso.journal.records import BASELINE
from kapso.workspace.layout import STATE_DIR


class Artifacts:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / STATE_DIR / "artifacts"
        self._manifest = root / STATE_DIR / "delivered.json"

    def keep(self, experiment: int, worktree: Path, paths: Iterable[str]) -> None:
        """Take `paths` out of the worktree, in place of an earlier run's."""
        store = self._folder / str(experiment)
        shutil.rmtree(store, ignore_errors=True)
        # A link such as best.pt -> epoch3.pt is part of the result; one that leads out is not.
        inside = [
            path
            for path in paths
            if Path(os.path.realpath(worktree / path)).is_relative_to(worktree)
        ]
        inside = [
            path for path in inside if path.partition("/")[0].lower() not in (STATE_DIR, ".git")
        ]
        for path in inside:
            if (file := worktree / path).is_symlink():
                target = os.path.relpath(os.path.realpath(file), file.parent)
                file.unlink()
                file.symlink_to(target)
        for path in inside:
            move(worktree / path, store / path)

    def prune(self, needed: Collection[int]) -> None:
        for store in self._folder.glob("*"):
            if int(store.name) not in needed:
                shutil.rmtree(store)

    def paths(self, experiment: int) -> list[str]:
        store = self._folder / str(experiment)
        files = (file for file in store.rglob("*") if file.is_symlink() or file.is_file())
        return [file.relative_to(store).as_posix() for file in files]

    def undo_delivery(self) -> None:
        """Undo an earlier delivery, so that its files do not pass for a later winner's."""
        if not self._manifest.exists():
            return
        experiment, stamps = json.loads(self._manifest.read_bytes())
        for path, stamp in stamps.items():
            file, kept = self._root / path, self._folder / str(experiment) / path
            if os.path.lexists(file) and file.lstat().st_mtime_ns == stamp:
                file.unlink() if os.path.lexists(kept) else move(file, kept)
        self._manifest.unlink()

    def deliver(self, experiment: int) -> None:
        store = self._folder / str(experiment)
        stamps = {path: (store / path).lstat().st_mtime_ns for path in self.paths(experiment)}
        draft = self._manifest.with_suffix(".draft")
        draft.write_text(json.dumps([experiment, stamps]))
        draft.replace(self._manifest)
        for path in stamps:
            move(store / path, self._root / path)
        self.prune({BASELINE})


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
