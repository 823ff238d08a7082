"""The process runner starts every command. None outlives its call, its runner or the engine.

A runner has one supervisor process (`supervisor`), which forks a monitor (`monitor`) for each
command. The runner sends the monitor a `CommandSpec`, reads the command's output from pipes, and
gets an `Exit` back.
"""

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
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import IO, Self

import psutil

import kapso_referee
from kapso.config import LimitSettings
from kapso.errors import KapsoError
from kapso.runtime.confinement import Confinement
from kapso.runtime.monitor import PAUSE, RESUME, CommandSpec
from kapso.runtime.monitor import Exit as Exit
from kapso.runtime.scratch import Scratch
from kapso.runtime.stopwatch import Placement, ResourceUse
from kapso.runtime.streams import InputPipe, LineSplitter, OutputPipe

TEMPORARY_PREFIX = "kapso-tmp-"
_IS_EXCLUSIVE: ContextVar[bool] = ContextVar("is_exclusive", default=False)
_START_SUPERVISOR = (
    "import sys; sys.path += sys.argv[2:]; "
    "from kapso.runtime.supervisor import serve; serve(sys.argv[1])"
)


class CannotStart(KapsoError):
    """The program is missing or not executable, or it cannot be confined."""


class ForkServer:
    """The engine's handle on a command that starts once and then forks for each run.

    Pass it to `ProcessRunner.run` to start the command, and to `ProcessRunner.fork` for each run.
    `fork_monitor` describes what such a command must do.
    """

    def __init__(self) -> None:
        self.control, self.far_end = socket.socketpair()

    @property
    def is_open(self) -> bool:
        return self.control.fileno() >= 0

    def close(self) -> None:
        """End the command."""
        self.far_end.close()
        _disconnect(self.control)


class ProcessRunner:
    """An async context that runs commands under limits. Leaving it ends all that it started.

    Entering it starts the supervisor ahead of the first command. Pass `lazy` where there may be
    no command at all.
    """

    def __init__(self, limits: LimitSettings, *, lazy: bool = False) -> None:
        self._limits, self._lazy = limits, lazy
        self._memory_mb = limits.memory_mb or _default_memory_limit_mb()
        self._supervisor: _Supervisor | None = None
        self._closed = False
        self._running: set[_RunningCommand] = set()
        self._fork_servers: list[ForkServer] = []
        self._start_lock = asyncio.Lock()
        self._numbers = itertools.count(1)

    async def __aenter__(self) -> Self:
        self._closed = False
        if not self._lazy:
            self._live_supervisor()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        for command in self._running:
            command.stop()
        for fork_server in self._fork_servers:
            fork_server.close()
        if self._supervisor:
            _disconnect(self._supervisor.control)
            await _despite_cancellation(asyncio.create_task(self._supervisor.wait()))

    def scratch_path(self) -> Path:
        """Return an unused path in a folder that is removed with the runner, even after a kill."""
        return self._live_supervisor().temporary / str(next(self._numbers))

    def run_at_end(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Have the supervisor run `argv` when the runner closes, even if the engine was killed.

        Use it to remove what lives outside the process tree, such as a container.
        """
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(self._live_supervisor().control, [b"."], [theirs.fileno()])
            ours.sendall(json.dumps([list(argv), dict(env)]).encode())

    async def run(
        self,
        argv: Sequence[str | Path],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: str | bytes | InputPipe = b"",
        seconds: float | None = None,
        on_line: Callable[[str], None] | None = None,
        exclusive: bool = False,
        confinement: Confinement | None = None,
        scratch: Scratch | None = None,
        fork_server: ForkServer | None = None,
        copy_stdout: IO[bytes] | None = None,
        limit_output: bool = True,
        benchmark: Placement | None = None,
    ) -> Exit:
        """Run `argv` with exactly `env`. When this returns or raises, its whole tree is gone.

        `stdin` is all of the input, or a pipe that the caller goes on writing to.
        `on_line` gets each line of stdout without its end; what it raises ends the command and is
        raised here. While an `exclusive` command runs, busy ones are paused and new ones wait.
        With `fork_server`, status 0 means that the command is ready for `fork`, and it stays.
        The result holds only the start and end of a long output; `copy_stdout` gets all of it.
        With `limit_output` off, the command may print more than the configured limit.
        The result of a `benchmark` says what it used.

        Raises `CannotStart` if the program cannot be executed or confined.
        """
        spec = self._spec(argv, os.path.abspath(cwd), env, seconds, confinement, scratch)
        spec["benchmark"] = benchmark
        output_mb = self._limits.output_mb if limit_output else float("inf")
        if fork_server:
            self._fork_servers = [each for each in self._fork_servers if each.is_open]
            self._fork_servers.append(fork_server)
        async with self._turn(exclusive):
            control = self._live_supervisor().control
            command = _RunningCommand(spec, output_mb, stdin, on_line, copy_stdout)
            return await self._execute(command, control, fork_server)

    async def fork(
        self,
        fork_server: ForkServer,
        *,
        env: Mapping[str, str],
        seconds: float | None,
        exclusive: bool,
        copy_stdout: IO[bytes] | None = None,
    ) -> Exit:
        """Run a fork of the command on `fork_server`, as `run` would run a new command.

        `env` holds only the variables to change. Raises `CannotStart` if the server has ended.
        """
        spec = self._spec(["a fork"], "", env, seconds, None, None)
        async with self._turn(exclusive):
            self._live_supervisor()  # Raises if the runner has been closed.
            command = _RunningCommand(spec, self._limits.output_mb, b"", None, copy_stdout)
            return await self._execute(command, fork_server.control, None)

    def _spec(
        self,
        argv: Sequence[str | Path],
        cwd: str,
        env: Mapping[str, str],
        seconds: float | None,
        confinement: Confinement | None,
        scratch: Scratch | None,
    ) -> CommandSpec:
        return CommandSpec(
            argv=[os.fspath(word) for word in argv],
            cwd=cwd,
            env=dict(env),
            seconds=seconds,
            memory_mb=self._memory_mb,
            processes=self._limits.processes,
            confinement=confinement,
            scratch=scratch,
            benchmark=None,
        )

    @asynccontextmanager
    async def exclusively(self) -> AsyncIterator[None]:
        """Pause busy commands, and hold back new ones but those that the block itself starts."""
        async with self._start_lock:
            token = _IS_EXCLUSIVE.set(True)
            try:
                await asyncio.gather(*(command.pause() for command in self._running))
                yield
            finally:
                _IS_EXCLUSIVE.reset(token)
                for command in self._running:
                    command.resume()

    @asynccontextmanager
    async def _turn(self, exclusive: bool) -> AsyncIterator[None]:
        """Wait until no exclusive command runs. For an exclusive one, also pause the others."""
        if _IS_EXCLUSIVE.get():
            yield
        elif exclusive:
            async with self.exclusively():
                yield
        else:
            async with self._start_lock:
                pass
            yield

    async def _execute(
        self, command: "_RunningCommand", control: socket.socket, fork_server: ForkServer | None
    ) -> Exit:
        self._running.add(command)
        try:
            command.start(control, fork_server)
            await asyncio.shield(command.ended)
        finally:
            self._running.remove(command)
            await command.close()
        return command.result()

    def _live_supervisor(self) -> "_Supervisor":
        """Return the supervisor, starting one if there is none or it has died."""
        if self._closed:
            raise CannotStart("Cannot start a command: its process runner has been closed.")
        if self._supervisor is None or self._supervisor.process.poll() is not None:
            self._supervisor = _Supervisor()
        return self._supervisor


class _Supervisor:
    """The engine's handle on the supervisor process, which ends when `control` is closed."""

    def __init__(self) -> None:
        self.temporary = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX)).resolve()
        self.control, far_end = socket.socketpair()
        roots = [Path(each.__path__[0]).parent for each in (kapso_referee, psutil)]
        roots.insert(0, Path(__file__).parents[2])
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START_SUPERVISOR, self.temporary, *roots],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )

    async def wait(self) -> None:
        while self.process.poll() is None:  # At the interpreter's exit, no thread can do the wait.
            await asyncio.sleep(0.002)


class _RunningCommand:
    """The engine's side of one command: its pipes, and the socket to its monitor."""

    def __init__(
        self,
        spec: CommandSpec,
        output_mb: float,
        stdin: str | bytes | InputPipe,
        on_line: Callable[[str], None] | None,
        copy_stdout: IO[bytes] | None,
    ) -> None:
        self._spec, self._output_mb, self._copy = spec, output_mb, copy_stdout
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._link, self._far_link = socket.socketpair()
        self._lines = LineSplitter(on_line) if on_line else None
        self._stdin = stdin if isinstance(stdin, InputPipe) else InputPipe(stdin)
        self._stdout, self._stderr = OutputPipe(self._on_stdout), OutputPipe(self._check_size)
        self._received = b""
        self._has_received = asyncio.Event()
        self._pauses = 0
        self._overrun: str | None = None
        self._failure: Exception | None = None
        self._started = time.monotonic()
        self._loop.add_reader(self._link, self._receive)

    def start(self, control: socket.socket, fork_server: ForkServer | None) -> None:
        """Send the command's descriptors to `control`, and its spec to the monitor that takes them.

        `control` belongs to the supervisor or, for a fork, to the monitor of a fork server.
        """
        ends = [self._far_link.detach(), self._stdin.open()]
        ends += [self._stdout.far_end, self._stderr.far_end]
        ends += [fork_server.far_end.detach()] if fork_server else []
        try:
            socket.send_fds(control, [b"."], ends)
        except OSError as error:
            message = f"Cannot start a command: its supervisor is gone ({error})."
            raise CannotStart(message) from None
        finally:
            for end in ends:
                os.close(end)
        self._send(json.dumps(self._spec).encode() + b"\n")

    async def pause(self) -> None:
        """Ask the monitor to pause the command, and return once it is paused or found idle."""
        self._pauses += 1
        self._send(PAUSE)
        while not self.ended.done() and not self._received.startswith(PAUSE * self._pauses):
            self._has_received.clear()
            await self._has_received.wait()

    def resume(self) -> None:
        self._send(RESUME)

    def stop(self) -> None:
        """Ask the monitor to end the command, and do not wait for it."""
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_WR)

    async def close(self) -> None:
        """End the command, wait until its tree is gone, and close its pipes."""
        self.stop()
        try:
            await _despite_cancellation(self.ended)
        finally:
            for each in (self._stdin, self._stdout, self._stderr, self._link):
                each.close()

    def result(self) -> Exit:
        """Return the monitor's `Exit` with the output added. Call this after `close`."""
        if self._failure:
            raise self._failure
        if self._lines:
            self._lines.finish()
        match json.loads(self._received.lstrip(PAUSE) or "null"):
            case str(error):
                raise CannotStart(f"Cannot start {self._spec['argv'][0]!r}: {error}.")
            case None:
                ended = Exit.killed(time.monotonic() - self._started, "it was killed")
            case fields:
                use = fields.pop("use")
                ended = Exit(**fields, use=use and ResourceUse(**use))
        if self._overrun:
            ended = replace(ended, status=-signal.SIGKILL, overrun=self._overrun)
        return replace(ended, stdout=self._stdout.text(), stderr=self._stderr.text())

    def _send(self, message: bytes) -> None:
        with suppress(OSError):  # The monitor has finished; `_receive` finds out.
            self._link.sendall(message)

    def _receive(self) -> None:
        data = b""
        with suppress(ConnectionResetError):  # The monitor finished with a message unread.
            data = self._link.recv(4096)
        self._received += data
        self._has_received.set()
        if not data:
            self._loop.remove_reader(self._link)
            self.ended.set_result(None)

    def _on_stdout(self, data: bytes) -> None:
        self._check_size(data)
        try:
            if self._copy and not self._failure:
                self._copy.write(data)
            if self._lines and not self._failure:
                self._lines.add(data)
        except Exception as error:  # noqa: BLE001 - `result` raises it, once the tree is gone.
            self._failure = error
            self.stop()

    def _check_size(self, _: bytes) -> None:
        if self._stdout.size + self._stderr.size > self._output_mb * 2**20:
            self._overrun = f"it printed more than its limit of {self._output_mb:g} MB"
            self.stop()


def _disconnect(control: socket.socket) -> None:
    with control, suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)  # A fork of the engine may hold it too.


async def _despite_cancellation(future: asyncio.Future[None]) -> None:
    """Wait for `future`, and only then let a cancellation through."""
    cancellation = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation


def _default_memory_limit_mb() -> int:
    """Return 80% of the machine's memory, or of the container's limit if that is lower."""
    sizes = [psutil.virtual_memory().total]
    for container_limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", container_limit).read_text()))
    return int(0.8 * min(sizes)) >> 20
