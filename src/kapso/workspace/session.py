"""A session is a reusable git worktree, in which an agent edits code or an evaluator runs it."""

import os
import posixpath
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from tempfile import mkdtemp

from pathspec import GitIgnoreSpec
from pygit2 import Index, IndexEntry, Oid
from pygit2.enums import FileMode

from kapso.workspace.patterns import IGNORED, SECRETS
from kapso.workspace.repository import (
    BASELINE_BRANCH,
    Changes,
    ExperimentWorkspace,
    Files,
    TreeEntry,
    file_entry,
    is_committable,
    is_too_deep,
    text_entry,
)

_Stamp = tuple[int, int, int, int]
"""A file's mode, size and two times. Any write to the file changes them."""
_Scan = tuple[dict[str, _Stamp], set[str]]

_INDEX = ".git/index"
_SAVED_FILE_BYTES, _SAVED_BYTES = 1 << 20, 1 << 26
"""Of a build's files, the small ones are saved. Those are the records that build tools rewrite."""


@dataclass(frozen=True)
class _Build:
    """A worktree as it was just after its build."""

    key: tuple[str, Changes]
    """The git tree and the extras from which it was built."""
    stamps: dict[str, _Stamp]
    folders: set[str]
    outputs: set[str]
    saved: dict[str, bytes]


class ExperimentSession:
    """A folder that holds one commit's files. Whatever is done in it, `reset` undoes it.

    Its `.git` is a throwaway that borrows the campaign's objects. An agent may commit, stash or
    reset there; Kapso never reads it, and the campaign's refs are out of reach.
    """

    def __init__(self, workspace: ExperimentWorkspace, path: Path, adopt: str = "") -> None:
        """Create an empty worktree at `path`, or `adopt` one that another process made.

        `adopt` is the commit from which it was made. An adopted worktree is only to be looked at.
        """
        self.path = path
        self.commit = adopt
        self._workspace = workspace
        self._extras: Changes = {}
        self._stamps: dict[str, _Stamp] = {}
        """The stamp of each file as `reset` wrote it."""
        self._folders: set[str] = set()
        self._last_scan: _Scan | None = None
        self._build: _Build | None = None
        if adopt:  # any file may differ
            self._stamps = dict.fromkeys(workspace.files(adopt), (0, 0, 0, 0))
        else:
            remove_tree(path)
            path.mkdir(parents=True)
            self._index = Index(str(path / _INDEX))

    def reset(self, commit: str, extras: Changes, baseline: str, *, idle: bool = False) -> None:
        """Make the worktree hold the files of `commit` and `extras`, and nothing else.

        Only what differs is written. `baseline` is the commit that the worktree's git shows as the
        baseline's branch. With `idle`, the caller promises that nothing has been added or edited
        since the last call of `touched`, which saves a scan.
        """
        workspace, files = self._workspace, self._workspace.files(commit)
        found, folders = self._last_scan if idle and self._last_scan else _scan(self.path)
        extras = {**extras, **self._git_files(commit, baseline, extras)}
        moved = workspace.changed(self.commit, commit) if self.commit else files
        swapped = (
            path
            for path in {*extras, *self._extras}
            if extras.get(path, ...) != self._extras.get(path, ...)
        )
        stale = {*moved, *swapped, *self._differing(found)}
        for path in stale:
            self._stamps.pop(path, None)
            if path in found:
                (self.path / path).unlink(missing_ok=True)
        wanted = {path: entry for path in stale if (entry := extras.get(path, files.get(path)))}
        if folders != self._folders or len(wanted) < len(stale - {_INDEX}):
            self._folders = _folders_of([*self._stamps, *wanted])
            for folder in sorted(folders - self._folders, reverse=True):
                os.rmdir(self.path / folder)
        self._folders |= _folders_of(wanted)
        self._stamps |= {path: self._write(path, entry) for path, entry in wanted.items()}
        self._write_index(moved, files)
        self.commit, self._extras, self._last_scan, self._build = commit, extras, None, None

    @contextmanager
    def with_longer_path(self, characters: int) -> Iterator[None]:
        """Rename the folder for the block, in which it must not be reset."""
        usual = self.path
        self.path = usual.rename(usual.with_name(usual.name + "_" * characters))
        try:
            yield
        finally:
            self.path = self.path.rename(usual)

    def keep_build(self) -> None:
        """Remember the worktree as it is now, so that `restore_build` can return to it."""
        found, folders = _scan(self.path)
        outputs, saved, room = self._differing(found), {}, _SAVED_BYTES
        for path in sorted(outputs & found.keys(), key=lambda path: found[path][1]):
            mode, size, *_ = found[path]
            if stat.S_ISREG(mode) and size <= _SAVED_FILE_BYTES and (room := room - size) > 0:
                saved[path] = (self.path / path).read_bytes()
        key = self._key(self.commit, self._extras)
        self._build = _Build(key, found, folders, outputs, saved)

    @property
    def is_built(self) -> bool:
        """Whether a build is kept."""
        return self._build is not None

    @property
    def build_outputs(self) -> set[str]:
        """The paths that the kept build wrote or removed."""
        return self._build.outputs if self._build else set()

    def has_build_of(self, commit: str, extras: Changes) -> bool:
        """Say whether the kept build is of that code."""
        return self._build is not None and self._build.key == self._key(commit, extras)

    def restore_build(self) -> bool:
        """Undo all that was done since `keep_build`. Return False if that takes a new build."""
        if (build := self._build) is None:
            return False
        found, folders = _scan(self.path)
        placed = self._workspace.files(self.commit)
        changed = [path for path, stamp in build.stamps.items() if found.get(path) != stamp]
        if any(path in build.outputs and path not in build.saved for path in changed):
            return False
        self._last_scan = None
        for path in (found.keys() - build.stamps.keys()) | (found.keys() & set(changed)):
            (self.path / path).unlink()
        for folder in sorted(folders - build.folders, reverse=True):
            os.rmdir(self.path / folder)
        for folder in sorted(build.folders - folders):
            os.mkdir(self.path / folder)
        for path in changed:
            target, (mode, _, modified, _) = self.path / path, build.stamps[path]
            if path in build.saved:
                self._write(path, TreeEntry(mode, build.saved[path]))
            else:
                self._write(path, self._extras.get(path) or placed[path])
            # With another time, `make` and its like would build again.
            os.utime(target, ns=(modified, modified), follow_symlinks=False)
            build.stamps[path] = _stamp(target.lstat())
            if path not in build.outputs:
                self._stamps[path] = build.stamps[path]
        return True

    def _key(self, commit: str, extras: Changes) -> tuple[str, Changes]:
        own = {path: entry for path, entry in extras.items() if not path.startswith(".git/")}
        return self._workspace.tree_id(commit), own

    def apply(self, changes: Changes) -> None:
        """Write `changes` into the worktree, as an agent would. An entry of None deletes a file."""
        for path, entry in changes.items():
            (self.path / path).unlink(missing_ok=True)
            if entry:
                self._write(path, entry)

    def touched(self) -> dict[str, TreeEntry | None]:
        """Return every file written or deleted since `reset`, even if it was put back afterwards.

        None stands for a file that is gone, or that git cannot store.
        """
        found, _ = self._last_scan = _scan(self.path)
        return {
            path: file_entry(self.path / path)
            if path in found and _is_storable(found[path])
            else None
            for path in self._differing(found)
            if not path.startswith(".git/") and path != ".git"
        }

    def was_placed(self, path: str) -> bool:
        """Say whether `reset` put a file at `path`."""
        return path in self._stamps

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Return those of `paths` that are caches, secrets, unfit for git, or in a `.gitignore`."""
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
            if not is_committable(path)
            or IGNORED.match_file(path)
            or SECRETS.match_file(path)
            or named(path, posixpath.dirname(path))
        }

    def _differing(self, found: dict[str, _Stamp]) -> set[str]:
        """Return the paths that were added, edited or deleted since `reset` wrote them."""
        placed = self._stamps.get
        edited = {path for path, stamp in found.items() if placed(path) != stamp}
        return edited | (self._stamps.keys() - found.keys())

    def _write_index(self, moved: Collection[str], files: Files) -> None:
        for path in moved:
            if path in self._index:
                self._index.remove(path)
        for path in moved:
            if (entry := files.get(path)) and isinstance(entry.content, Oid):
                self._index.add(IndexEntry(path, entry.content, FileMode(entry.mode)))
        self._index.write()

    def _git_files(self, commit: str, baseline: str, extras: Changes) -> Mapping[str, TreeEntry]:
        """Return the few files that make the folder a git repository with `commit` checked out."""
        texts = {
            "HEAD": "ref: refs/heads/work",
            "refs/heads/work": commit,
            f"refs/heads/{BASELINE_BRANCH}": baseline,
            "objects/info/alternates": str(self._workspace.objects),
            "info/exclude": "\n".join(["__pycache__/", *(f"/{path}" for path in extras)]),
            "config": "[user]\nname = Kapso\nemail = kapso@localhost",
        }
        return {f".git/{name}": text_entry(f"{text}\n") for name, text in texts.items()}

    def _write(self, path: str, entry: TreeEntry) -> _Stamp:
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
    """Delete a folder as `rmtree` does, also where confined code took away the permissions."""
    if path.exists():
        _scan(path)
        shutil.rmtree(path)


def _scan(root: Path) -> _Scan:
    """Return the files below `root` with their stamps, and its folders. Make them all readable."""
    files: dict[str, _Stamp] = {}
    folders: set[str] = set()
    root.chmod(0o755)
    pending = [""]
    while pending:
        prefix = pending.pop()
        # Through a descriptor, the kernel does not walk the whole path again for each file.
        folder = os.open(f"{root}/{prefix}", os.O_RDONLY)
        try:
            for name in os.listdir(folder):
                details = os.lstat(name, dir_fd=folder)
                is_folder = stat.S_ISDIR(mode := details.st_mode)
                if mode & (needed := 0o700 if is_folder else 0o400) != needed:
                    os.chmod(name, mode | needed, dir_fd=folder)
                if is_folder:
                    path = prefix + name
                    if is_too_deep(path):  # no path could reach its end, so give it an ignored name
                        path = os.path.basename(mkdtemp("_cache", ".", root))
                        os.rename(name, root / path, src_dir_fd=folder)
                    folders.add(path)
                    pending.append(f"{path}/")
                else:
                    files[prefix + name] = _stamp(details)
        finally:
            os.close(folder)
    return files, folders


_stamp: Callable[[os.stat_result], _Stamp] = attrgetter(
    "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns"
)


def _is_storable(stamp: _Stamp) -> bool:
    return stat.S_ISREG(stamp[0]) or stat.S_ISLNK(stamp[0])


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
