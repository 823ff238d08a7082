"""This module makes, restores and removes the folder for a command's home and temporary files."""

import os
import shutil
import stat
from typing import TypedDict


class Scratch(TypedDict):
    """A folder that lasts as long as the command. It holds `tmp`, and `home` with `links` in it."""

    path: str
    links: dict[str, str]


def create_scratch(scratch: Scratch) -> None:
    """Create the scratch folder, with its `tmp`, its `home` and the links in that."""
    os.makedirs(f"{scratch['path']}/tmp")
    os.mkdir(f"{scratch['path']}/home")
    for name, target in scratch["links"].items():
        link = f"{scratch['path']}/home/{name}"
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(target, link)


def remove_folder(folder: str) -> None:
    """Remove `folder`, whatever a command has left in it."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # The command left locked or very deep folders.
        script = '{ chmod -R u+rwx "$0"; rm -rf "$0"; } 2>/dev/null'
        os.spawnv(os.P_WAIT, "/bin/sh", ["sh", "-c", script, folder])


class FolderSnapshot:
    """A copy in memory of a small folder, so that it can be put back for the next command."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._entries: dict[str, tuple[int, set[str] | str | bytes]] = {}
        paths = [folder]
        for path in paths:
            mode = os.lstat(path).st_mode
            self._entries[path] = mode, (content := _content(path, mode))
            if isinstance(content, set):
                paths += [f"{path}/{name}" for name in content]

    def restore(self) -> None:
        """Put the content back. The folder itself stays, because Landlock's rule is bound to it."""
        if self._is_intact():
            return
        (_, (mode, _)), *inside = self._entries.items()
        os.chmod(self._folder, mode)
        for entry in os.scandir(self._folder):
            remove_folder(entry.path) if entry.is_dir(follow_symlinks=False) else os.unlink(
                entry.path
            )
        for path, (mode, content) in inside:
            _make(path, mode, content)

    def _is_intact(self) -> bool:
        # Parents come first, so each path exists and has no link above it by the time it is read.
        for path, (mode, content) in self._entries.items():
            found = os.lstat(path)
            resized = isinstance(content, bytes) and found.st_size != len(content)
            if found.st_mode != mode or resized or _content(path, mode) != content:
                return False
        return True


def _content(path: str, mode: int) -> set[str] | str | bytes:
    """Return a folder's names, a link's target or a file's bytes."""
    if stat.S_ISDIR(mode):
        return set(os.listdir(path))
    if not stat.S_ISREG(mode):
        return os.readlink(path)  # Fails for a pipe or a socket, which cannot be put back.
    with open(path, "rb") as file:
        return file.read()


def _make(path: str, mode: int, content: set[str] | str | bytes) -> None:
    if isinstance(content, set):
        os.mkdir(path, mode)
    elif isinstance(content, str):
        os.symlink(content, path)
    else:
        with open(path, "xb") as file:
            file.write(content)
        os.chmod(path, mode)
