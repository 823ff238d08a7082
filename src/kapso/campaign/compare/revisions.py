"""`RevisionReader` finds revisions in the user's repository, and writes out their files.

It writes nothing to that repository: the index that git needs lies beside the files.
"""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from kapso.errors import InputError
from kapso.text import is_text, one_line
from kapso.workspace.git import Git

WORKING_TREE = "the working tree"

_SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class Revision:
    """One side of a comparison."""

    name: str
    """What the user called it."""
    commit: str | None
    """Its commit in the user's repository, or None for the working tree."""


@dataclass
class Export:
    """A revision's files on disk, as a checkout would have them."""

    folder: Path
    paths: list[str] = field(default_factory=list)
    submodules: list[str] = field(default_factory=list)
    """The submodules whose files are among `paths`."""
    absent_submodules: dict[str, str] = field(default_factory=dict)
    """The commit of each submodule that the user has not checked out, by its path."""


class RevisionReader:
    """Reads the revisions of `git`'s folder, which may lie anywhere in a repository."""

    def __init__(self, git: Git, top: Path) -> None:
        self._git = replace(git, folder=top)
        self._prefix = "/".join(git.folder.relative_to(top).parts)

    @classmethod
    async def open(cls, git: Git) -> "RevisionReader":
        """Return the reader, or raise `InputError` if the folder is in no working tree."""
        found = await git.attempt("rev-parse", "--show-toplevel")
        if found.status == 127:
            raise InputError("Kapso needs git, which is not on PATH. Install it.")
        if found.status:
            raise InputError(
                f"git finds no working tree at {git.folder} ({one_line(found.stderr, 400)}). "
                "Run this in a repository, or name one with --repo."
            )
        return cls(git, Path(os.fsdecode(found.output).removesuffix("\n")).resolve())

    async def find(self, name: str | None) -> Revision:
        """Return the revision of that name, or the working tree for None."""
        if name is None:
            return Revision(WORKING_TREE, None)
        if is_text(name) and "\0" not in name and not name.startswith(("-", "^")):
            # A search such as `:/fix` finds only commits, and would take a suffix for its own.
            wanted = name if name.startswith(":/") else f"{name}^{{commit}}"
            if commit := await self._git.find("rev-parse", "--verify", "--quiet", wanted):
                return Revision(name, commit)
        raise InputError(
            f"{one_line(name)!r} is not a commit of {self._git.folder}. {await self._remedy(name)}"
        )

    async def export(self, revision: Revision, folder: Path) -> Export:
        """Write the files of a revision, and of its submodules, into the new `folder`."""
        tree = f"{revision.commit}:{self._prefix}"
        if self._prefix and await self._git.find("cat-file", "-t", tree) != "tree":
            raise InputError(
                f"{revision.name} has no folder {self._prefix}. Choose a later revision, or name "
                "a folder above it with --repo."
            )
        export = Export(folder / self._prefix)
        await self._write(self._git, str(revision.commit), self._prefix, folder, export)
        return export

    async def refuse_absent_changes(self, export: Export, other: Revision) -> None:
        """Raise `InputError` if the sides differ in a submodule whose files are not here."""
        for path, commit in export.absent_submodules.items():
            place = f"{other.commit or ''}:{Path(self._prefix, path)}"
            is_nested = any(path.startswith(f"{outer}/") for outer in export.submodules)
            if not is_nested and await self._git.find("rev-parse", "--verify", place) != commit:
                raise InputError(
                    f"The sides differ in the submodule {path}, which is not checked out. Run "
                    "`git submodule update --init --recursive` on a revision that has it."
                )

    async def _write(self, git: Git, commit: str, below: str, to: Path, export: Export) -> None:
        """Write the files of `commit` that lie `below` a folder to `to`, and note them."""
        (to / below).mkdir(parents=True, exist_ok=True)
        index = {"GIT_INDEX_FILE": str(git.runner.scratch_path())}
        # The revision's own .gitattributes apply, since the folder stands in for the working tree.
        own = replace(git, env=index | {"GIT_WORK_TREE": str(to)})
        items = await git.files(commit)
        items = {path: item for path, item in items.items() if Path(path).is_relative_to(below)}
        files = [path for path, item in items.items() if item.mode != _SUBMODULE_MODE]
        await own.output("-c", "index.sparse=false", "read-tree", "--no-sparse-checkout", commit)
        listed = os.fsencode("".join(f"{path}\0" for path in files))
        done = await own.attempt("checkout-index", "-z", "--stdin", stdin=listed)
        if done.status:
            raise InputError(
                f"git cannot check out {commit[:12]}: {done.stderr}\nFetch what it lacks."
            )
        export.paths += [os.path.relpath(to / path, export.folder) for path in files]
        for path in items.keys() - files:
            inner, pinned = replace(git, folder=git.folder / path), items[path].id
            name = os.path.relpath(to / path, export.folder)
            if not (inner.folder / ".git").exists():
                export.absent_submodules[name] = pinned
            elif await inner.find("cat-file", "-t", pinned) == "commit":
                export.submodules.append(name)
                await self._write(inner, pinned, "", to / path, export)
            else:
                raise InputError(
                    f"The submodule {name} lacks its commit {pinned[:12]}. "
                    f"Run `git fetch origin {pinned}` in {inner.folder}."
                )

    async def _remedy(self, name: str) -> str:
        """Say how to name or get a revision that git does not find."""
        if ".." in name:
            return "Give the two revisions as two arguments, and no range."
        if await self._git.find("rev-parse", "--is-shallow-repository") == "true":
            return (
                "This clone is shallow, so it may lack it. Run `git fetch --unshallow`, or fetch "
                "that revision. In GitHub Actions, set fetch-depth of actions/checkout."
            )
        remote = f"origin/{name}"
        if (
            is_text(name)
            and "\0" not in name
            and await self._git.find("rev-parse", "--verify", remote)
        ):
            return f"Is it {remote}?"
        return "Check the name, or fetch it."
