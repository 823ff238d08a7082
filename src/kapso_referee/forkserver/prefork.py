"""A warm process for the first call of `candidate()`.

It is forked before the evaluator has been read, so it has none of the evaluator's memory.
"""

from __future__ import annotations

import _socket
import ctypes
import marshal
import os
import signal
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from kapso_referee import host, launcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from kapso_referee.guard.guard_state import Scene

_DESCRIPTORS = struct.Struct("3i")
_MAX_REQUEST_BYTES = 1 << 18


def fork(scene: Scene, reseed: Callable[[], None]) -> None:
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    pid = os.fork()
    if pid == 0:
        ours.close()
        scene.stand_down()
        reseed()
        _wait(theirs)
    theirs.close()
    launcher.spares[os.getpid()] = Spare(pid, ours)


class Spare:
    """The evaluator's end, with what `launch` uses of a `Popen`."""

    def __init__(self, pid: int, channel: _socket.socket) -> None:
        self.pid, self._channel = pid, channel

    def start(self, ends: tuple[int, ...], env: dict[str, str], folder: str) -> Spare | None:
        """Gives it the two pipes of its link, and its log. None if it is gone."""
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _DESCRIPTORS.pack(*ends))
        try:
            self._channel.sendmsg([marshal.dumps((env, folder))], [rights])
        except OSError:
            return None
        finally:
            self._channel.close()
        return self

    def wait(self, seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        with suppress(ChildProcessError):
            while not os.waitpid(self.pid, os.WNOHANG)[0]:
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired(launcher.HOST, seconds)
                time.sleep(0.001)

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)


def _wait(channel: _socket.socket) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1, 2):  # Descriptor 1 is the evaluator's report.
        os.dup2(nothing, number)
    os.close(nothing)
    os.close(9)
    request, extra, _, _ = channel.recvmsg(
        _MAX_REQUEST_BYTES, _socket.CMSG_SPACE(_DESCRIPTORS.size)
    )
    channel.close()
    if not request:
        os._exit(0)
    read, write, log = _DESCRIPTORS.unpack(extra[0][2])
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    _settle(*marshal.loads(request))
    try:
        host.serve(read, write)
    finally:
        ctypes.pythonapi.Py_Exit(0)  # Returning would run the evaluator in this process.


def _settle(env: dict[str, str], folder: str) -> None:
    for name in os.environ.keys() - env.keys():
        del os.environ[name]
    os.environ.update(env)
    os.chdir(folder)
    tempfile.tempdir = None
    sys.argv[:] = [launcher.HOST]
    sys.stdout = sys.__stdout__
