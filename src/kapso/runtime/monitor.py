"""A monitor is the parent of one command. It starts it, enforces its limits and ends its tree.

Over `link`, a socket, the engine sends a `CommandSpec` as one line of JSON, and then PAUSE and
RESUME bytes. The monitor echoes each PAUSE. Last it sends JSON too: an `Exit`, or a string that
says why the command could not start. A closed link ends the command.
"""

import json
import math
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NoReturn, Self, TypedDict

from kapso.runtime import confinement, process_tree, stopwatch
from kapso.runtime.scratch import Scratch, create_scratch, remove_folder
from kapso.runtime.stopwatch import Placement, ResourceUse, Stopwatch

PAUSE, RESUME = b"p", b"r"
_POLL_SECONDS = 0.1
_BUSY_SHARE = 0.15  # of one core
_STALLS = 5
_SUSPENDED_SECONDS = 3
"""A monitor that has not run for this long was suspended, and the command with it."""
_LEAST_SAMPLE_SECONDS, _SAMPLED_SHARE = 0.004, 0.02
"""The stopwatch samples so often that it misses little more than this share of a run."""


class CommandSpec(TypedDict):
    """A command to run, with its limits and its confinement."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    seconds: float | None
    memory_mb: int
    processes: int
    confinement: confinement.Confinement | None
    scratch: Scratch | None
    benchmark: Placement | None
    """Set for a command whose use of time and memory is to be measured."""


@dataclass(frozen=True)
class Exit:
    """How a command ended. The monitor leaves the output empty, and the runner adds it."""

    status: int
    """A negative status is the signal that ended the command."""
    stdout: str
    stderr: str
    seconds: float
    overrun: str | None = None
    """Why the command was killed, such as a limit that it broke. The status is then never 0."""
    timed_out: bool = False
    suspended: bool = False
    """The machine stood still for a while, so times that the command took are wrong."""
    use: ResourceUse | None = None
    """What a benchmark used."""

    @classmethod
    def killed(cls, seconds: float, why: str, *, timed_out: bool = False) -> Self:
        """Return the `Exit` of a command that was killed for the reason `why`."""
        return cls(-signal.SIGKILL, "", "", seconds, why, timed_out)


class Child:
    """The first process of a command, and the moment at which it began."""

    def __init__(self, pid: int, started: float) -> None:
        self.pid, self.started = pid, started
        self.wakeups: list[int] = []
        """Further descriptors that become readable when `status` may have changed."""

    def status(self) -> int | None:
        """Return the exit status, or None while the process runs."""
        return process_tree.reap().get(self.pid)

    def patience(self) -> float:
        """Return the longest time to let pass until `status` is asked again."""
        return _POLL_SECONDS

    def inspect(self, pids: list[int]) -> None:
        """Look at the command's processes, while the monitor checks its limits."""

    def completed(self, ended: Exit) -> Exit:
        """Return `ended` with what else is known of the command."""
        return ended


class _TimedChild(Child):
    """The first process of a benchmark, with a stopwatch on its tree."""

    def __init__(self, pid: int, started: float, offsets: list[float], stall: float) -> None:
        super().__init__(pid, started)
        self._stall, self._stalls_left, self._stalled_at = stall, _STALLS if stall else 0, started
        self._is_stalled = False
        self._stopwatch = Stopwatch(pid, offsets)
        self._own_queued = self._queued_so_far()
        self._lateness = 0.0
        """How long the monitor itself waited for a core before it saw the end."""
        self._seen_at = started

    def status(self) -> int | None:
        # The end is looked for first, since reaping a process deletes its account.
        has_ended = sys.platform != "linux" or os.waitid(
            os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT
        )
        self._seen_at, queued = time.monotonic(), self._queued_so_far()
        self._lateness, self._own_queued = queued - self._own_queued, queued
        self._stopwatch.read_clocks()
        status = super().status() if has_ended else None
        if status is None and self._stalls_left:
            self._stall_if_due()
        return status

    def patience(self) -> float:
        share = _SAMPLED_SHARE * (time.monotonic() - self.started)
        return min(_POLL_SECONDS, max(_LEAST_SAMPLE_SECONDS, share))

    def inspect(self, pids: list[int]) -> None:
        self._stopwatch.inspect(pids)

    def completed(self, ended: Exit) -> Exit:
        process_tree.kill_all()  # What it left running counts too, once that is reaped.
        use = self._stopwatch.total()
        # The monitor may have begun to wait before the command ended.
        least = min(self._seen_at - self.started, use.main_seconds + use.queued_seconds)
        seconds = max(least, self._seen_at - self.started - self._lateness)
        return replace(ended, seconds=seconds, use=use)

    def _stall_if_due(self) -> None:
        """Stop the tree, or let it go on. The monitor keeps watch in between."""
        since, tree = time.monotonic() - self._stalled_at, process_tree.descendants()
        if since > (self._stall if self._is_stalled else self._stall / _STALLS):
            process_tree.send(tree, signal.SIGCONT if self._is_stalled else signal.SIGSTOP)
            self._stalls_left -= self._is_stalled
            self._is_stalled, self._stalled_at = not self._is_stalled, time.monotonic()

    @staticmethod
    def _queued_so_far() -> float:
        return (stopwatch.schedule_of(os.getpid()) or stopwatch.Schedule()).queued


def run(link: socket.socket, streams: list[int]) -> None:
    """Run the command that arrives on `link`, with `streams` as its stdin, stdout and stderr."""
    spec = receive(link)
    with cleaning_up(spec) as sigchld:
        outcome = _run(spec, link, streams, sigchld)
    reply(link, outcome)


def receive(link: socket.socket) -> CommandSpec:
    """Read the first line from `link`, and leave the bytes after it unread."""
    line = b""
    while not line.endswith(b"\n"):
        ahead = link.recv(1 << 16, socket.MSG_PEEK)
        if not ahead:
            raise ConnectionError
        line += link.recv(ahead.find(b"\n") + 1 or len(ahead))
    spec: CommandSpec = json.loads(line)
    return spec


def reply(link: socket.socket, outcome: Exit | str) -> None:
    """Tell the engine how the command ended or why it could not start, and close `link`."""
    with link:
        link.sendall(json.dumps(outcome, default=vars).encode())


@contextmanager
def cleaning_up(spec: CommandSpec) -> Iterator[int]:
    """Remove the command's processes and scratch folder when the block ends.

    Yields a descriptor that becomes readable when a child finishes.
    """
    process_tree.adopt_orphans()
    try:
        yield process_tree.sigchld_pipe()
    finally:
        process_tree.kill_all()
        if spec["scratch"]:
            remove_folder(spec["scratch"]["path"])


def _run(spec: CommandSpec, link: socket.socket, streams: list[int], sigchld: int) -> Exit | str:
    try:
        child = start(spec, streams)
    except OSError as error:
        return str(error)
    try:
        ended = Monitor(spec, child).wait(link, sigchld)
    finally:
        # Where orphans cannot be adopted, the process group is the only way to reach them.
        process_tree.send([-child.pid], signal.SIGKILL)
    return child.completed(ended)


def start(spec: CommandSpec, streams: list[int]) -> Child:
    """Start the command, and return its first process.

    Raises `OSError` if it cannot be confined or executed.
    """
    if spec["scratch"]:
        create_scratch(spec["scratch"])
    readable, writable = os.pipe()
    pid = os.fork()
    if pid == 0:
        _execute(spec, streams, writable)
    for descriptor in (writable, *streams):
        os.close(descriptor)
    with open(readable, errors="replace") as status_pipe:
        started, _, error = status_pipe.read().partition("!")
    if error or not started:
        raise OSError(error or "it was killed while it started")
    moment, *offsets = map(float, started.split())
    if placement := spec["benchmark"]:
        return _TimedChild(pid, moment, offsets, placement["stall_seconds"])
    return Child(pid, moment)


def _execute(spec: CommandSpec, streams: list[int], status_pipe: int) -> NoReturn:
    """Replace this process with the command.

    `status_pipe` gets the time just before that and the stopwatch's offsets, and "!" and the error
    if anything fails.
    """
    try:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.closerange(3, status_pipe)
        os.closerange(status_pipe + 1, 256)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and so by its children
            signal.signal(ignored, signal.SIG_DFL)
        with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")  # When memory runs out, the kernel kills this and not the engine.
        os.chdir(spec["cwd"])
        argv = confinement.enter(spec["confinement"], spec["argv"])
        offsets = stopwatch.prepare(spec["benchmark"]) if spec["benchmark"] else []
        os.write(status_pipe, " ".join(map(str, [time.monotonic(), *offsets])).encode())
        try:
            os.execvpe(argv[0], argv, spec["env"])
        except OSError as error:
            raise OSError(error.strerror) from None  # Its file name is just the last one tried.
    except (OSError, ValueError) as error:
        os.write(status_pipe, f"!{error}".encode(errors="replace"))
    finally:
        os._exit(127)


class Monitor:
    """The limits and the clock of a running command.

    The clock stands still during a pause, and while the machine is suspended.
    """

    def __init__(self, spec: CommandSpec, child: Child) -> None:
        self._spec, self._child, self._started = spec, child, child.started
        self._pause_wanted = self._busy = False
        self._paused_at: float | None = None
        self._polled_at, self._cpu_seconds = child.started, 0.0
        self._awake_at = child.started, time.time()
        self._was_suspended = False

    def wait(self, link: socket.socket, sigchld: int) -> Exit:
        """Wait until the command ends, breaks a limit or is stopped. The caller then kills it."""
        return replace(self._wait(link, sigchld), suspended=self._was_suspended)

    def _wait(self, link: socket.socket, sigchld: int) -> Exit:
        limit = self._spec["seconds"]
        while (status := self._child.status()) is None:
            left = (math.inf if limit is None else limit) - self._seconds()
            if left <= 0:
                why = f"it ran past its limit of {limit:g} s"
                return Exit.killed(self._seconds(), why, timed_out=True)
            if overrun := self._poll():
                return Exit.killed(self._seconds(), overrun)
            wait = _POLL_SECONDS if self._paused_at else min(left, self._child.patience())
            ready = select.select([link.fileno(), sigchld, *self._child.wakeups], [], [], wait)[0]
            if sigchld in ready:
                os.read(sigchld, 4096)
            if link.fileno() in ready and not self._handle_message(link):
                return Exit.killed(self._seconds(), "it was stopped")
        return Exit(status, "", "", self._seconds())

    def _seconds(self) -> float:
        now, (awake_at, calendar) = time.monotonic(), self._awake_at
        # A stopped process sees the monotonic clock go on. A sleeping machine sees only the date.
        if max(now - awake_at, time.time() - calendar) > _SUSPENDED_SECONDS:
            self._was_suspended = True
            self._started += 0 if self._paused_at else now - awake_at
        self._awake_at = now, time.time()
        return (self._paused_at or now) - self._started

    def _poll(self) -> str | None:
        """Return the limit that the tree has broken, if any. Pause it if a pause is due."""
        interval = time.monotonic() - self._polled_at
        if interval < _POLL_SECONDS:
            return None
        pids = process_tree.descendants()
        if len(pids) > self._spec["processes"]:
            return f"it ran more than its limit of {self._spec['processes']} processes"
        load, limit = process_tree.measure(pids), self._spec["memory_mb"] << 20
        if load.memory > limit and sum(map(process_tree.own_memory, pids)) > limit:
            return f"it used more than its limit of {self._spec['memory_mb']} MB of memory"
        self._child.inspect(pids)
        self._busy = abs(load.cpu_seconds - self._cpu_seconds) > _BUSY_SHARE * interval
        self._polled_at, self._cpu_seconds = time.monotonic(), load.cpu_seconds
        if self._pause_wanted and self._busy:
            self._pause()
        return None

    def _handle_message(self, link: socket.socket) -> bool:
        """Act on a PAUSE or a RESUME. Return False if the engine has closed the link instead.

        An idle command, such as an agent that waits for its model, is left running until it gets
        busy.
        """
        message = link.recv(1)
        self._pause_wanted = message == PAUSE
        if self._pause_wanted:
            if self._busy or process_tree.measure(process_tree.descendants()).running:
                self._pause()
            link.sendall(PAUSE)
        elif message == RESUME and self._paused_at:
            self._started += time.monotonic() - self._paused_at
            self._paused_at = None
            children_first = reversed(process_tree.descendants())
            process_tree.send([*children_first, -self._child.pid], signal.SIGCONT)
        return bool(message)

    def _pause(self) -> None:
        self._paused_at = self._paused_at or time.monotonic()
        process_tree.send([-self._child.pid, *process_tree.descendants()], signal.SIGSTOP)
