"""The patcher puts a campaign's change on top of a commit in the user's repository.

It only adds git objects. The user's working tree, index and branches are not touched.
"""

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
"""New contents by path. None deletes the file."""

_LINK, _SUBMODULE = "120000", "160000"
_FALLBACK_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Kapso"), ("EMAIL", "kapso@localhost"))
}


class Conflict(KapsoError):
    """The change cannot be applied, because of `files`."""

    def __init__(self, files: list[str], problem: str, remedy: str) -> None:
        listed = "".join(f"  {one_line(path, 400)}\n" for path in files)
        super().__init__(f"{problem}, so no branch was made:\n{listed}{remedy}")
        self.files = files


@dataclass(frozen=True)
class PatchResult:
    """The git trees that applying a change made, and what the user should know about them."""

    base_tree: str
    """The tree of the commit that it was applied to, plus the `carried` files."""
    tree: str
    """`base_tree` with the change."""
    carried: list[str]
    """Files whose uncommitted work the baseline had, and which the trees include."""
    left_behind: list[str]
    """Files whose uncommitted work the baseline had, and which the trees lack."""
    changed_since: list[str]
    """Files of the baseline that differ in the commit that the change was applied to."""


class Patcher:
    """Applies the difference between two versions of a campaign's files to the repository `git`.

    `before` and `after` list files of the repository at `campaign`. Its root corresponds to the
    folder `prefix` in the user's repository.
    """

    def __init__(self, git: Git, prefix: str, campaign: Path, before: Items, after: Items) -> None:
        self._git, self._prefix = git, prefix
        self._blobs = pygit2.Repository(str(campaign))
        self._before, self._after = (
            {prefix + path: item for path, item in side.items()} for side in (before, after)
        )
        self.touched = sorted({path for path, _ in self._before.items() ^ self._after.items()})

    async def apply_onto(self, tip: str | None, *, all_uncommitted: bool) -> PatchResult:
        """Apply the change to the commit `tip`, which is None in a repository with no commit.

        The baseline's uncommitted work is carried along in the files that the change touches, or in
        all files with `all_uncommitted`. Raises `Conflict`.
        """
        git, before = self._git, self._before
        files = await git.files(tip) if tip else {}
        self._refuse_submodules(files)
        dirty, crlf = await self._uncommitted_paths(), await self._crlf_paths()
        uncommitted = {path for path in dirty if path in before or path in files}
        uncommitted = set(filter(self._matches_baseline_on_disk, uncommitted))
        carried = uncommitted if all_uncommitted else uncommitted.intersection(self.touched)
        start = {path: await self._store(path, before.get(path), files, crlf) for path in carried}
        base_tree = await self._write_tree(tip, start)
        ours = await git.files(base_tree)
        old, new = [
            {path: await self._store(path, side.get(path), ours, crlf) for path in self.touched}
            for side in (before, self._after)
        ]
        differing = {path for path, _ in before.items() - ours.items()} - uncommitted
        if tip == await git.find("rev-parse", "--verify", "HEAD"):
            # A file that is the same on disk differs only through git's filters.
            differing = {path for path in differing if not self._matches_baseline_on_disk(path)}
        return PatchResult(
            base_tree=base_tree,
            tree=await self._merge(base_tree, ours, old, new),
            carried=sorted(carried),
            left_behind=sorted(uncommitted - carried),
            changed_since=sorted(differing),
        )

    async def _uncommitted_paths(self) -> list[str]:
        rows = await self._git.fields("status", "--porcelain", "--no-renames", "-uall")
        return [row[3:] for row in rows if row.startswith(self._prefix, 3)]

    async def _crlf_paths(self) -> set[str]:
        """Return the files that are stored with CRLF, whose line ends git leaves alone."""
        rows = await self._git.fields("ls-files", "--eol")
        return {row.split("\t", 1)[1] for row in rows if row.startswith(("i/crlf", "i/mixed"))}

    async def commit(self, tree: str, parent: str | None, message: str) -> str:
        """Make a commit that is on no branch, as the user or, if git knows no user, as Kapso."""
        git = self._git
        if not await git.find("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT"):
            git = replace(git, env=_FALLBACK_IDENTITY)
        parents = ["-p", parent] if parent else []
        command = ["-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign"]
        return await git.line(*command, *parents, tree, stdin=message.encode(errors="replace"))

    async def _merge(self, base_tree: str, ours: Items, old: Edits, new: Edits) -> str:
        """Return `base_tree`, whose files are `ours`, with the change from `old` to `new`.

        If the touched files have changed since the baseline, this takes a three-way merge.
        """
        is_as_before = all(ours.get(path) == item for path, item in old.items())
        if is_as_before and not _swaps_file_and_folder(new, ours):
            return await self._write_tree(base_tree, new)
        # Without the files that are new since, git can tell where a renamed one went.
        newer = (path for path in ours.keys() - self._before if path.startswith(self._prefix))
        ancestor = await self._write_tree(base_tree, {**dict.fromkeys(newer), **old})
        fork = await self.commit(ancestor, None, "Baseline")
        trees = (base_tree, await self._write_tree(ancestor, new))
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

    async def _store(
        self, path: str, item: Item | None, known: Items, crlf: set[str]
    ) -> Item | None:
        """Store a file as `git add` would, with the user's line ends and filters, such as LFS."""
        if item is None or item == known.get(path):
            return item
        verbatim = item.mode == _LINK or path in crlf
        how = "--no-filters" if verbatim else f"--path={path}"
        command = ["-c", "core.safecrlf=false", "hash-object", "-w", "--stdin", how]
        id_ = await self._git.line(*command, stdin=self._blobs[item.id].read_raw())
        # Some file systems show every file as executable, so only a change of mode counts.
        was, now = self._before.get(path), known.get(path)
        unchanged = was and was.mode == item.mode and now and _LINK not in (item.mode, now.mode)
        return Item(now.mode if now and unchanged else item.mode, id_)

    async def _write_tree(self, start: str | None, edits: Edits) -> str:
        """Return the tree `start` with `edits`. It is built in an index file of its own."""
        git = replace(self._git, env={"GIT_INDEX_FILE": str(self._git.runner.scratch_path())})
        await git.output("read-tree", start or "--empty")
        gone = [path for path, item in edits.items() if not item]
        await git.output(
            "update-index", "-z", "--force-remove", "--stdin", stdin=_nul_separated(gone)
        )
        rows = (f"{item.mode} {item.id}\t{path}" for path, item in edits.items() if item)
        await git.output("update-index", "-z", "--index-info", stdin=_nul_separated(rows))
        return await git.line("write-tree")

    def _matches_baseline_on_disk(self, path: str) -> bool:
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


def _swaps_file_and_folder(edits: Edits, files: Items) -> bool:
    """Tell whether a new file would replace one of the user's folders, or the other way round."""
    final = {path for path, item in {**files, **edits}.items() if item}
    folders = {path.rpartition("/")[0] for path in final}
    above = {str(parent) for folder in folders for parent in PurePosixPath(folder).parents}
    return not final.isdisjoint(folders | above)


def _nul_separated(rows: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(row) + b"\0" for row in rows)
