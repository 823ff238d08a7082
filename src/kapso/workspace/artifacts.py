"""What evaluations write, such as trained weights: kept while it may be needed, then delivered."""

import json
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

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
        for path in paths:
            _move(worktree / path, store / path)

    def prune(self, needed: Collection[int]) -> None:
        for store in self._folder.glob("*"):
            if int(store.name) not in needed:
                shutil.rmtree(store)

    def take_back(self) -> None:
        """Undo an earlier delivery, so that its files do not pass for a later winner's."""
        if not self._manifest.exists():
            return
        experiment, stamps = json.loads(self._manifest.read_bytes())
        for path, stamp in stamps.items():
            file, kept = self._root / path, self._folder / str(experiment) / path
            if file.is_file() and file.stat().st_mtime_ns == stamp:
                file.unlink() if kept.exists() else _move(file, kept)
        self._manifest.unlink()

    def deliver(self, experiment: int) -> None:
        store = self._folder / str(experiment)
        files = {
            file.relative_to(store).as_posix(): file for file in store.rglob("*") if file.is_file()
        }
        stamps = {path: file.stat().st_mtime_ns for path, file in files.items()}
        draft = self._manifest.with_suffix(".draft")
        draft.write_text(json.dumps([experiment, stamps]))
        draft.replace(self._manifest)
        for path, file in files.items():
            _move(file, self._root / path)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
