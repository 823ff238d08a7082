"""The parent of one command: starts it, holds it to its limits, and ends its whole tree.

Its link to the engine carries one line of JSON in (a `Request`), then HUSH and RESUME bytes. Each
HUSH is echoed, and a `Report` goes out last. A closed link ends the command.
"""

import json
import os
import select
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, TypedDict

from kapso.runtime import confinement, process_tree
from kapso.runtime.scratch import Scratch, furnish, remove_folder

HUSH, RESUME = b"h", b"r"
_POLL_SECONDS = 0.1
_BUSY_SHARE = 0.15  # of one core


class Request(TypedDict):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    seconds: float | None
    memory_mb: int
    processes: int
    confinement: confinement.Confinement | None
    scratch: Scratch | None


class Report(TypedDict, total=False):
    error: str
    status: int
    seconds: float
    overrun: str
    timed_out: bool


class Child:
    """The first process of a command, and the moment at which it began."""

    def __init__(self, pid: int, started: float) -> None:
        self.pid, self.started = pid, started
        self.news: list[int] = []
        """Further descriptors that become readable when `status` may have changed."""

    def status(self) -> int | None:
        return process_tree.reap().get(self.pid)


def keep(link: socket.socket, streams: list[int]) -> None:
    request = receive(link)
    with custody(request) as finished:
        report = _run(request, link, streams, finished)
    send(link, report)


@contextmanager
def custody(request: Request) -> Iterator[int]:
    """Leaves nothing of the command. Yields a descriptor that tells when a child finishes."""
    process_tree.adopt_orphans()
    try:
        yield process_tree.watch_children()
    finally:
        process_tree.end()
        if request["scratch"]:
            remove_folder(request["scratch"]["path"])


def send(link: socket.socket, report: Report) -> None:
    with link:
        link.sendall(json.dumps(report).encode())


def receive(link: socket.socket) -> Request:
    line = b""
    while not line.endswith(b"\n"):
        ahead = link.recv(1 << 16, socket.MSG_PEEK)
        if not ahead:
            raise ConnectionError
        line += link.recv(ahead.find(b"\n") + 1 or len(ahead))
    request: Request = json.loads(line)
    return request


def _run(request: Request, link: socket.socket, streams: list[int], finished: int) -> Report:
    try:
        child = Child(*start(request, streams))
    except OSError as error:
        return {"error": str(error)}
    try:
        return Watch(request, child).until_the_end(link, finished)
    finally:
        process_tree.send(
            [-child.pid], signal.SIGKILL
        )  # Without a subreaper, orphans are only there.


def start(request: Request, streams: list[int]) -> tuple[int, float]:
    """The command's process id and the moment at which it began."""
    if request["scratch"]:
        furnish(request["scratch"])
    readable, writable = os.pipe()
    pid = os.fork()
    if pid == 0:
        _become(request, streams, writable)
    for descriptor in (writable, *streams):
        os.close(descriptor)
    with open(readable, errors="replace") as news:
        started, _, error = news.read().partition("!")
    if error or not started:
        raise OSError(error or "it was killed while it started")
    return pid, float(started)


def _become(request: Request, streams: list[int], news: int) -> NoReturn:
    """Replaces this process with the command. Tells `news` the time, or "!" and what failed."""
    try:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.closerange(3, news)
        os.closerange(news + 1, 256)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and so by its children
            signal.signal(ignored, signal.SIG_DFL)
        with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")  # When the machine runs out, the engine is not the one to die.
        os.chdir(request["cwd"])
        argv = confinement.enter(request["confinement"], request["argv"])
        os.write(news, str(time.monotonic()).encode())
        _execute(argv, request["env"])
    except (OSError, ValueError) as error:
        os.write(news, f"!{error}".encode(errors="replace"))
    finally:
        os._exit(127)


def _execute(argv: list[str], env: dict[str, str]) -> NoReturn:
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        raise OSError(error.strerror) from None  # Its file name is just the last one tried.


class Watch:
    """Follows a running command. Its clock stands still while it is paused."""

    def __init__(self, request: Request, child: Child) -> None:
        self._request, self._child = request, child
        self._pid, self._started = child.pid, child.started
        self._hushed = self._busy = False
        self._paused_at: float | None = None
        self._polled_at, self._cpu_seconds = child.started, 0.0

    def until_the_end(self, link: socket.socket, finished: int) -> Report:
        limit = self._request["seconds"]
        while (status := self._child.status()) is None:
            left = _POLL_SECONDS if limit is None else limit - self._seconds()
            if left <= 0:
                return self._overran(f"it ran past its limit of {limit:g} s") | {"timed_out": True}
            if overrun := self._poll():
                return self._overran(overrun)
            wait = _POLL_SECONDS if self._paused_at else min(left, _POLL_SECONDS)
            ready = select.select([link.fileno(), finished, *self._child.news], [], [], wait)[0]
            if finished in ready:
                os.read(finished, 4096)
            if link.fileno() in ready and not self._obey(link):
                return self._overran("it was stopped")
        return {"status": status, "seconds": self._seconds()}

    def _seconds(self) -> float:
        return (self._paused_at or time.monotonic()) - self._started

    def _overran(self, why: str) -> Report:
        return {"status": -signal.SIGKILL, "seconds": self._seconds(), "overrun": why}

    def _poll(self) -> str | None:
        """Which limit the tree has broken, if any."""
        interval = time.monotonic() - self._polled_at
        if interval < _POLL_SECONDS:
            return None
        pids = process_tree.descendants()
        if len(pids) > self._request["processes"]:
            return f"it ran more than its limit of {self._request['processes']} processes"
        load, megabytes = process_tree.measure(pids), self._request["memory_mb"]
        if (
            load.memory > megabytes << 20
            and sum(map(process_tree.own_memory, pids)) > megabytes << 20
        ):
            return f"it used more than its limit of {megabytes} MB of memory"
        self._busy = abs(load.cpu_seconds - self._cpu_seconds) > _BUSY_SHARE * interval
        self._polled_at, self._cpu_seconds = time.monotonic(), load.cpu_seconds
        if self._hushed and self._busy:
            self._pause()
        return None

    def _obey(self, link: socket.socket) -> bool:
        order = link.recv(1)
        self._hushed = order == HUSH
        if self._hushed:
            if self._busy or process_tree.measure(process_tree.descendants()).running:
                self._pause()
            link.sendall(HUSH)
        elif order == RESUME and self._paused_at:
            self._started += time.monotonic() - self._paused_at
            self._paused_at = None
            process_tree.send([*reversed(process_tree.descendants()), -self._pid], signal.SIGCONT)
        return bool(order)

    def _pause(self) -> None:
        self._paused_at = self._paused_at or time.monotonic()
        process_tree.send([-self._pid, *process_tree.descendants()], signal.SIGSTOP)
