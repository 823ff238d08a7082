"""The tracer runs a command, in any language, and records each path that its processes use.

A seccomp filter stops them at the system calls that take a path, and `ptrace` reads the call and
its result. Where that is unavailable, the command runs all the same and the record is incomplete.
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import signal
import struct
import sys
from contextlib import suppress

from kapso_referee.confine import add_seccomp_filter, call
from kapso_referee.guard.lookups import MESSAGE, TRACED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, NoReturn

_MAX_RECORDS = 200_000

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# For each system call: its numbers on those two machines, its kind of access, and for each of its
# paths the positions of two arguments, the folder's descriptor and the name.
_CALLS: dict[str, tuple[tuple[int | None, int | None], str, list[tuple[int | None, int | None]]]]
_CALLS = {
    "open": ((2, None), "open", [(None, 0)]),
    "openat": ((257, 56), "open", [(0, 1)]),
    "openat2": ((437, 437), "read", [(0, 1)]),
    "execve": ((59, 221), "read", [(None, 0)]),
    "execveat": ((322, 281), "read", [(0, 1)]),
    "getdents": ((78, None), "list", [(0, None)]),
    "getdents64": ((217, 61), "list", [(0, None)]),
    "stat": ((4, None), "look", [(None, 0)]),
    "lstat": ((6, None), "look", [(None, 0)]),
    "newfstatat": ((262, 79), "look", [(0, 1)]),
    "statx": ((332, 291), "look", [(0, 1)]),
    "access": ((21, None), "look", [(None, 0)]),
    "faccessat": ((269, 48), "look", [(0, 1)]),
    "faccessat2": ((439, 439), "look", [(0, 1)]),
    "readlink": ((89, None), "look", [(None, 0)]),
    "readlinkat": ((267, 78), "look", [(0, 1)]),
    "chdir": ((80, 49), "look", [(None, 0)]),
    "creat": ((85, None), "write", [(None, 0)]),
    "truncate": ((76, 45), "write", [(None, 0)]),
    "chmod": ((90, None), "write", [(None, 0)]),
    "fchmodat": ((268, 53), "write", [(0, 1)]),
    "mkdir": ((83, None), "write", [(None, 0)]),
    "mkdirat": ((258, 34), "write", [(0, 1)]),
    "rmdir": ((84, None), "write", [(None, 0)]),
    "unlink": ((87, None), "write", [(None, 0)]),
    "unlinkat": ((263, 35), "write", [(0, 1)]),
    "symlink": ((88, None), "write", [(None, 1)]),
    "symlinkat": ((266, 36), "write", [(1, 2)]),
    "link": ((86, None), "write", [(None, 0), (None, 1)]),
    "linkat": ((265, 37), "write", [(0, 1), (2, 3)]),
    "rename": ((82, None), "write", [(None, 0), (None, 1)]),
    "renameat": ((264, 38), "write", [(0, 1), (2, 3)]),
    "renameat2": ((316, 276), "write", [(0, 1), (2, 3)]),
    # A server or a ring can open files on the command's behalf, out of sight.
    "connect": ((42, 203), "delegate", []),
    "io_uring_setup": ((425, 425), "delegate", []),
}
_CONTINUE, _TO_SYSCALL, _SEIZE, _SYSCALL_INFO = 7, 24, 0x4206, 0x420E
_OPTIONS = 0x10009F  # Follow forks, threads, exec and seccomp; mark system calls; die with us.
_SECCOMP_EVENT, _SYSCALL_STOP, _ALL_THREADS = 7, signal.SIGTRAP | 0x80, 0x40000000
_AT_FDCWD, _PATH_MAX = -100, 4096


def main(record: str, *argv: str) -> NoReturn:
    """Run `argv`, and end as it ends.

    `record` gets a line of JSON for the home folder, one for each distinct request, and last the
    word `complete` if nothing was missed.
    """
    machine = _ARCHITECTURES.get(os.uname().machine) if sys.platform == "linux" else None
    if machine is None:
        _execute(argv)
    column, architecture = machine
    calls = {number: name for name, row in _CALLS.items() if (number := row[0][column])}
    child = _start(argv, architecture, list(calls))
    with open(record, "w") as file:
        print(json.dumps(["home", *_named_and_real(os.environ.get("HOME", "")), 0]), file=file)
        status = _Tracer(file, architecture, calls).follow(child)
    if os.WIFSIGNALED(status):
        if os.WTERMSIG(status) != signal.SIGKILL:
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    sys.exit(os.WEXITSTATUS(status))


def _start(argv: tuple[str, ...], architecture: int, numbers: list[int]) -> int:
    """Fork the command, attach to it as its tracer if that is allowed, and return its id."""
    readable, writable = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(writable)
        if os.read(readable, 1):  # Without a tracer, the filter would make those calls fail.
            _stop_at(architecture, numbers)
        _execute(argv)
    try:
        call("ptrace", _SEIZE, child, 0, _OPTIONS)
        os.write(writable, b".")
    except OSError:
        pass  # It is forbidden here, or another tracer came first.
    os.close(writable)
    return child


def _execute(argv: tuple[str, ...]) -> NoReturn:
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and so by its children
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(argv[0], argv, {**os.environ, TRACED: "1"})


def _stop_at(architecture: int, numbers: list[int]) -> None:
    """Make this process stop for its tracer at each system call in `numbers`."""
    load, if_equal, answer = 0x20, 0x15, 0x06
    steps = [  # operation, steps to skip if true, if false, operand
        (load, 0, 0, 4),
        (if_equal, 0, len(numbers) + 2, architecture),
        (load, 0, 0, 0),
        *((if_equal, len(numbers) - index, 0, number) for index, number in enumerate(numbers)),
        (answer, 0, 0, 0x7FFF0000),  # allowed
        (answer, 0, 0, 0x7FF00000),  # traced
    ]
    with suppress(OSError):  # Nothing is recorded then, which leaves the record incomplete.
        add_seccomp_filter(steps)


class _Tracer:
    def __init__(self, file: IO[str], architecture: int, calls: dict[int, str]) -> None:
        self._file, self._architecture, self._calls = file, architecture, calls
        self._pending: dict[int, list[tuple[str, str]]] = {}
        """For each thread that is inside a system call, the kinds and paths that it asked for."""
        self._importing: set[int] = set()
        self._seen: set[tuple[str, str, int]] = set()
        self._missed = False

    def follow(self, child: int) -> int:
        """Record until `child` ends, and return its wait status."""
        while True:
            thread, status = os.waitpid(-1, _ALL_THREADS)
            if os.WIFSTOPPED(status):
                self._resume(thread, status)
            elif thread == child:
                break
        for thread in list(self._pending):
            self._record(thread, 0)
        if self._seen and not self._missed:
            print("complete", file=self._file)
        return status

    def _resume(self, thread: int, status: int) -> None:
        """Note why `thread` has stopped, and let it go on."""
        event, stop = status >> 16, os.WSTOPSIG(status)
        try:
            if event == _SECCOMP_EVENT:
                self._enter(thread)
            elif stop == _SYSCALL_STOP:
                (result,) = struct.unpack_from("q", _syscall_info(thread), 24)
                self._record(thread, max(0, -result))
        except (OSError, OverflowError):
            self._missed = True
        step = _TO_SYSCALL if thread in self._pending else _CONTINUE
        try:
            call("ptrace", step, thread, 0, 0 if event or stop == _SYSCALL_STOP else stop)
        except ProcessLookupError:
            self._record(thread, 0)  # It was killed meanwhile.

    def _enter(self, thread: int) -> None:
        """Note what the system call that `thread` is entering asks for."""
        architecture, number, *arguments = struct.unpack_from("4xI16x7Q", _syscall_info(thread))
        if architecture != self._architecture or number not in self._calls:
            self._missed = True
            return
        _, kind, places = _CALLS[self._calls[number]]
        if kind == "open":
            kind = _kind_of_open(arguments[(places[0][1] or 0) + 1])
        if kind == "list" and thread in self._importing:
            return
        paths = [_path(thread, arguments, *place) for place in places] or [""]
        if not paths[0].startswith(MESSAGE):
            self._pending[thread] = [(kind, path) for path in paths]
            return
        topic, _, text = paths[0][len(MESSAGE) :].partition("/")
        if topic == "importing":
            self._importing.add(thread)
        elif topic == "imported":
            self._importing.discard(thread)
        else:
            self._pending[thread] = [(topic, text)]

    def _record(self, thread: int, error: int) -> None:
        """Write down the call that `thread` has finished, unless the same one is on record."""
        for kind, path in self._pending.pop(thread, []):
            if kind == "delegate":
                self._missed |= error in (0, errno.EINPROGRESS)
            elif len(self._seen) >= _MAX_RECORDS:
                self._missed = True
            elif path and (kind, path, error) not in self._seen:
                self._seen.add((kind, path, error))
                print(json.dumps([kind, *_named_and_real(path), error]), file=self._file)


def _syscall_info(thread: int) -> bytes:
    buffer = ctypes.create_string_buffer(88)
    call("ptrace", _SYSCALL_INFO, thread, len(buffer), ctypes.addressof(buffer))
    return buffer.raw


def _kind_of_open(flags: int) -> str:
    if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        return "write"
    return "look" if flags & (os.O_DIRECTORY | os.O_PATH) else "read"


def _path(thread: int, arguments: list[int], folder: int | None, name: int | None) -> str:
    """Return the absolute path that a call names, or nothing if it asks about an open file."""
    text = "." if name is None else _text(thread, arguments[name])
    if not text or text.startswith("/"):
        return text
    descriptor = _AT_FDCWD if folder is None else ctypes.c_int(arguments[folder]).value
    link = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
    return os.path.join(os.readlink(f"/proc/{thread}/{link}"), text)


def _text(thread: int, address: int) -> str:
    """Read the C string at `address` in the thread's memory."""
    if not address:
        return ""
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0])


def _named_and_real(path: str) -> tuple[str, str]:
    if not path.startswith("/"):
        return path, path
    try:
        return os.path.normpath(path), os.path.realpath(path)
    except OSError:  # a link in /proc that is not ours to read
        return os.path.normpath(path), os.path.normpath(path)
