"""This module confines the calling process with Landlock. It needs Linux, but not root."""

from __future__ import annotations

import ctypes
import errno
import os
import stat
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

HIDE, READ, WRITE = range(3)

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_RIGHTS_SINCE_ABI = {1: (1 << 13) - 1, 2: 1 << 13, 3: _TRUNCATE, 5: _IOCTL_DEV, 9: _RESOLVE_UNIX}
_SCOPE_SOCKETS_AND_SIGNALS = 3
_PR_SET_SECCOMP, _PR_SET_SECUREBITS, _PR_SET_NO_NEW_PRIVS = 22, 28, 38
_SECBIT_NOROOT = 1
# For each machine: its audit architecture, and the number of the `socket` system call.
_SOCKET_CALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_libc = ctypes.CDLL(None, use_errno=True)


def confine(
    *,
    write: Sequence[str],
    read: Sequence[str] = (),
    hide: Sequence[str] = (),
    network: bool = True,
) -> None:
    """Let this thread, and what it starts, write only to `write` and read everything but `hide`.

    The most specific path wins. Names in hidden folders stay visible; contents do not. Landlock can
    only grant whole trees, so a writable folder with a hidden or read-only path below it takes no
    new entries of its own. Raises OSError where Landlock is unavailable.
    """
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, "Landlock needs Linux")
    abi = landlock_abi()
    handled = sum(rights for since, rights in _RIGHTS_SINCE_ABI.items() if abi >= since)
    ruleset = _ruleset(abi, handled)
    try:
        levels = access_levels(write, read, hide)
        # Listing is allowed everywhere, or a nested call could not find what to grant.
        _allow(ruleset, ["/"], _READ_DIR)
        _allow(ruleset, whole_trees(levels, READ), _EXECUTE | _READ_FILE)
        _allow(ruleset, whole_trees(levels, WRITE), handled)
        call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        enter(ruleset)
    finally:
        os.close(ruleset)
    _drop_capabilities()
    if not network:
        _forbid_network_sockets()


def signal_ruleset() -> int:
    """Return a ruleset that restricts no file.

    A process that has entered it cannot signal or trace the processes outside it.
    """
    abi = landlock_abi()
    handled = _RIGHTS_SINCE_ABI[min(abi, 2)]  # Renaming is denied wherever it is not granted.
    ruleset = _ruleset(abi, handled)
    _allow(ruleset, ["/"], handled)
    return ruleset


def enter(ruleset: int) -> None:
    """Put this thread, and what it starts, under `ruleset` for good."""
    call("syscall", _RESTRICT_SELF, ruleset, 0)


def _ruleset(abi: int, handled: int) -> int:
    attributes = struct.pack("QQQ", handled, 0, _SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    return call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)


def landlock_abi() -> int:
    """Return the kernel's version of Landlock, or raise OSError if it has none."""
    return call("syscall", _CREATE_RULESET, None, 0, 1)


def access_levels(write: Iterable[str], read: Iterable[str], hide: Iterable[str]) -> dict[str, int]:
    """Return HIDE, READ or WRITE for each real path, parents first.

    If one path is named several times, hide beats write, and write beats read.
    """
    levels = {"/": READ}
    for level, paths in ((READ, read), (WRITE, write), (HIDE, hide)):
        levels.update((os.path.realpath(path), level) for path in paths)
    return dict(sorted(levels.items()))


def ancestors(path: str) -> Iterator[str]:
    """Yield the folders above the absolute `path`, the nearest first."""
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call a function of the C library and return its result, or raise OSError if it fails."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def whole_trees(levels: dict[str, int], level: int) -> Iterator[str]:
    """Yield the largest trees in which everything has at least `level`."""
    mixed = {above for path in levels if levels[path] < level for above in ancestors(path)}
    pending = [path for path in levels if levels[path] >= level]
    while pending:
        path = pending.pop()
        if path in mixed:
            pending += [child for child in _children(path) if child not in levels]
        else:
            yield path


def _children(folder: str) -> list[str]:
    try:
        return [folder.rstrip("/") + "/" + name for name in os.listdir(folder)]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _allow(ruleset: int, paths: Iterable[str], rights: int) -> None:
    for path in paths:
        try:
            # A link must not grant its target, which may be hidden.
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue  # What we cannot reach needs no rule.
        try:
            is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
            rule = struct.pack("=Qi", rights if is_folder else rights & _FILE_RIGHTS, descriptor)
            call("syscall", _ADD_RULE, ruleset, 1, rule, 0)
        except OSError as error:
            if error.errno != errno.EBADFD:  # Pipes and namespaces take no rules.
                raise
        finally:
            os.close(descriptor)


def _drop_capabilities() -> None:
    """Drop root's rights. With no-new-privileges set, starting a program does not restore them."""
    # Otherwise each program that root starts counts as privileged, and loses its `personality`.
    with suppress(PermissionError):  # only root may, and only root needs it
        call("prctl", _PR_SET_SECUREBITS, _SECBIT_NOROOT, 0, 0, 0)
    version_3 = 0x20080522
    call("capset", struct.pack("Ii", version_3, 0), bytes(24))


def _forbid_network_sockets() -> None:
    """Refuse network sockets with seccomp, since Landlock knows only TCP and, lately, UDP."""
    machine = os.uname().machine
    if machine not in _SOCKET_CALLS:
        raise OSError(errno.ENOSYS, f"the network cannot be turned off on {machine}")
    architecture, socket_call = _SOCKET_CALLS[machine]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    steps = [  # operation, steps to skip if true, if false, operand
        (load, 0, 0, 4),
        (if_equal, 0, 7, architecture),
        (load, 0, 0, 0),
        (if_at_least, 5, 0, 0x40000000),  # the x32 calls
        (if_equal, 4, 0, 425),  # io_uring_setup: a ring can open sockets too
        (if_equal, 0, 4, socket_call),
        (load, 0, 0, 16),
        (if_equal, 2, 0, 1),  # AF_UNIX
        (if_equal, 1, 0, 16),  # AF_NETLINK
        (answer, 0, 0, 0x00050000 | errno.EACCES),
        (answer, 0, 0, 0x7FFF0000),  # allowed
    ]
    add_seccomp_filter(steps)


def add_seccomp_filter(steps: list[tuple[int, int, int, int]]) -> None:
    """Filter this thread's system calls with the BPF program `steps`, or raise OSError."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    call("prctl", _PR_SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)
