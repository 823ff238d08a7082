"""These helpers write and lock the files that several processes share."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


@contextmanager
def replacing(file: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a new path to write to, which takes the place of `file` if the block ends well.

    A reader, or a kill, finds the old content or the new. The draft lies beside `file`, or in
    `scratch`, which must be on the same disk.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = (scratch or file.parent) / f".{os.urandom(6).hex()}.tmp"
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
) -> None:
    """Replace `file` with `content` all at once. `durable` waits until it is on the disk."""
    with replacing(file, scratch) as draft:
        draft.touch(mode, exist_ok=False)
        with draft.open("wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            if durable:
                stream.flush()
                os.fsync(stream)


@contextmanager
def locked(file: Path, *, busy: Exception | None = None, shared: bool = False) -> Iterator[TextIO]:
    """Hold a lock on `file`. While another process has it, raise `busy`, or else wait.

    The kernel releases the lock when its holder dies, so it never goes stale. A `shared` lock
    only reads the file, which must exist.
    """
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with file.open("r") if shared else file.open("a+") as stream:
        try:
            fcntl.flock(stream, kind | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError as error:
            raise busy or error from None
        yield stream
