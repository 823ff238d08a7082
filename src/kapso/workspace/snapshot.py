"""A snapshot reads the user's repository and evaluation folder, to make the baseline's commit.

Nothing there is written.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kapso.errors import InputError
from kapso.runtime.process import ProcessRunner
from kapso.runtime.redaction import without_credentials
from kapso.text import is_text
from kapso.workspace.git import Git
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR, STATE_DIR
from kapso.workspace.patterns import IGNORED, KEY_FILES, MAX_FILES, SECRETS, leads_to_data, walk
from kapso.workspace.repository import TreeEntry, file_entry, is_committable, link_entry

LINKED_ABOVE_BYTES = 100 * 2**20
EMPTY_SUBMODULES = "Empty, until you run `git submodule update --init`"

_LFS_POINTER, _LFS_POINTER_BYTES = b"version https://git-lfs.", range(120, 160)
_URL = re.compile(r"[a-z][a-z+]*://|[\w.-]+@[\w.-]+:")


@dataclass
class RepositorySnapshot:
    """Collects the baseline's files. Nothing at or below `left_out` is taken."""

    runner: ProcessRunner
    left_out: Collection[Path]
    withheld: Collection[Path] = ()
    """Paths that agents must not see, so that no link may lead to them."""
    is_local: bool = True
    """The files stay where they are, so large ones and those behind links can be linked."""
    files: dict[str, TreeEntry] = field(default_factory=dict)
    """What goes into the commit, by its path there."""
    links: dict[str, str] = field(default_factory=dict)
    """What stays outside git and is linked into each worktree: its real path, by its path there."""
    remarks: dict[str, list[str]] = field(default_factory=dict)
    """Each thing that the user should be told, with the paths that it is about."""

    async def add_repository(self, root: Path) -> None:
        """Add the files that git would commit from `root`, which need not be a git repository."""
        if (root / "HEAD").is_file() and (root / "objects").is_dir():
            raise InputError(f"{root} is a bare repository. Give it as {root.as_uri()}.")
        self.add_files(root, await self._list(root))

    def add_files(self, root: Path, listed: Mapping[str, bool]) -> None:
        """Add the `listed` files of `root`, each of which is given with whether it is tracked."""
        for path, tracked in listed.items():
            if path.split("/")[0] not in (STATE_DIR, DATA_DIR):
                self._add(root, path, path, tracked=tracked)

    def add_evaluation(self, folder: Path) -> None:
        """Add the files of `folder` as the evaluation folder, in place of the repository's own."""
        for taken in (self.files, self.links):
            for path in [path for path in taken if path.partition("/")[0] == EVALUATION_DIR]:
                del taken[path]
        for path in walk(folder, self.left_out):
            self._add(folder, path, f"{EVALUATION_DIR}/{path}", tracked=False)

    def _add(self, root: Path, path: str, name: str, *, tracked: bool) -> None:
        """Copy, link or leave out the file `root/path`, which is called `name` in the baseline."""
        source = root / path
        if any(
            source.is_relative_to(out) and not root.is_relative_to(out) for out in self.left_out
        ):
            return
        if SECRETS.match_file(path) or (not tracked and KEY_FILES.match_file(path)):
            self._remark("Left out as secrets", name)
        elif not is_committable(name):
            self._remark("Left out until you rename them, since git cannot hold them", name)
        elif self.is_local and leads_to_data(source, root) and self._may_open(source.resolve()):
            self.links[name] = str(source.resolve())
            self._remark("Readable through links", f"{name} -> {self.links[name]}")
        elif source.is_symlink():
            self.files[name] = link_entry(_portable_target(source, root))
        elif not source.is_file() or (not tracked and IGNORED.match_file(path)):
            return
        elif (size := source.stat().st_size) > LINKED_ABOVE_BYTES and self.is_local:
            self.links[name] = str(source)
        else:
            self.files[name] = file_entry(source)
            if size in _LFS_POINTER_BYTES and source.read_bytes().startswith(_LFS_POINTER):
                self._remark("Mere pointers, until you run `git lfs pull`", name)

    def _may_open(self, target: Path) -> bool:
        return is_text(str(target)) and not any(map(target.is_relative_to, self.withheld))

    def _remark(self, remark: str, path: str) -> None:
        self.remarks.setdefault(remark, []).append(path)

    async def _list(self, root: Path) -> dict[str, bool]:
        """Return the files that git would commit from `root`, each with whether it is tracked."""
        with tempfile.TemporaryDirectory() as scratch:
            git, options = Git(self.runner, root), []
            # Status 1 means: in a repository, and not ignored by it.
            if (
                not (root / ".git").exists()
                and (await git.attempt("check-ignore", ".")).status != 1
            ):
                await git.attempt("init", "--bare", "--template=", scratch)
                options = [f"--git-dir={scratch}", f"--work-tree={root}"]
            arguments = ("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
            skipped = [f"--exclude=/{_escaped(path)}" for path in self._never_walked(root)]
            done = await git.attempt(*options, *arguments, *skipped)
        if done.status:
            raise InputError(f"git cannot list the files of {root}: {done.stderr}")
        lines = os.fsdecode(done.output).split("\0")[:-1]
        if len(lines) > MAX_FILES:
            raise InputError(
                f"{root} has over {MAX_FILES:,} files. Name the folders that are not code in "
                ".gitignore, and bring them in with --data-dir or --link."
            )
        return await self._with_nested(
            root, {line[2:].rstrip("/"): line[0] != "?" for line in lines}
        )

    async def _with_nested(self, root: Path, listed: dict[str, bool]) -> dict[str, bool]:
        """Add the files of submodules and nested repositories; drop environments and campaigns."""
        environments = tuple(
            path[: -len("pyvenv.cfg")] for path in listed if path.endswith("/pyvenv.cfg")
        )
        files: dict[str, bool] = {}
        for path, tracked in listed.items():
            if not tracked and path.startswith(environments):
                continue
            folder = root / path
            if not folder.is_dir() or folder.is_symlink():
                files[path] = tracked
            elif tracked and not any(folder.iterdir()):
                self._remark(EMPTY_SUBMODULES, path)
            elif (folder / ".git").exists() and not (folder / STATE_DIR).exists():
                inner = await self._list(folder)
                files |= {f"{path}/{name}": known for name, known in inner.items()}
        return files

    def _never_walked(self, root: Path) -> list[str]:
        """Return the left-out folders that git need not list.

        This only saves time. The paths are relative to the top of git's work tree, so there are
        none unless that is `root`.
        """
        if not (root / ".git").exists():
            return []
        inside = (out for out in self.left_out if out.is_relative_to(root) and out != root)
        return [out.relative_to(root).as_posix() for out in inside]


def is_url(source: str) -> bool:
    """Say whether `source` is the address of a repository, and not a local path."""
    return bool(_URL.match(source))


async def clone(runner: ProcessRunner, url: str, into: Path, *, submodules: bool = True) -> None:
    """Clone the latest commit at `url` into the folder `into`, or raise `InputError`."""
    options = ["--quiet", "--depth=1", "--template=", *["--recurse-submodules"] * submodules]
    done = await Git(runner, into.parent).attempt(
        "-c", "core.autocrlf=false", "clone", *options, "--", url, str(into)
    )
    if done.status:
        message = f"Cannot clone {url}: {done.stderr}\nCheck the address and your access."
        raise InputError(without_credentials(message))


def digest(folder: Path, left_out: Collection[Path] = ()) -> str:
    """Return a hash of the names and contents of the files below `folder`."""
    total = hashlib.sha256()
    for path in walk(folder, left_out):
        if (folder / path).is_file():
            with (folder / path).open("rb") as file:
                total.update(os.fsencode(path) + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _portable_target(link: Path, root: Path) -> str:
    """Return a target that means the same in a copy: relative inside `root`, absolute outside."""
    target = Path(os.path.normpath(link.parent / link.readlink()))
    return os.path.relpath(target, link.parent) if target.is_relative_to(root) else str(target)


def _escaped(path: str) -> str:
    """Escape `path` so that a `.gitignore` pattern matches it literally."""
    return re.sub(r"[][*?\\ ]", r"\\\g<0>", path)
