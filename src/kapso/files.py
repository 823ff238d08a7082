"""These helpers write and lock the files that several processes share."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, TextIO


@contextmanager
def replacing(
    file: Path, scratch: Path | None = None, *, sole_writer: bool = False
) -> Iterator[Path]:
    """Yield a new path to write to, which takes the place of `file` if the block ends well.

    A reader, or a kill, finds the old content or the new. The draft lies beside `file`, or in
    `scratch`, which must be on the same disk. A `sole_writer`, such as the holder of a lock, always
    uses the same name for it, so that drafts do not pile up over kills.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = (scratch or file.parent) / f".{file.name if sole_writer else os.urandom(6).hex()}.tmp"
    draft.unlink(missing_ok=True)
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(
    file: Path,
    content: str | bytes,
    *,
    durable: bool = False,
    mode: int = 0o666,
    scratch: Path | None = None,
    sole_writer: bool = False,
) -> None:
    """Replace `file` with `content`, as `replacing` does. `durable` waits for the disk."""
    # "x" never follows a link, which confined code might put in the draft's place.
    with (
        replacing(file, scratch, sole_writer=sole_writer) as draft,
        open(draft, "xb", opener=partial(os.open, mode=mode)) as stream,
    ):
        stream.write(content.encode() if isinstance(content, str) else content)
        if durable:
            stream.flush()
            os.fsync(stream)


def take_lock(stream: IO[Any], *, busy: Exception | None = None, shared: bool = False) -> None:
    """Lock an open file until it is closed. While another process has it, raise `busy` or wait.

    The kernel releases the lock when its holder dies, so it never goes stale.
    """
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(stream, kind | (fcntl.LOCK_NB if busy else 0))
    except BlockingIOError as error:
        raise busy or error from None


@contextmanager
def locked(file: Path, *, busy: Exception | None = None) -> Iterator[TextIO]:
    """Create `file` if need be, and hold its lock for the block, as `take_lock` does."""
    with file.open("a+") as stream:
        take_lock(stream, busy=busy)
        yield stream
