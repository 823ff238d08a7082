"""Carries a campaign's change onto the HEAD of the user's repository, as objects alone."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import pygit2

from kapso.errors import KapsoError
from kapso.text import one_line
from kapso.workspace.git import Git, Item

Items = Mapping[str, Item]
Edits = Mapping[str, Item | None]
"""None deletes the file."""

_LINK, _SUBMODULE = "120000", "160000"
_NOBODY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Kapso"), ("EMAIL", "kapso@localhost"))
}


class Conflict(KapsoError):
    def __init__(self, files: list[str], problem: str, remedy: str) -> None:
        listed = "".join(f"  {one_line(path, 400)}\n" for path in files)
        super().__init__(f"{problem}, so no branch was made:\n{listed}{remedy}")
        self.files = files


@dataclass(frozen=True)
class PatchResult:
    ground: str
    """The tree of HEAD, with the uncommitted work that is carried."""
    tree: str
    """That, with the change."""
    carried: list[str]
    left_behind: list[str]
    """Uncommitted work that the baseline had, and that the trees lack."""
    changed_since: list[str]
    """Files of the baseline that have changed since, or that the tip has otherwise."""


class Patcher:
    """`before` and `after` are files of `campaign`, whose root stands for the folder `prefix`."""

    def __init__(self, git: Git, prefix: str, campaign: Path, before: Items, after: Items) -> None:
        self._git, self._prefix = git, prefix
        self._blobs = pygit2.Repository(str(campaign))
        self._before, self._after = (
            {prefix + path: item for path, item in side.items()} for side in (before, after)
        )
        self._verbatim: set[str] = set()
        self.touched = sorted({path for path, _ in self._before.items() ^ self._after.items()})

    async def onto(self, tip: str | None, *, all_uncommitted: bool) -> PatchResult:
        git, before = self._git, self._before
        files = await git.files(tip) if tip else {}
        self._refuse_submodules(files)
        dirty = await self._survey()
        waiting = {path for path in dirty if path in before or path in files}
        waiting = set(filter(self._is_as_it_was, waiting))
        carried = waiting if all_uncommitted else waiting.intersection(self.touched)
        start = {path: await self._stored(path, before.get(path), files) for path in carried}
        ground = await self._tree(tip, start)
        ours = await git.files(ground)
        old, new = [
            {path: await self._stored(path, side.get(path), ours) for path in self.touched}
            for side in (before, self._after)
        ]
        differing = {path for path, _ in before.items() - ours.items()} - waiting
        if tip == await git.find("rev-parse", "--verify", "HEAD"):  # only filters may be the cause
            differing = {path for path in differing if not self._is_as_it_was(path)}
        return PatchResult(
            ground=ground,
            tree=await self._merge(ground, ours, old, new),
            carried=sorted(carried),
            left_behind=sorted(waiting - carried),
            changed_since=sorted(differing),
        )

    async def _survey(self) -> list[str]:
        """The paths with uncommitted work. Also notes those whose CRLF git leaves alone."""
        ends = await self._git.fields("ls-files", "--eol")
        kept = (row for row in ends if row.startswith(("i/crlf", "i/mixed")))
        self._verbatim = {row.split("\t", 1)[1] for row in kept}
        rows = await self._git.fields("status", "--porcelain", "--no-renames", "-uall")
        return [row[3:] for row in rows if row.startswith(self._prefix, 3)]

    async def commit(self, tree: str, parent: str | None, message: str) -> str:
        git = self._git
        if not await git.find("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT"):
            git = replace(git, env=_NOBODY)
        parents = ["-p", parent] if parent else []
        command = ["-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign"]
        return await git.line(*command, *parents, tree, stdin=message.encode(errors="replace"))

    async def _merge(self, ground: str, ours: Items, old: Edits, new: Edits) -> str:
        is_as_before = all(ours.get(path) == item for path, item in old.items())
        if is_as_before and not _displaces(new, ours):
            return await self._tree(ground, new)
        # Without the files that are new since, git can tell where a renamed one went.
        newer = (path for path in ours.keys() - self._before if path.startswith(self._prefix))
        base = await self._tree(ground, {**dict.fromkeys(newer), **old})
        fork = await self.commit(base, None, "Baseline")
        trees = (ground, await self._tree(base, new))
        sides = [await self.commit(tree, fork, "Side") for tree in trees]
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        merged = await self._git.attempt("merge-tree", *options, *sides)
        if merged.status not in (0, 1) or not merged.output:
            raise KapsoError(
                "The winner's files have changed in your repository, and merging them needs git "
                f"2.38 or later. This one says: {one_line(merged.stderr)}"
            )
        tree, *conflicts = os.fsdecode(merged.output).removesuffix("\0").split("\0")
        if merged.status:
            raise Conflict(
                [re.sub(r"~[0-9a-f]{40,}$", "", path) for path in conflicts],
                f"The change conflicts with HEAD of {self._git.folder}",
                "Commit any work on these files and try again. Or apply it --onto the commit that "
                "the campaign began at, and merge that branch yourself.",
            )
        return tree

    async def _stored(self, path: str, item: Item | None, known: Items) -> Item | None:
        """As `git add` would store it: through the user's line ends and filters, such as LFS."""
        if item is None or item == known.get(path):
            return item
        verbatim = item.mode == _LINK or path in self._verbatim
        how = "--no-filters" if verbatim else f"--path={path}"
        command = ["-c", "core.safecrlf=false", "hash-object", "-w", "--stdin", how]
        id_ = await self._git.line(*command, stdin=self._blobs[item.id].read_raw())
        # Some file systems show every file as executable, so only a change of mode counts.
        was, now = self._before.get(path), known.get(path)
        unchanged = was and was.mode == item.mode and now and _LINK not in (item.mode, now.mode)
        return Item(now.mode if now and unchanged else item.mode, id_)

    async def _tree(self, start: str | None, edits: Edits) -> str:
        git = replace(self._git, env={"GIT_INDEX_FILE": str(self._git.runner.scratch_path())})
        await git.output("read-tree", start or "--empty")
        gone = [path for path, item in edits.items() if not item]
        await git.output("update-index", "-z", "--force-remove", "--stdin", stdin=_rows(gone))
        rows = (f"{item.mode} {item.id}\t{path}" for path, item in edits.items() if item)
        await git.output("update-index", "-z", "--index-info", stdin=_rows(rows))
        return await git.line("write-tree")

    def _is_as_it_was(self, path: str) -> bool:
        file, item = self._git.folder / path, self._before.get(path)
        if not (os.path.islink(file) or os.path.isfile(file)):
            return item is None
        content = bytes(file.readlink()) if file.is_symlink() else file.read_bytes()
        return item is not None and str(pygit2.hash(content)) == item.id

    def _refuse_submodules(self, files: Items) -> None:
        folders = tuple(f"{path}/" for path, item in files.items() if item.mode == _SUBMODULE)
        if inside := [path for path in self.touched if path.startswith(folders)]:
            raise Conflict(
                inside,
                "The change reaches into a submodule, which one branch cannot hold",
                "Put it in your working tree instead: kapso diff CAMPAIGN | git apply",
            )


def _displaces(edits: Edits, files: Items) -> bool:
    """A new file would take the place of one of the user's folders, or the other way round."""
    final = {path for path, item in {**files, **edits}.items() if item}
    folders = {path.rpartition("/")[0] for path in final}
    above = {str(parent) for folder in folders for parent in PurePosixPath(folder).parents}
    return not final.isdisjoint(folders | above)


def _rows(rows: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(row) + b"\0" for row in rows)
