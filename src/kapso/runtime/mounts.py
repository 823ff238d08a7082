"""A private view of the file system, for what Landlock leaves open: modes, times and names.

It is a second layer, used where the system lets us have a mount namespace.
"""

import os
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from kapso_referee.confine import HIDE, READ, WRITE, access_levels, ancestors, call, whole_trees

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _BIND, _RECURSIVE, _SLAVE = 1, 0x1000, 0x4000, 0x80000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus")
_CROWD = 256  # A folder with more entries would cost too many mounts.


@cache
def available() -> bool:
    """Tried in a fork, since some systems refuse halfway, which leaves a process without a user."""
    pid = os.fork()
    if pid == 0:
        try:
            _unshare()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def narrow(*, write: Sequence[str], read: Sequence[str], hide: Sequence[str]) -> None:
    """Makes what is not writable read-only, and empties the hidden folders not in use."""
    levels = access_levels(write, read, hide)
    _unshare()
    for path in (*_frozen_trees(levels), *_KERNEL_SETTINGS):
        with suppress(OSError):  # gone since, or closed to us anyway
            _freeze(os.fsencode(path))
    allowed = [*write, *read, *(path for path in levels if levels[path] != HIDE)]
    in_use = {above for path in allowed for above in ancestors(path)}
    for path in levels.keys() - in_use:
        if levels[path] == HIDE:
            with suppress(OSError):  # gone since, or a file
                call("mount", b"none", os.fsencode(path), b"tmpfs", _READ_ONLY, b"mode=0111")


def _frozen_trees(levels: dict[str, int]) -> Iterator[str]:
    """Everything beside the ways to writable paths.

    Freezing the root and mounting those anew would be simpler, but would break `os.replace` from
    the temporary folder into the worktree, since files cannot be renamed between mounts.
    """
    frozen = {path: READ if level < WRITE else HIDE for path, level in levels.items()}
    frozen = {path: level for path, level in frozen.items() if not path.startswith("/dev/")}
    trees = set(whole_trees(frozen | {"/dev": HIDE, "/proc": HIDE}, READ))
    crowds = Counter(map(os.path.dirname, trees))
    trees = {path for path in trees if path in levels or crowds[os.path.dirname(path)] <= _CROWD}
    return (
        path for path in trees if trees.isdisjoint(ancestors(path)) and not os.path.islink(path)
    )


def _freeze(path: bytes) -> None:
    call("mount", path, path, None, _BIND | _RECURSIVE, None)
    change = struct.pack("QQQQ", _READ_ONLY, 0, 0, 0)
    call("syscall", _MOUNT_SETATTR, _AT_FDCWD, path, _AT_RECURSIVE, change, len(change))


def _unshare() -> None:
    try:
        call("unshare", _NEW_MOUNTS)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        call("unshare", _NEW_MOUNTS | _NEW_USERS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    call("mount", None, b"/", None, _SLAVE | _RECURSIVE, None)  # Ours must not reach the machine.
