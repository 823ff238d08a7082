"""This module forks the process for the first call of `candidate()` ahead of time.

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
from kapso_referee.guard.guard_state import ENGINE_LOG, GuardState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


_DESCRIPTORS = struct.Struct("3i")
_MAX_REQUEST_BYTES = 1 << 18


def fork(state: GuardState, reseed: Callable[[], None]) -> None:
    """Fork a process that waits to host a candidate, and offer it to the launcher."""
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    pid = os.fork()
    if pid == 0:
        ours.close()
        state.disable()
        reseed()
        _host_on_request(theirs)
    theirs.close()
    launcher.preforked[os.getpid()] = PreforkedHost(pid, ours).start


class PreforkedHost:
    """The evaluator's handle on that process, with the methods of a `Popen` that it needs."""

    def __init__(self, pid: int, channel: _socket.socket) -> None:
        self.pid, self._channel = pid, channel

    def start(
        self, ends: tuple[int, ...], env: dict[str, str], folder: str
    ) -> PreforkedHost | None:
        """Send the process its channel's two pipes and its log. Return None if it is gone."""
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _DESCRIPTORS.pack(*ends))
        try:
            self._channel.sendmsg([marshal.dumps((env, folder))], [rights])
        except OSError:
            return None
        finally:
            self._channel.close()
        return self

    def wait(self, seconds: float = float("inf")) -> None:
        """Wait until the process ends, or raise `subprocess.TimeoutExpired`."""
        deadline = time.monotonic() + seconds
        with suppress(ChildProcessError):
            while not os.waitpid(self.pid, os.WNOHANG)[0]:
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired(launcher.HOST, seconds)
                time.sleep(0.001)

    def kill(self) -> None:
        """Kill the process."""
        os.kill(self.pid, signal.SIGKILL)


def _host_on_request(channel: _socket.socket) -> None:
    """Wait for `PreforkedHost.start`, and then serve as the host. This never returns."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1, 2):  # Descriptor 1 is the evaluator's report.
        os.dup2(nothing, number)
    os.close(nothing)
    os.close(ENGINE_LOG)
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
    _take_environment(*marshal.loads(request))
    try:
        host.serve(read, write)
    finally:
        ctypes.pythonapi.Py_Exit(0)  # Returning would run the evaluator in this process.


def _take_environment(env: dict[str, str], folder: str) -> None:
    """Make this process look like a host that was started with `env` in `folder`."""
    for name in os.environ.keys() - env.keys():
        del os.environ[name]
    os.environ.update(env)
    os.chdir(folder)
    tempfile.tempdir = None
    sys.argv[:] = [launcher.HOST]
    sys.stdout = sys.__stdout__
