"""This module notices builds that overwrite each other's files outside their worktrees.

A worktree's kept build is then stale as soon as other code has been built.
"""

import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_CHUNK_BYTES = 1 << 20


class OutsideWrites:
    """Watches the `folders` to which a build may write. With None, that could be any folder."""

    def __init__(self, folders: Sequence[Path] | None) -> None:
        self._folders = folders or ()
        self._written: dict[Path, tuple[int, int]] = {}
        """The size and checksum of each file that a build has written there."""
        self._overlap = folders is None
        self._last_built: Path | None = None

    def is_current(self, worktree: Path) -> bool:
        """Say whether the build that this worktree has kept is still whole."""
        return not self._overlap or self._last_built == worktree

    @contextmanager
    def watching(self, worktree: Path) -> Iterator[None]:
        """Watch the build in the block. A log that grows, or a new file in a cache, is fine."""
        before, self._last_built = self._change_times(), None
        yield
        self._last_built = worktree
        for path, changed in self._change_times().items():
            if before.get(path) != changed:
                with suppress(OSError):
                    size, checksum = self._written.get(path, (0, 0))
                    self._overlap |= _start_of(path, size) != (size, checksum)
                    self._written[path] = _start_of(path, path.lstat().st_size)

    def _change_times(self) -> dict[Path, int]:
        found = {}
        for top in () if self._overlap else self._folders:
            below = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
            for path in (top, *below):
                with suppress(OSError):
                    if stat.S_ISREG((details := path.lstat()).st_mode) or path.is_symlink():
                        found[path] = details.st_ctime_ns
        return found


def _start_of(path: Path, size: int) -> tuple[int, int]:
    """Return the length and the checksum of up to `size` bytes of a file, or of a link's text."""
    if path.is_symlink():
        return len(text := os.fsencode(path.readlink())[:size]), zlib.crc32(text)
    length = checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(min(_CHUNK_BYTES, size - length)):
            length, checksum = length + len(chunk), zlib.crc32(chunk, checksum)
    return length, checksum
