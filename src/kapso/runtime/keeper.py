"""The parent of one command: starts it, holds it to its limits, and ends its whole tree.

Its link to the engine carries one line of JSON in (a `Request`), then HUSH and RESUME bytes. Each
HUSH is echoed, and a `Report` goes out last. A closed link ends the command.
"""

import json
import os
import select
import shutil
import signal
import socket
import time
from contextlib import suppress
from typing import NoReturn, TypedDict

from kapso.runtime import confinement, tree

HUSH, RESUME = b"h", b"r"
_POLL_SECONDS = 0.1
_BUSY_SHARE = 0.15  # of one core


class Scratch(TypedDict):
    """A folder that lasts as long as the command, with a `tmp`, and links in its `home`."""

    path: str
    links: dict[str, str]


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


def keep(link: socket.socket, streams: list[int]) -> None:
    request = _receive(link)
    tree.adopt_orphans()
    try:
        report = _run(request, link, streams)
    finally:
        tree.end()
        if request["scratch"]:
            remove(request["scratch"]["path"])
    link.sendall(json.dumps(report).encode())


def remove(folder: str) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # The command left locked or very deep folders.
        script = '{ chmod -R u+rwx "$0"; rm -rf "$0"; } 2>/dev/null'
        os.spawnv(os.P_WAIT, "/bin/sh", ["sh", "-c", script, folder])


def _receive(link: socket.socket) -> Request:
    line = b""
    while not line.endswith(b"\n"):
        ahead = link.recv(1 << 16, socket.MSG_PEEK)
        if not ahead:
            raise ConnectionError
        line += link.recv(ahead.find(b"\n") + 1 or len(ahead))
    request: Request = json.loads(line)
    return request


def _run(request: Request, link: socket.socket, streams: list[int]) -> Report:
    finished = tree.watch_children()
    try:
        pid, started = _start(request, streams)
    except OSError as error:
        return {"error": str(error)}
    try:
        return _Watch(request, pid, started).until_the_end(link, finished)
    finally:
        tree.send([-pid], signal.SIGKILL)  # The group: without a subreaper, orphans are only there.


def _start(request: Request, streams: list[int]) -> tuple[int, float]:
    """The command's process id and the moment at which it began."""
    if request["scratch"]:
        _furnish(request["scratch"])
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


def _furnish(scratch: Scratch) -> None:
    os.makedirs(f"{scratch['path']}/tmp")
    os.mkdir(f"{scratch['path']}/home")
    for name, target in scratch["links"].items():
        link = f"{scratch['path']}/home/{name}"
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(target, link)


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


class _Watch:
    """Follows a running command. Its clock stands still while it is paused."""

    def __init__(self, request: Request, pid: int, started: float) -> None:
        self._request, self._pid, self._started = request, pid, started
        self._hushed = self._busy = False
        self._paused_at: float | None = None
        self._polled_at, self._cpu_seconds = started, 0.0

    def until_the_end(self, link: socket.socket, finished: int) -> Report:
        limit = self._request["seconds"]
        while (status := tree.reap().get(self._pid)) is None:
            left = _POLL_SECONDS if limit is None else limit - self._seconds()
            if left <= 0:
                return self._overran(f"it ran past its limit of {limit:g} s") | {"timed_out": True}
            if overrun := self._poll():
                return self._overran(overrun)
            wait = _POLL_SECONDS if self._paused_at else min(left, _POLL_SECONDS)
            ready = select.select([link.fileno(), finished], [], [], wait)[0]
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
        pids = tree.descendants()
        if len(pids) > self._request["processes"]:
            return f"it ran more than its limit of {self._request['processes']} processes"
        load, megabytes = tree.measure(pids), self._request["memory_mb"]
        if load.memory > megabytes << 20 and sum(map(tree.own_memory, pids)) > megabytes << 20:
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
            if self._busy or tree.measure(tree.descendants()).running:
                self._pause()
            link.sendall(HUSH)
        elif order == RESUME and self._paused_at:
            self._started += time.monotonic() - self._paused_at
            self._paused_at = None
            tree.send([*reversed(tree.descendants()), -self._pid], signal.SIGCONT)
        return bool(order)

    def _pause(self) -> None:
        self._paused_at = self._paused_at or time.monotonic()
        tree.send([-self._pid, *tree.descendants()], signal.SIGSTOP)
