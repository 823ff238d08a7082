"""A reusable worktree. Whatever was done in it, `reset` makes it exactly one commit again."""

import os
import posixpath
import shutil
import stat
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from pathspec import GitIgnoreSpec
from pygit2.enums import FileMode

from kapso.workspace.patterns import LITTER, SECRETS
from kapso.workspace.repository import (
    BASELINE_BRANCH,
    Changes,
    Entry,
    ExperimentWorkspace,
    Files,
    file_entry,
    text_entry,
)

Stamp = tuple[int, int, int, int, int]


class ExperimentSession:
    """Its `.git` is a throwaway that borrows the campaign's objects. An agent may commit, stash or
    reset there; the engine never reads it, and the campaign's refs are out of reach.
    """

    def __init__(self, workspace: ExperimentWorkspace, path: Path) -> None:
        self.path = path
        self.commit = ""
        self._workspace = workspace
        self._placed: dict[str, tuple[Entry, Stamp]] = {}
        path.mkdir(parents=True, exist_ok=True)

    def reset(self, commit: str, extras: Files, baseline: str | None = None) -> None:
        """Hold `commit` and `extras`, and nothing else. Only what differs is written."""
        wanted = {**self._workspace.files(commit), **extras}
        wanted |= self._git_files(commit, baseline or commit, extras)
        found, folders = _scan(self.path)
        kept = {
            path: placed
            for path, placed in self._placed.items()
            if placed == (wanted.get(path), found.get(path))
        }
        for path in found.keys() - kept.keys():
            os.unlink(self.path / path)
        for folder in sorted(folders - _folders_of(kept), reverse=True):
            os.rmdir(self.path / folder)
        for path in wanted.keys() - kept.keys():
            kept[path] = (wanted[path], self._write(path, wanted[path]))
        self._workspace.write_index(commit, self.path / ".git" / "index")
        self._placed, self.commit = kept, commit

    def apply(self, changes: Changes) -> None:
        """Edit the worktree, as an agent would."""
        for path, entry in changes.items():
            (self.path / path).unlink(missing_ok=True)
            if entry:
                self._write(path, entry)

    def adopt(self, commit: str) -> None:
        """Take over a worktree that another process made from `commit`. Any file may differ."""
        files = self._workspace.files(commit)
        self._placed = {path: (entry, (0, 0, 0, 0, 0)) for path, entry in files.items()}
        self.commit = commit

    def touched(self) -> dict[str, Entry | None]:
        """Every file written or deleted since `reset`, even if it was put back afterwards."""
        found, _ = _scan(self.path)
        touched: dict[str, Entry | None] = dict.fromkeys(self._placed.keys() - found.keys())
        for path, stamp in found.items():
            if path not in self._placed or self._placed[path][1] != stamp:
                storable = stat.S_ISREG(stamp[0]) or stat.S_ISLNK(stamp[0])
                touched[path] = file_entry(self.path / path) if storable else None
        return {path: entry for path, entry in touched.items() if path.split("/")[0] != ".git"}

    def was_placed(self, path: str) -> bool:
        return path in self._placed

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Those of `paths` that are litter, secrets, or named by a `.gitignore`."""
        specs: dict[str, GitIgnoreSpec] = {}

        def named(path: str, folder: str) -> bool | None:
            if folder not in specs:
                file = self.path / folder / ".gitignore"
                readable = file.is_file() and not file.is_symlink()
                text = file.read_text("utf-8-sig", errors="replace") if readable else ""
                specs[folder] = _ignore_spec(text)
            verdict = specs[folder].check_file(posixpath.relpath(path, folder or ".")).include
            return named(path, posixpath.dirname(folder)) if verdict is None and folder else verdict

        return {
            path
            for path in paths
            if LITTER.match_file(path)
            or SECRETS.match_file(path)
            or named(path, posixpath.dirname(path))
        }

    def _git_files(self, commit: str, baseline: str, extras: Files) -> Mapping[str, Entry]:
        texts = {
            "HEAD": "ref: refs/heads/work",
            "refs/heads/work": commit,
            f"refs/heads/{BASELINE_BRANCH}": baseline,
            "objects/info/alternates": str(self._workspace.objects),
            "info/exclude": "\n".join(["__pycache__/", *(f"/{path}" for path in extras)]),
            "config": "[user]\nname = Kapso\nemail = kapso@localhost",
        }
        return {f".git/{name}": text_entry(f"{text}\n") for name, text in texts.items()}

    def _write(self, path: str, entry: Entry) -> Stamp:
        target = self.path / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if entry.mode == FileMode.LINK:
            os.symlink(self._workspace.read(entry), target)
        else:
            target.write_bytes(self._workspace.read(entry))
            target.chmod(entry.mode & 0o777)
            # Backdated, so that an edit within the same tick of the file system's clock shows.
            os.utime(target, (past := time.time() - 5, past))
        return _stamp(target.lstat())


def remove_tree(path: Path) -> None:
    """Like `rmtree`, also where confined code took away the permissions."""
    if path.exists():
        _scan(path)
        shutil.rmtree(path)


def _scan(root: Path) -> tuple[dict[str, Stamp], set[str]]:
    """Everything below `root`: files with their stamps, and folders. It is left readable."""
    files: dict[str, Stamp] = {}
    folders: set[str] = set()
    root.chmod(0o755)
    pending = [(str(root), "")]
    while pending:
        folder, prefix = pending.pop()
        for item in list(os.scandir(folder)):
            details = item.stat(follow_symlinks=False)
            is_folder = stat.S_ISDIR(details.st_mode)
            needed = 0o700 if is_folder else 0o400
            if details.st_mode & needed != needed and not item.is_symlink():
                os.chmod(item.path, details.st_mode | needed)
            if is_folder:
                folders.add(prefix + item.name)
                pending.append((item.path, f"{prefix}{item.name}/"))
            else:
                files[prefix + item.name] = _stamp(details)
    return files, folders


def _stamp(details: os.stat_result) -> Stamp:
    return (
        details.st_mode,
        details.st_size,
        details.st_ino,
        details.st_mtime_ns,
        details.st_ctime_ns,
    )


def _folders_of(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def _ignore_spec(text: str) -> GitIgnoreSpec:
    spec = GitIgnoreSpec([])
    for line in text.splitlines():
        try:
            spec += GitIgnoreSpec.from_lines([line])
        except ValueError:  # git passes over a malformed line too
            continue
    return spec
