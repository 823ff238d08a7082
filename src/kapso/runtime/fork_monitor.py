"""This monitor looks after a fork server: a command that starts once and forks for each run.

The server's standard input is a socket, to which it writes "ready". For each run, one at a time,
it gets three streams and the variables to change. It answers with its fork's process id, and later
with the fork's wait status. Forks inherit the server's confinement and its scratch folder.
`kapso_referee.forkserver` is such a server.
"""

import os
import select
import signal
import socket
import time
from dataclasses import replace

from kapso.runtime import monitor, process_tree
from kapso.runtime.monitor import Child, CommandSpec, Exit, Monitor
from kapso.runtime.scratch import FolderSnapshot

_ANSWER_SECONDS = 10


def run(link: socket.socket, streams: list[int], control: socket.socket) -> None:
    """Start the server that arrives on `link`, and then run a fork for each message on `control`.

    The messages are those that the supervisor takes. The server ends when `control` closes, or when
    a run leaves it unfit for the next one.
    """
    spec = monitor.receive(link)
    with monitor.cleaning_up(spec) as sigchld:
        server, snapshot, outcome = _start(spec, link, streams, sigchld)
        while server:
            monitor.reply(link, outcome)
            if not (descriptors := socket.recv_fds(control, 1, 4)[1]):
                return
            link = socket.socket(fileno=descriptors[0])
            outcome = server.run_fork(monitor.receive(link), link, descriptors[1:], sigchld)
            if isinstance(outcome, str) or not server.kill_leftovers():
                break
            if snapshot:
                snapshot.restore()
    monitor.reply(link, outcome)


def _start(
    spec: CommandSpec, link: socket.socket, streams: list[int], sigchld: int
) -> tuple["_ServerProcess | None", FolderSnapshot | None, Exit | str]:
    """Return the server once it is ready, its scratch folder's content, and the engine's reply.

    There is no server if it fails, or if it has started processes, which its forks would lack.
    """
    channel, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    channel.settimeout(_ANSWER_SECONDS)
    os.close(streams[0])
    try:
        child = monitor.start(spec, [far_end.detach(), *streams[1:]])
        server = _ServerProcess(child.pid, child.started, channel)
        ended = Monitor(spec, server).wait(link, sigchld)
        if ended.status or not server.is_alone():
            return None, None, replace(ended, status=ended.status or 1)
        return server, spec["scratch"] and FolderSnapshot(spec["scratch"]["path"]), ended
    except OSError as error:
        return None, None, str(error)


class _ReportedChild(Child):
    """A process whose status the fork server reports on `channel`."""

    def __init__(self, pid: int, started: float, channel: socket.socket) -> None:
        super().__init__(pid, started)
        self._channel = channel
        self.wakeups = [channel.fileno()]

    def _has_message(self) -> bool:
        return bool(select.select(self.wakeups, [], [], 0)[0])


class _ServerProcess(_ReportedChild):
    def status(self) -> int | None:
        """Return 0 once the server is ready, 1 if it has failed, and None until then."""
        if not self._has_message():
            return None
        return 0 if self._channel.recv(16) == b"ready" else 1

    def run_fork(
        self, spec: CommandSpec, link: socket.socket, streams: list[int], sigchld: int
    ) -> Exit | str:
        """Have the server fork, and return how the fork ended or why there was none."""
        started = time.monotonic()
        changes = "".join(f"{name}={value}\0" for name, value in spec["env"].items())
        try:
            socket.send_fds(self._channel, [os.fsencode(changes) + b"."], streams)
            fork = _Fork(int(self._channel.recv(16)), started, self._channel)
        except (OSError, ValueError):
            return "the process that it should fork from is gone"
        finally:
            for stream in streams:
                os.close(stream)
        spec["processes"] += 1  # The server does not count.
        ended = Monitor(spec, fork).wait(link, sigchld)
        process_tree.send([-fork.pid], signal.SIGKILL)
        process_tree.send([self.pid], signal.SIGCONT)  # A run can end while the server is paused.
        if ended.overrun:
            process_tree.send([fork.pid], signal.SIGKILL)
            select.select(fork.wakeups, [], [], _ANSWER_SECONDS)
            fork.status()  # Read it, or the next run would take it for its process id.
        return ended

    def is_alone(self) -> bool:
        return process_tree.descendants() == [self.pid]

    def kill_leftovers(self) -> bool:
        """Kill the processes that a run left. Return False if the server must end as well."""
        if self.is_alone():
            return True
        process_tree.kill_all(spared=[self.pid])
        return self.is_alone()


class _Fork(_ReportedChild):
    def status(self) -> int | None:
        if self._has_message():
            if message := self._channel.recv(16):
                return os.waitstatus_to_exitcode(int(message))
            self.wakeups = []  # The server has died, which makes the fork our own child.
        status = super().status()
        is_lost = status is None and not self.wakeups and self.pid not in process_tree.descendants()
        return -signal.SIGKILL if is_lost else status
