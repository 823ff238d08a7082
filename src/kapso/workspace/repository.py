"""The workspace is the campaign's own git repository.

It is written in-process, so no hook or filter ever runs.
"""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2.enums import CheckoutStrategy, FileMode, FileStatus

from kapso.text import is_text
from kapso.workspace.artifacts import move
from kapso.workspace.layout import DATA_DIR, PRIVATE_DIR, STATE_DIR

BASELINE_BRANCH = "main"

MAX_DEPTH, MAX_PATH_BYTES = 200, 2500
_GIT_FOLDER = re.compile(r"(?:^|/)(?:\.git|git~1)[ .]*(?:[/\\:]|$)", re.IGNORECASE)
_LISTINGS_KEPT = 24
_SETTINGS = {"core.autocrlf": "false", "core.excludesFile": "/dev/null", "core.symlinks": "true"}


class TreeEntry(NamedTuple):
    """A file: its git mode, and its content as a blob's id, as bytes or as a file to copy."""

    mode: int
    content: pygit2.Oid | bytes | Path


Files = Mapping[str, TreeEntry]
Changes = Mapping[str, TreeEntry | None]
"""The new state of each changed path. None deletes the file."""


class ExperimentWorkspace:
    """The git repository in a campaign's folder, which holds the code of every experiment."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.state = root / STATE_DIR
        self.objects = root / ".git" / "objects"
        self._git = pygit2.Repository(str(root))
        self._unflushed: set[Path] = set()
        self._listings: dict[str, Files] = {}
        self._changed_paths = lru_cache(_LISTINGS_KEPT)(self._compare)

    @classmethod
    def create(cls, root: Path, files: Files) -> tuple["ExperimentWorkspace", str]:
        """Make a repository with `files` as its first commit, and return it with that commit."""
        shutil.rmtree(root / ".git", ignore_errors=True)
        git = pygit2.init_repository(str(root), initial_head=BASELINE_BRANCH)
        for key, value in _SETTINGS.items():
            git.config[key] = value
        info = root / ".git" / "info"
        info.mkdir(exist_ok=True)
        (info / "attributes").write_text("* -text -ident -filter\n")
        (info / "exclude").write_text(f"/{STATE_DIR}/\n/{DATA_DIR}\n/{PRIVATE_DIR}\n")
        # Not flushed: that would take minutes for a large one, and the kernel soon does it.
        commit = cls(root).commit(None, files, "Baseline")
        return cls(root), commit

    def commit(self, parent: str | None, changes: Changes, message: str) -> str:
        """Commit `changes` on top of `parent`, and return the commit. No branch moves.

        With no changes, that is `parent` itself.
        """
        if parent and not changes:
            return parent
        stored = {
            path: entry and TreeEntry(entry.mode, self._flush_later(self._store(entry)))
            for path, entry in changes.items()
        }
        tree = self._flush_later(
            self._updated(self._tree(parent) if parent else None, stored).write()
        )
        parents = [pygit2.Oid(hex=parent)] if parent else []
        commit = str(
            self._flush_later(
                self._git.create_commit(None, _author(), _author(), message, tree, parents)
            )
        )
        files = {**(self.files(parent) if parent else {}), **stored}
        self._cache_listing(commit, {path: entry for path, entry in files.items() if entry})
        return commit

    def files(self, commit: str) -> Files:
        """Return every file of `commit`, by path."""
        known = self._listings.pop(commit, None)
        return self._cache_listing(
            commit, dict(_walk(self._tree(commit), "")) if known is None else known
        )

    def set_branch(self, name: str, commit: str) -> None:
        """Point a branch at `commit`, and create the branch if it is new."""
        self._git.references.create(f"refs/heads/{name}", commit, force=True)
        self._unflushed.add(self.root / ".git" / "refs" / "heads" / name)

    async def flush(self) -> None:
        """Make what is committed so far survive a power cut, without holding up other work."""
        paths = set(self._unflushed)
        await asyncio.to_thread(_sync, [*paths, *{path.parent for path in paths}])
        self._unflushed -= paths

    def discard_torn_files(self) -> None:
        """Delete what a kill or a power cut has left half-written in the repository.

        A power cut can leave an unflushed object empty, and git would never write it again.
        """
        git = self.root / ".git"
        # Git files are written whole and renamed, so locks are all that a kill leaves behind.
        for stale in [*git.glob("*.lock"), *git.glob("refs/**/*.lock")]:
            stale.unlink()
        for folder in [*self.objects.glob("??"), *git.glob("refs/heads/kapso")]:
            for item in os.scandir(folder):
                if not item.stat().st_size:
                    os.unlink(item)

    def tree_id(self, commit: str) -> str:
        """Return the id of the commit's tree, which commits with the same files share."""
        return str(self._tree(commit).id)

    def read(self, entry: TreeEntry | None) -> bytes:
        """Return a file's content. An absent file is empty."""
        if entry is None:
            return b""
        if isinstance(entry.content, pygit2.Oid):
            return self._git[entry.content].read_raw()
        return entry.content.read_bytes() if isinstance(entry.content, Path) else entry.content

    def text(self, commit: str, path: str) -> str:
        """Return the text of a file in `commit`. An absent file is empty."""
        return self.read(self.files(commit).get(path)).decode("utf-8-sig", errors="replace")

    def content_id(self, commit: str, path: str) -> str | None:
        """Return the id of a file's content in `commit`, or None if the file is absent."""
        entry = self.files(commit).get(path)
        return str(entry.content) if entry else None

    def changed(self, old: str, new: str) -> list[str]:
        """Return the paths that differ between two commits."""
        return list(self._changed_paths(old, new))

    def diff(self, old: str, new: str) -> str:
        """Return the whole patch between two commits, with nothing masked or left out."""
        return self._tree(old).diff_to_tree(self._tree(new)).patch or ""

    def cherry_pick(self, base: str, commit: str, onto: str) -> Changes | None:
        """Apply the step from `base` to `commit` to `onto`, and return what that changes.

        None means that they conflict.
        """
        merged = self._git.merge_trees(self._tree(base), self._tree(onto), self._tree(commit))
        if merged.conflicts:
            return None
        tree = str(merged.write_tree(self._git))
        return {path: self.files(tree).get(path) for path in self.changed(onto, tree)}

    def check_out(self, branch: str, commit: str) -> bool:
        """Put `commit` in the campaign's folder, on `branch` unless the user has moved that.

        Return True if edits that were found in the folder went to `git stash`.
        """
        git = self._git
        stashed = not git.head_is_unborn and self._stash_edits()
        self._force_checkout(commit)
        reference = git.references.get(f"refs/heads/{branch}")
        if reference is None:
            self.set_branch(branch, commit)
        moved_by_user = reference is not None and str(reference.target) != commit
        git.set_head(pygit2.Oid(hex=commit) if moved_by_user else f"refs/heads/{branch}")
        return stashed

    def advance_baseline(self, commit: str) -> None:
        """Make `commit` the baseline, and check it out over whatever is in the folder.

        Call this only while the baseline is checked out, and before the user has seen the folder.
        """
        self._force_checkout(commit)
        self.set_branch(BASELINE_BRANCH, commit)

    def set_aside(self, paths: Iterable[str]) -> Path | None:
        """Move the user's untracked files among `paths` out of the way.

        Return the folder that they went to, or None if there were none.
        """
        tracked = self.files(str(self._git.head.target))
        theirs = [
            path for path in paths if path not in tracked and os.path.lexists(self.root / path)
        ]
        folder = self.state / "displaced" / str(time.time_ns())
        for path in dict.fromkeys(theirs):
            move(self.root / path, folder / path)
        return folder if theirs else None

    def show_links(self, links: Files) -> None:
        """Create the links, so that the delivered code finds its data where experiments did."""
        for path, entry in links.items():
            if not os.path.lexists(link := self.root / path):
                link.parent.mkdir(parents=True, exist_ok=True)
                os.symlink(self.read(entry), link)
                with (self.root / ".git" / "info" / "exclude").open("a") as exclude:
                    exclude.write(f"/{path}\n")

    def _force_checkout(self, commit: str) -> None:
        self._git.checkout_tree(self._tree(commit), strategy=CheckoutStrategy.FORCE)  # type: ignore[no-untyped-call]

    def _stash_edits(self) -> bool:
        states = self._git.status(untracked_files="no").values()
        edited = any(state != FileStatus.WT_DELETED for state in states)
        if edited:
            self._git.stash(_author(), "Edits found before delivery")
        return edited

    def _flush_later(self, oid: pygit2.Oid) -> pygit2.Oid:
        """Note that the next `flush` must cover this object, and return its id."""
        name = str(oid)
        self._unflushed.add(self.objects / f"{name[:2]}/{name[2:]}")
        return oid

    def _cache_listing(self, commit: str, files: Files) -> Files:
        """Keep a commit's files among the most recently used, and return them."""
        self._listings[commit] = files
        if len(self._listings) > _LISTINGS_KEPT:
            del self._listings[next(iter(self._listings))]
        return files

    def _compare(self, old: str, new: str) -> Iterable[str]:
        deltas = self._tree(old).diff_to_tree(self._tree(new)).deltas
        return dict.fromkeys(delta.new_file.path for delta in deltas)

    def _tree(self, commit: str) -> pygit2.Tree:
        return self._git[commit].peel(pygit2.Tree)

    def _updated(self, tree: pygit2.Tree | None, changes: Changes) -> pygit2.TreeBuilder:
        """Apply `changes` to a tree. Only the folders that hold a change are written again."""
        builder = self._git.TreeBuilder() if tree is None else self._git.TreeBuilder(tree)
        below: dict[str, dict[str, TreeEntry | None]] = {}
        for path, entry in changes.items():
            name, is_folder, rest = path.partition("/")
            if is_folder:
                below.setdefault(name, {})[rest] = entry
            elif entry:
                builder.insert(name, self._store(entry), entry.mode)
            else:
                builder.remove(name)
        for name, inner in below.items():
            if changes.get(name):  # a file has taken the folder's place
                continue
            old = tree[name] if tree is not None and name in tree else None
            folder = self._updated(old if isinstance(old, pygit2.Tree) else None, inner)
            if len(folder):
                builder.insert(name, self._flush_later(folder.write()), FileMode.TREE)
            else:
                builder.remove(name)
        return builder

    def _store(self, entry: TreeEntry) -> pygit2.Oid:
        if isinstance(entry.content, pygit2.Oid):
            return entry.content
        return self._git.create_blob(self.read(entry))


def is_committable(path: str) -> bool:
    """Tell whether git and the journal can hold a file with this path."""
    return is_text(path) and not (_GIT_FOLDER.search(path) or is_too_deep(path))


def is_too_deep(path: str) -> bool:
    """Tell whether a path has too many levels or bytes to be committed."""
    return path.count("/") >= MAX_DEPTH or len(os.fsencode(path)) > MAX_PATH_BYTES


def file_entry(path: Path) -> TreeEntry:
    """Return the entry for a file or a link on disk."""
    if path.is_symlink():
        return link_entry(path.readlink())
    executable = path.stat().st_mode & 0o100
    return TreeEntry(FileMode.BLOB_EXECUTABLE if executable else FileMode.BLOB, path)


def link_entry(target: Path | str) -> TreeEntry:
    """Return the entry for a symbolic link to `target`."""
    return TreeEntry(FileMode.LINK, bytes(Path(target)))


def text_entry(text: str) -> TreeEntry:
    """Return the entry for an ordinary file that holds `text`."""
    return TreeEntry(FileMode.BLOB, text.encode())


def _sync(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):  # the object is in a pack
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _author() -> pygit2.Signature:
    return pygit2.Signature("Kapso", "kapso@localhost")


def _walk(tree: pygit2.Tree, prefix: str) -> Iterator[tuple[str, TreeEntry]]:
    for item in tree:
        if isinstance(item, pygit2.Tree):
            yield from _walk(item, f"{prefix}{item.name}/")
        else:
            yield f"{prefix}{item.name}", TreeEntry(item.filemode, item.id)
