"""This module reads and writes in a folder that untrusted code can change at any moment.

The engine is not confined, so it opens a path one part at a time and follows no link.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath


class SafeFolder:
    """A folder whose files are reached without following links.

    Paths are relative to `root`. Every refusal is an `OSError`.
    """

    def __init__(self, root: Path, hidden: Iterable[Path] = ()) -> None:
        self.root = root.resolve()
        self._hidden = [path for path in hidden if self.root in path.parents]

    def hides(self, path: str) -> bool:
        """Return whether `path` is, or lies inside, one of the hidden paths."""
        return any((self.root / path).is_relative_to(hidden) for hidden in self._hidden)

    def read(self, path: str, limit: int = -1) -> bytes:
        """Return the first `limit` bytes of a regular file."""
        with self._parent(path) as (folder, name):
            _mode_of_regular_file(folder, name)
            # Without O_NONBLOCK, a pipe swapped in just now would hold the engine for ever.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(descriptor, "rb") as file:
            return file.read(limit) or b""

    def text(self, path: str, limit: int) -> str | None:
        """Return the start of a file with LF line endings, or None if binary or unreadable."""
        try:
            content = self.read(path, limit)
        except OSError:
            return None
        if b"\0" in content:
            return None
        return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")

    def write(self, path: str, content: bytes) -> None:
        """Replace a file with a new one of the same mode, so no hard link is written through."""
        with self._parent(path, create=True) as (folder, name):
            mode = 0o666
            with suppress(FileNotFoundError):
                mode = _mode_of_regular_file(folder, name)
                os.unlink(name, dir_fd=folder)
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        with open(descriptor, "wb") as file:
            file.write(content)

    def remove(self, path: str) -> None:
        """Delete a file."""
        with self._parent(path) as (folder, name):
            os.unlink(name, dir_fd=folder)

    @contextmanager
    def _parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """Open the folder that holds `path`, and yield its descriptor and the file's name."""
        parts = PurePosixPath(path).parts
        if not parts or path.startswith("/") or ".." in parts or ".git" in map(str.lower, parts):
            raise OSError(errno.EACCES, "outside the repository's files")
        if self.hides(path):
            raise OSError(errno.EACCES, "hidden from agents")
        if not path.isprintable():
            raise OSError(errno.EINVAL, "not a usable file name")
        with ExitStack() as opened:
            folder = None
            for part in (str(self.root), *parts[:-1]):
                if create and folder is not None:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=folder)
                folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                opened.callback(os.close, folder)
            assert folder is not None
            yield folder, parts[-1]


def _mode_of_regular_file(folder: int, name: str) -> int:
    mode = os.lstat(name, dir_fd=folder).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "a link or a folder, not a regular file")
    return mode & 0o777
