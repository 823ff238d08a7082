"""This module makes the candidate's own copy of the working folder, where it may write freely."""

from __future__ import annotations

import os
import shutil
import stat
from collections import deque

# Beyond these, files and folders are linked, which leaves them readable but not writable.
_MAX_ENTRIES = 300
_MAX_COPIED_BYTES = 256 * 1024
_SKIPPED = (".git", ".kapso", "__pycache__")


def within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def build(root: str, mirror: str, hidden: list[str]) -> None:
    """Copy `root` to `mirror` without `hidden`. Link what is too large or too much to copy."""
    pending = deque([(root, mirror)])
    entries = 0
    while pending:
        source, target = pending.popleft()
        if entries > _MAX_ENTRIES or not os.access(source, os.R_OK):
            os.symlink(source, target)
            continue
        os.mkdir(target)
        for entry in os.scandir(source):
            if entry.name in _SKIPPED or entry.path in hidden or within(mirror, entry.path):
                continue
            entries += 1
            copy = os.path.join(target, entry.name)
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, copy))
            elif entries <= _MAX_ENTRIES and _is_small_file(entry):
                shutil.copy2(entry.path, copy)
            else:
                os.symlink(entry.path, copy)


def keep_new_files(mirror: str, root: str, hidden: list[str]) -> None:
    """Copy the files that the candidate made, such as weights, from `mirror` to `root`.

    No link is followed, and no file is replaced.
    """
    for folder, folders, names, descriptor in os.fwalk(mirror):
        folders[:] = [name for name in folders if name not in _SKIPPED]
        target = os.path.normpath(os.path.join(root, os.path.relpath(folder, mirror)))
        for name in names:
            path = os.path.join(target, name)
            is_new = not os.path.lexists(path) and os.path.realpath(path) == path
            if is_new and not any(within(path, place) for place in hidden):
                _copy_regular_file(name, descriptor, path)


def _is_small_file(entry: os.DirEntry[str]) -> bool:
    small = entry.is_file(follow_symlinks=False) and entry.stat().st_size <= _MAX_COPIED_BYTES
    return small and os.access(entry.path, os.R_OK)


def _copy_regular_file(name: str, folder: int, target: str) -> None:
    if not stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    with open(descriptor, "rb") as source, open(target, "xb") as copy:
        shutil.copyfileobj(source, copy)
