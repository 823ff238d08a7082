"""The keeper of a command that starts once and then forks for each run, one run at a time.

The command's standard input is a socket. It says "ready" there. For each run it gets three streams
and the variables to change, and answers with its fork's process id and then with the exit status.
`kapso_referee.forkserver` is such a command. Forks inherit its confinement and its scratch folder.
"""

import os
import select
import signal
import socket
import time

from kapso.runtime import monitor, process_tree
from kapso.runtime.monitor import Child, Report, Request
from kapso.runtime.scratch import Snapshot

_PATIENCE_SECONDS = 10


def keep(link: socket.socket, streams: list[int], control: socket.socket) -> None:
    """Reports on the start to `link`, and then serves `control` as the warden serves the engine."""
    request = monitor.receive(link)
    with monitor.custody(request) as finished:
        origin, report = _start(request, link, streams, finished)
        while origin:
            monitor.send(link, report)
            if not (descriptors := socket.recv_fds(control, 1, 4)[1]):
                return
            link = socket.socket(fileno=descriptors[0])
            report = origin.run(monitor.receive(link), link, descriptors[1:], finished)
            if "error" in report or not origin.clear_up():
                break
    monitor.send(link, report)


def _start(
    request: Request, link: socket.socket, streams: list[int], finished: int
) -> tuple["_Origin | None", Report]:
    channel, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    channel.settimeout(_PATIENCE_SECONDS)
    os.close(streams[0])
    try:
        origin = _Origin(*monitor.start(request, [far_end.detach(), *streams[1:]]), channel)
        report = monitor.Watch(request, origin).until_the_end(link, finished)
        if report["status"] or not origin.is_alone():
            return None, report | {"status": report["status"] or 1}
        origin.scratch = request["scratch"] and Snapshot(request["scratch"]["path"])
    except OSError as error:
        return None, {"error": str(error)}
    return origin, report


class _Origin(Child):
    def __init__(self, pid: int, started: float, channel: socket.socket) -> None:
        super().__init__(pid, started)
        self._channel = channel
        self.news = [channel.fileno()]
        self.scratch: Snapshot | None = None

    def status(self) -> int | None:
        """Zero once it is ready."""
        if not _has_news(self._channel):
            return None
        return 0 if self._channel.recv(16) == b"ready" else 1

    def run(
        self, request: Request, link: socket.socket, streams: list[int], finished: int
    ) -> Report:
        started = time.monotonic()
        changes = "".join(f"{name}={value}\0" for name, value in request["env"].items())
        try:
            socket.send_fds(self._channel, [os.fsencode(changes) + b"."], streams)
            fork = _Fork(int(self._channel.recv(16)), started, self._channel)
        except (OSError, ValueError):
            return {"error": "the process that it should fork from is gone"}
        finally:
            for stream in streams:
                os.close(stream)
        request["processes"] += 1  # this one
        report = monitor.Watch(request, fork).until_the_end(link, finished)
        process_tree.send([-fork.pid], signal.SIGKILL)
        process_tree.send([self.pid], signal.SIGCONT)  # A run can end while it is paused.
        if "overrun" in report:
            process_tree.send([fork.pid], signal.SIGKILL)
            select.select(fork.news, [], [], _PATIENCE_SECONDS)
            fork.status()
        return report

    def is_alone(self) -> bool:
        return process_tree.descendants() == [self.pid]

    def clear_up(self) -> bool:
        """Removes what a run left behind. False if that takes ending this process too."""
        if not self.is_alone():
            process_tree.end(spared=[self.pid])
            if not self.is_alone():
                return False
        if self.scratch:
            self.scratch.restore()
        return True


class _Fork(Child):
    def __init__(self, pid: int, started: float, channel: socket.socket) -> None:
        super().__init__(pid, started)
        self._channel = channel
        self.news = [channel.fileno()]

    def status(self) -> int | None:
        if self.news and _has_news(self._channel):
            if told := self._channel.recv(16):
                return os.waitstatus_to_exitcode(int(told))
            self.news = []  # Its parent has died, which makes it our own child.
        status = super().status()
        is_lost = status is None and not self.news and self.pid not in process_tree.descendants()
        return -signal.SIGKILL if is_lost else status


def _has_news(channel: socket.socket) -> bool:
    return bool(select.select([channel], [], [], 0)[0])
