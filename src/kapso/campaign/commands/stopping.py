"""This module asks a running campaign to stop, through a file.

No signal is sent, since the campaign may run inside the user's own program. Each run makes a new,
empty stop file and holds its lock. Writing to the file asks that run to stop, and no other. The
lock shows whether the run is alive, and when it has ended.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from kapso.files import locked, take_lock
from kapso.workspace.layout import STATE_DIR

POLL_SECONDS = 0.1


class StopListener(ExitStack):
    """The running campaign's end of the stop file, which it keeps locked while it runs.

    Open it under the campaign's lock, and leave it after that is released.
    """

    _file: TextIO | None = None

    def open(self, root: Path) -> None:
        """Start with an empty stop file, so that no earlier request counts."""
        _stop_file(root).unlink(missing_ok=True)
        _stop_file(root).touch(0o600)
        self._file = self.enter_context(locked(_stop_file(root)))

    @property
    def asked(self) -> bool:
        """Whether someone has asked this run to stop."""
        return self._file is not None and os.fstat(self._file.fileno()).st_size > 0

    @contextmanager
    def cancelling(self, after: asyncio.Event | None) -> Iterator[asyncio.Task[None]]:
        """Let a stop request cancel the current task, as Ctrl-C does, once `after` is set."""
        listener = asyncio.create_task(self._cancel(asyncio.current_task(), after))
        try:
            yield listener
        finally:
            listener.cancel()

    async def _cancel(self, task: asyncio.Task[Any] | None, after: asyncio.Event | None) -> None:
        if after:
            await after.wait()
        while not self.asked:
            await asyncio.sleep(POLL_SECONDS)
        if task:
            task.cancel()


def is_running(root: Path) -> bool:
    """Tell whether a process is running the campaign at `root`."""
    try:
        with _stop_file(root).open("rb") as file:
            take_lock(file, busy=BlockingIOError(), shared=True)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def ask_to_stop(root: Path, *, wait: bool) -> None:
    """Ask the running campaign to stop. With `wait`, return only when it has ended."""
    with _stop_file(root).open("ab", buffering=0) as file:
        file.write(b"stop\n")
        if wait:
            take_lock(file, shared=True)


def _stop_file(root: Path) -> Path:
    return root / STATE_DIR / "stop"
