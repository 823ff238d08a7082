"""The one way to start a process. No command outlives its call, its runner or the engine."""

import asyncio
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import psutil

import kapso_referee
from kapso.config import LimitSettings
from kapso.errors import KapsoError
from kapso.runtime.confinement import Confinement
from kapso.runtime.monitor import HUSH, RESUME, Report, Request
from kapso.runtime.scratch import Scratch
from kapso.runtime.streams import Capture, Feed, Lines

TEMPORARY_PREFIX = "kapso-tmp-"
_WARDEN = (
    "import sys; sys.path += sys.argv[2:]; "
    "from kapso.runtime.supervisor import serve; serve(sys.argv[1])"
)


@dataclass(frozen=True)
class Exit:
    """How a command ended. A negative status is a signal; an overrun never has status 0."""

    status: int
    stdout: str
    stderr: str
    seconds: float
    overrun: str | None = None
    timed_out: bool = False


class CannotStart(KapsoError):
    """The program is missing or not executable, or it cannot be confined."""


class ForkServer:
    """The engine's hold on a command that waits to be forked, as `runtime.standby` describes."""

    def __init__(self) -> None:
        self.control, self.far_end = socket.socketpair()

    @property
    def is_open(self) -> bool:
        return self.control.fileno() >= 0

    def close(self) -> None:
        """Ends the command."""
        self.far_end.close()
        _hang_up(self.control)


class ProcessRunner:
    """Runs commands under limits. Leaving the context ends everything that it started.

    Entering it gets ready for the first command, unless it is `lazy` because none may come.
    """

    def __init__(self, limits: LimitSettings, *, lazy: bool = False) -> None:
        self._limits, self._lazy = limits, lazy
        self._memory_mb = limits.memory_mb or _most_of_the_memory_mb()
        self._warden: _Warden | None = None
        self._closed = False
        self._running: set[_Command] = set()
        self._standbys: list[ForkServer] = []
        self._turn = asyncio.Lock()  # held to start a command, and all through an exclusive one
        self._numbers = itertools.count(1)

    async def __aenter__(self) -> Self:
        self._closed = False
        if not self._lazy:
            self._live_warden()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        for command in self._running:
            command.stop()
        for fork_server in self._standbys:
            fork_server.close()
        if self._warden:
            await _despite_cancellation(self._warden.dismiss())

    def scratch_path(self) -> Path:
        """An unused path in a folder that is removed with the runner, even after a kill."""
        return self._live_warden().temporary / str(next(self._numbers))

    def run_at_end(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Has the warden run `argv` when the runner closes, even if the engine was killed.

        It is for what lives outside the process tree, such as a container.
        """
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(self._live_warden().control, [b"."], [theirs.fileno()])
            ours.sendall(json.dumps([list(argv), dict(env)]).encode())

    async def run(
        self,
        argv: Sequence[str | Path],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: str = "",
        seconds: float | None = None,
        on_line: Callable[[str], None] | None = None,
        exclusive: bool = False,
        confinement: Confinement | None = None,
        scratch: Scratch | None = None,
        fork_server: ForkServer | None = None,
        copy_stdout: IO[bytes] | None = None,
    ) -> Exit:
        """Runs `argv` with exactly `env`. On any return or exception, its whole tree is gone.

        `on_line` gets each line of stdout without its end; what it raises ends the command and is
        raised here. While an `exclusive` command runs, busy ones are paused and new ones wait.
        With `fork_server`, status 0 means that the command is ready for `fork`, and it stays.
        The result holds only the start and end of a long output; `copy_stdout` gets all of it.
        """
        request = Request(
            argv=[os.fspath(word) for word in argv],
            cwd=os.path.abspath(cwd),
            env=dict(env),
            seconds=seconds,
            memory_mb=self._memory_mb,
            processes=self._limits.processes,
            confinement=confinement,
            scratch=scratch,
        )
        order = _Order(request, stdin, on_line, copy_stdout, keeps=fork_server)
        if fork_server:
            self._standbys = [*(each for each in self._standbys if each.is_open), fork_server]
        return await self._in_turn(order, exclusive)

    async def fork(
        self,
        fork_server: ForkServer,
        *,
        env: Mapping[str, str],
        seconds: float | None,
        exclusive: bool,
        copy_stdout: IO[bytes] | None = None,
    ) -> Exit:
        """Runs a fork of a standby command as `run` would a new one. `env` holds only changes.

        Raises CannotStart if that command has ended.
        """
        request = Request(
            argv=["a fork"],
            cwd="",
            env=dict(env),
            seconds=seconds,
            memory_mb=self._memory_mb,
            processes=self._limits.processes,
            confinement=None,
            scratch=None,
        )
        return await self._in_turn(
            _Order(request, copy_stdout=copy_stdout, forks=fork_server), exclusive
        )

    async def _in_turn(self, order: "_Order", exclusive: bool) -> Exit:
        async with self._turn:
            if exclusive:
                return await self._run_alone(order)
        return await self._run(order)

    async def _run_alone(self, order: "_Order") -> Exit:
        try:
            await asyncio.gather(*(command.hush() for command in self._running))
            return await self._run(order)
        finally:
            for command in self._running:
                command.resume()

    async def _run(self, order: "_Order") -> Exit:
        warden = self._live_warden()
        command = _Command(order, self._limits.output_mb)
        self._running.add(command)
        try:
            command.start((order.forks or warden).control, order.keeps)
            await asyncio.shield(command.gone)
        finally:
            self._running.remove(command)
            await command.close()
        return command.exit()

    def _live_warden(self) -> "_Warden":
        if self._closed:
            raise CannotStart("Cannot start a command: its process runner has been closed.")
        if self._warden is None or self._warden.process.poll() is not None:
            self._warden = _Warden()
        return self._warden


@dataclass(frozen=True)
class _Order:
    request: Request
    stdin: str = ""
    on_line: Callable[[str], None] | None = None
    copy_stdout: IO[bytes] | None = None
    keeps: ForkServer | None = None
    forks: ForkServer | None = None


class _Warden:
    """The engine's handle on the warden process."""

    def __init__(self) -> None:
        self.temporary = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX)).resolve()
        self.control, far_end = socket.socketpair()
        roots = [Path(each.__path__[0]).parent for each in (kapso_referee, psutil)]
        roots.insert(0, Path(__file__).parents[2])
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WARDEN, self.temporary, *roots],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )

    def dismiss(self) -> asyncio.Future[None]:
        _hang_up(self.control)
        return asyncio.create_task(self._ended())

    async def _ended(self) -> None:
        while self.process.poll() is None:  # At the interpreter's exit, no thread can do the wait.
            await asyncio.sleep(0.002)


class _Command:
    """The engine's side of one command: its pipes, and the link to its keeper."""

    def __init__(self, order: _Order, output_mb: float) -> None:
        self._request, self._copy, self._output_mb = order.request, order.copy_stdout, output_mb
        self._loop = asyncio.get_running_loop()
        self.gone: asyncio.Future[None] = self._loop.create_future()
        self._link, self._far_link = socket.socketpair()
        self._lines = Lines(order.on_line) if order.on_line else None
        self._stdin = Feed(order.stdin)
        self._stdout, self._stderr = Capture(self._on_stdout), Capture(self._on_output)
        self._heard = b""
        self._news = asyncio.Event()
        self._hushes = 0
        self._overrun: str | None = None
        self._failure: Exception | None = None
        self._started = time.monotonic()
        self._loop.add_reader(self._link, self._listen)

    def start(self, control: socket.socket, fork_server: ForkServer | None) -> None:
        ends = [self._far_link.detach()]
        ends += [stream.far_end for stream in (self._stdin, self._stdout, self._stderr)]
        ends += [fork_server.far_end.detach()] if fork_server else []
        try:
            socket.send_fds(control, [b"."], ends)
        except OSError as error:
            raise CannotStart(f"Cannot start a command: its warden is gone ({error}).") from None
        finally:
            for end in ends:
                os.close(end)
        self._tell(json.dumps(self._request).encode() + b"\n")

    async def hush(self) -> None:
        """Returns once the tree is paused or found idle."""
        self._hushes += 1
        self._tell(HUSH)
        while not self.gone.done() and not self._heard.startswith(HUSH * self._hushes):
            self._news.clear()
            await self._news.wait()

    def resume(self) -> None:
        self._tell(RESUME)

    def stop(self) -> None:
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_WR)

    async def close(self) -> None:
        self.stop()
        try:
            await _despite_cancellation(self.gone)
        finally:
            for each in (self._stdin, self._stdout, self._stderr, self._link):
                each.close()

    def exit(self) -> Exit:
        if self._failure:
            raise self._failure
        if self._lines:
            self._lines.finish()
        report: Report = json.loads(self._heard.lstrip(HUSH) or '{"overrun": "it was killed"}')
        if "error" in report:
            raise CannotStart(f"Cannot start {self._request['argv'][0]!r}: {report['error']}.")
        overrun = self._overrun or report.get("overrun")
        return Exit(
            status=-signal.SIGKILL if overrun else report["status"],
            stdout=self._stdout.text(),
            stderr=self._stderr.text(),
            seconds=report.get("seconds", time.monotonic() - self._started),
            overrun=overrun,
            timed_out=report.get("timed_out", False),
        )

    def _tell(self, message: bytes) -> None:
        with suppress(OSError):  # The keeper has finished; `_listen` finds out.
            self._link.sendall(message)

    def _listen(self) -> None:
        data = b""
        with suppress(ConnectionResetError):  # It finished with an order unread.
            data = self._link.recv(4096)
        self._heard += data
        self._news.set()
        if not data:
            self._loop.remove_reader(self._link)
            self.gone.set_result(None)

    def _on_stdout(self, data: bytes) -> None:
        self._on_output(data)
        try:
            if self._copy and not self._failure:
                self._copy.write(data)
            if self._lines and not self._failure:
                self._lines.add(data)
        except Exception as error:  # noqa: BLE001 - `exit` raises it, once the tree is gone.
            self._failure = error
            self.stop()

    def _on_output(self, _: bytes) -> None:
        if self._stdout.size + self._stderr.size > self._output_mb * 2**20:
            self._overrun = f"it printed more than its limit of {self._output_mb:g} MB"
            self.stop()


def _hang_up(control: socket.socket) -> None:
    with control, suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)  # A fork of the engine may hold it too.


async def _despite_cancellation(future: asyncio.Future[None]) -> None:
    """Waits for `future`, and only then lets a cancellation through."""
    cancellation = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation


def _most_of_the_memory_mb() -> int:
    sizes = [psutil.virtual_memory().total]
    for container_limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", container_limit).read_text()))
    return int(0.8 * min(sizes)) >> 20
