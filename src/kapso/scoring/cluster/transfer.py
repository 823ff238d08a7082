"""Files and git objects travel to and from nodes in batches of a bounded size."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import pygit2

from kapso.errors import KapsoError
from kapso.workspace.layout import STATE_DIR

BATCH_BYTES = 4 * 2**20
_ITEM_BYTES = 1024  # so that many empty files also fill a batch


class Piece(NamedTuple):
    """A folder, a link with its target, or the next part of a file."""

    path: str
    mode: int
    data: bytes = b""
    mirrored: bool = False
    """The link's absolute target is among the files that are sent."""


class GitObject(NamedTuple):
    """A blob, tree or commit as git stores it."""

    kind: int
    data: bytes


Item = TypeVar("Item", Piece, GitObject)


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Group items into lists of about `BATCH_BYTES`."""
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        if (size := size + len(item.data) + _ITEM_BYTES) >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def mirror(folder: Path, path: str | Path) -> Path:
    """Return an input's place below `folder`. It keeps its whole path, so nesting is kept."""
    return folder / Path(path).relative_to("/")


def inputs(
    roots: Collection[Path], hidden: Collection[Path], on_stray: Callable[[Path], None]
) -> Iterator[Piece]:
    """Yield all below `roots` that is not `hidden`. `on_stray` gets each link that leads outside.

    Links are never followed, since the sandbox might have stopped code from following them.
    """
    apart, pending = {*roots, *hidden}, list(roots)
    while pending:
        path = pending.pop()
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            yield _link(path, roots, on_stray)
        elif stat.S_ISDIR(mode):
            yield Piece(str(path), mode)
            pending += (inner for inner in path.iterdir() if inner not in apart)
        elif stat.S_ISREG(mode) and os.access(path, os.R_OK):
            yield from _parts(path, str(path))


def unpack_inputs(folder: Path, batch: Iterable[Piece]) -> None:
    """Write a batch of inputs below a node's `folder`."""
    for piece in batch:
        path = mirror(folder, piece.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(piece.mode):
            target = os.fsdecode(piece.data)
            path.symlink_to(mirror(folder, target) if piece.mirrored else target)
        elif stat.S_ISDIR(piece.mode):
            path.mkdir(exist_ok=True)
        else:
            _append(path, piece)


def outputs(folder: Path) -> Iterator[Piece]:
    """Yield the files and links that a run left in `folder`."""
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            yield Piece(name, stat.S_IFLNK, bytes(path.readlink()))
        elif path.is_file():
            yield from _parts(path, name)


def unpack_outputs(folder: Path, batch: Iterable[Piece]) -> list[str]:
    """Write a batch of outputs, and return their names.

    Nothing may lie or lead outside `folder`.
    """
    written, folder = [], folder.resolve()
    for piece in batch:
        path = folder / piece.path
        if folder not in path.parents or Path(os.path.realpath(path)) != path:
            raise KapsoError(f"A Ray node sent a file named {piece.path!r}. Check that node.")
        name = path.relative_to(folder)
        if name.parts[0].lower() in (".git", STATE_DIR):
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(piece.mode):
            target = Path(os.path.normpath(name.parent / os.fsdecode(piece.data)))
            if target.is_absolute() or ".." in target.parts:
                continue
            path.symlink_to(os.path.relpath(folder / target, path.parent))
        else:
            _append(path, piece)
        written.append(name.as_posix())
    return written


def git_objects(
    git: pygit2.Repository, commits: Iterable[str], held: Collection[str], found: set[str]
) -> Iterator[GitObject]:
    """Yield what `commits` reach, short of the `held` objects, and add the ids to `found`."""
    pending = list(commits)
    while pending:
        if (id_ := pending.pop()) in held or id_ in found:
            continue
        found.add(id_)
        item = git[id_]
        if isinstance(item, pygit2.Commit):
            pending += map(str, (item.tree_id, *item.parent_ids))
        elif isinstance(item, pygit2.Tree):
            pending += (str(entry.id) for entry in item)
        yield GitObject(item.type, item.read_raw())


def _link(path: Path, roots: Collection[Path], on_stray: Callable[[Path], None]) -> Piece:
    def is_sent(place: Path) -> bool:
        return any(map(place.is_relative_to, roots))

    written, real = path.readlink(), Path(os.path.realpath(path))
    if not is_sent(real):
        on_stray(path)
    elif not written.is_absolute() and is_sent(Path(os.path.normpath(path.parent / written))):
        return Piece(str(path), stat.S_IFLNK, bytes(written))
    return Piece(str(path), stat.S_IFLNK, bytes(real), mirrored=is_sent(real))


def _parts(path: Path, name: str) -> Iterator[Piece]:
    mode = path.stat().st_mode
    with path.open("rb") as file:
        yield Piece(name, mode, file.read(BATCH_BYTES))
        while data := file.read(BATCH_BYTES):
            yield Piece(name, mode, data)


def _append(path: Path, piece: Piece) -> None:
    with path.open("ab") as file:
        file.write(piece.data)
    path.chmod(0o755 if piece.mode & 0o100 else 0o644)
