"""This module keeps commands running while the caller goes on, and collects what they print."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from kapso.config import LimitSettings
from kapso.errors import KapsoError
from kapso.runtime.process import Exit, ProcessRunner
from kapso.runtime.sandbox import Shell
from kapso.text import clip

LOG_LINES = 5_000
_LINE_CHARACTERS = 10_000
_SETTLE_SECONDS = 0.05
_WITH_STDERR = ("/bin/sh", "-c", 'exec "$@" 2>&1', "sh")

T = TypeVar("T")


class Background:
    """A process runner on a thread of its own. No command outlives `close`, or the caller."""

    def __init__(self, limits: LimitSettings, redact: Callable[[str], str]) -> None:
        # A server prints without end, and only its last lines are kept.
        self.runner = ProcessRunner(limits.model_copy(update={"output_mb": math.inf}))
        self.listener: Callable[[str], None] | None = None
        self._redact = redact
        self._lines: deque[str] = deque(maxlen=LOG_LINES)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="kapso", daemon=True)
        self._closing = threading.Lock()
        self._thread.start()
        self.submit(self.runner.__aenter__()).result()

    def confined(
        self, shell: Shell, argv: Sequence[str], env: Mapping[str, str] = {}
    ) -> Future[Exit]:
        """Start a command in the sandbox's `shell`. What it prints goes to the log."""
        return self.submit(shell.run([*_WITH_STDERR, *argv], env=env, on_line=self._append))

    def trusted(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: str = ""
    ) -> Future[Exit]:
        """Start a command unconfined. It must run none of the solution's code on this machine."""
        argv = [*_WITH_STDERR, *argv]
        return self.submit(self.runner.run(argv, cwd=cwd, env=env, stdin=stdin, on_line=self.note))

    def note(self, line: str) -> None:
        """Add a line to the log, with secrets masked."""
        self._append(self._redact(line))

    def _append(self, redacted: str) -> None:
        self._lines.append(line := clip(redacted, _LINE_CHARACTERS))
        if self.listener:
            self.listener(line)

    def log(self) -> str:
        """Return the last `LOG_LINES` lines of the log."""
        if self._thread.is_alive():  # What a call printed may still be on its way.
            self._thread.join(_SETTLE_SECONDS)
        return "".join(f"{line}\n" for line in self._lines.copy())

    def failure(self, what: str) -> KapsoError:
        """Return an error that says `what`, and quotes the end of the log."""
        output = self.log()[-3000:].strip()
        return KapsoError(f"{what} Its last output:\n{output}" if output else what)

    def close(self) -> None:
        """End every command, and the thread. This may be called again, and from any thread."""
        with self._closing:
            if not self._loop.is_closed():
                asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
                self._loop.close()

    async def _shut_down(self) -> None:
        await self.runner.__aexit__()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        await asyncio.gather(*others, return_exceptions=True)

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Run `work` on the background thread. Raises `KapsoError` after `close`."""
        with self._closing:
            if self._loop.is_closed():
                work.close()
                raise KapsoError("The software was stopped.")
            return asyncio.run_coroutine_threadsafe(work, self._loop)
