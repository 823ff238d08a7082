"""This module confines a process just before it becomes a command.

Linux uses Landlock and macOS uses `sandbox-exec`. Landlock does not protect files' modes, times and
names, so where the system allows a mount namespace, read-only mounts are a second layer.
"""

import json
import os
import struct
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import TypedDict

from kapso_referee.confine import (
    HIDE,
    READ,
    WRITE,
    access_levels,
    ancestors,
    call,
    confine,
    whole_trees,
)

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _BIND, _RECURSIVE, _SLAVE = 1, 0x1000, 0x4000, 0x80000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000
_KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus")
_MAX_MOUNTS_IN_A_FOLDER = 256  # A folder with more entries would cost too many mounts.


class Confinement(TypedDict):
    """The paths that a command may use, and whether it may use the network.

    Everything is readable but `hide`, and only `write` is writable. The longest path wins.
    """

    write: list[str]
    read: list[str]
    hide: list[str]
    network: bool


def enter(confinement: Confinement | None, argv: list[str]) -> list[str]:
    """Confine this process, or wrap `argv` in a program that will. Return what to execute."""
    if confinement is None:
        return argv
    if sys.platform == "darwin":
        return ["/usr/bin/sandbox-exec", "-p", macos_profile(confinement), *argv]
    if has_mount_namespaces():
        _restrict_mounts(confinement)
    try:
        confine(**confinement)
    except OSError as error:
        raise OSError(f"this system cannot confine it with Landlock ({error.strerror})") from None
    return argv


def macos_profile(confinement: Confinement) -> str:
    """Return the rules as a profile for `sandbox-exec`, where the last match wins."""
    rules = {
        HIDE: "(deny file-read-data file-write* {0})",
        READ: "(allow file-read-data {0}) (deny file-write* {0})",
        WRITE: "(allow file-read-data file-write* {0}) (allow network* (local unix-socket {0})"
        " (remote unix-socket {0}))",
    }
    lines = ["(version 1)", "(allow default)", "(deny signal network* file-link appleevent-send)"]
    lines.append("(allow signal (target same-sandbox))")
    levels = access_levels(confinement["write"], confinement["read"], confinement["hide"])
    for path, level in levels.items():
        lines.append(rules[level].format(f"(subpath {json.dumps(path, ensure_ascii=False)})"))
    lines.append('(allow file-read-data file-write* (regex #"^/dev/(ttys[0-9]+|fd/[0-9]+)$"))')
    if confinement["network"]:
        lines.append("(allow network* (local ip) (remote ip))")
        lines.append('(allow network-outbound (literal "/private/var/run/mDNSResponder"))')
    return "\n".join(lines)


@cache
def has_mount_namespaces() -> bool:
    """Return whether this process could have a mount namespace of its own.

    A fork tries it, since some systems refuse halfway, which leaves the process without a user.
    """
    pid = os.fork()
    if pid == 0:
        try:
            _unshare()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def _restrict_mounts(confinement: Confinement) -> None:
    """Mount what is not writable read-only, and cover the hidden folders that are not in use."""
    write, read = confinement["write"], confinement["read"]
    levels = access_levels(write, read, confinement["hide"])
    _unshare()
    for path in (*_read_only_trees(levels), *_KERNEL_SETTINGS):
        with suppress(OSError):  # gone since, or closed to us anyway
            _mount_read_only(os.fsencode(path))
    allowed = [*write, *read, *(path for path in levels if levels[path] != HIDE)]
    in_use = {above for path in allowed for above in ancestors(path)}
    for path in levels.keys() - in_use:
        if levels[path] == HIDE:
            with suppress(OSError):  # gone since, or a file
                call("mount", b"none", os.fsencode(path), b"tmpfs", _READ_ONLY, b"mode=0111")


def _read_only_trees(levels: dict[str, int]) -> Iterator[str]:
    """Return the largest trees that contain no writable path.

    Making the root read-only and mounting the writable paths anew would be simpler. But it would
    break `os.replace` from the temporary folder into the worktree, since files cannot be renamed
    between mounts.
    """
    rules = {path: READ if level < WRITE else HIDE for path, level in levels.items()}
    rules = {path: level for path, level in rules.items() if not path.startswith("/dev/")}
    trees = set(whole_trees(rules | {"/dev": HIDE, "/proc": HIDE}, READ))
    counts = Counter(map(os.path.dirname, trees))
    trees = {
        path
        for path in trees
        if path in levels or counts[os.path.dirname(path)] <= _MAX_MOUNTS_IN_A_FOLDER
    }
    return (
        path for path in trees if trees.isdisjoint(ancestors(path)) and not os.path.islink(path)
    )


def _mount_read_only(path: bytes) -> None:
    call("mount", path, path, None, _BIND | _RECURSIVE, None)
    change = struct.pack("QQQQ", _READ_ONLY, 0, 0, 0)
    call("syscall", _MOUNT_SETATTR, _AT_FDCWD, path, _AT_RECURSIVE, change, len(change))


def _unshare() -> None:
    """Enter a new mount namespace, and a user namespace too if that is the only way to get one."""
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
