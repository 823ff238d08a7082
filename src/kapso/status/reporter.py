"""The status reporter tells the user and other programs how a long operation is going."""

import asyncio
import os
import socket
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from kapso.errors import KapsoError
from kapso.journal.status import HEARTBEAT_SECONDS, State, Status
from kapso.status.console import Console
from kapso.text import one_line

StatusCallback = Callable[[dict[str, Any]], object]


class StatusReporter(ABC):
    """Publishes an operation's status to its status file, the console and `on_status`.

    A subclass supplies the fields that are particular to its kind of operation.
    """

    def __init__(
        self, status_file: Path, console: Console, on_status: StatusCallback | None
    ) -> None:
        self.say = console.say
        self.status_file = status_file
        self._console = console
        self._on_status = on_status
        self._phase = "starting"
        self._workers: dict[str, str] = {}
        self._recent: deque[str] = deque(maxlen=8)
        self._callback_failed = False

    @asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        """Publish the status regularly while the block runs, and then publish how it ended."""
        self._publish()
        refresher = asyncio.create_task(self._refresh_periodically())
        try:
            yield
        except BaseException as error:
            known = isinstance(error, KapsoError | OSError)
            self._publish(
                self._state_after_error(known), str(error) if known else type(error).__name__
            )
            raise
        else:
            self._publish(*self._final_state())
        finally:
            refresher.cancel()

    def enter(self, phase: str) -> None:
        """Start a new phase of the work, and publish that at once."""
        self._phase = phase
        self._publish()

    def event(self, line: str) -> None:
        """Print a line, and list it among the status's recent events."""
        self._recent.append(line)
        self.say(line)

    def notice(self, line: str) -> None:
        """Report an event unless it was just reported, as several workers may do at once."""
        if line not in list(self._recent)[-2:]:
            self.event(line)

    @contextmanager
    def worker(self, name: str) -> Iterator[Callable[[str], None]]:
        """List a piece of work in the status, and yield a function that sets what it is doing."""
        self._workers[name] = "starting"
        try:
            yield lambda doing: self._workers.update({name: one_line(doing, 100)})
        finally:
            self._workers.pop(name, None)

    @abstractmethod
    def _status_fields(self) -> dict[str, Any]:
        """Return the fields of the status that are particular to this operation."""

    def _final_state(self) -> tuple[State, str | None]:
        """Return the state and its detail, for an operation that ended without an exception."""
        return "done", None

    def _state_after_error(self, known: bool) -> State:
        """Return the state after an exception. `known` is true if its message is for the user."""
        return "failed"

    def _refresh(self) -> None:
        """Do what is due at each regular interval. A subclass may add to it."""
        self._publish()

    async def _refresh_periodically(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._refresh()

    def _publish(self, state: State = "running", detail: str | None = None) -> None:
        status = Status(
            state=state,
            phase=self._phase,
            pid=os.getpid(),
            host=socket.gethostname(),
            heartbeat=time.time(),
            workers=dict(self._workers),
            recent=tuple(self._recent),
            detail=detail,
            **self._status_fields(),
        )
        with suppress(OSError):
            status.write(self.status_file)
        self._console.show(status)
        try:
            if self._on_status:
                self._on_status(status.model_dump(mode="json"))
        except Exception as error:  # noqa: BLE001  a broken display must not end the work
            if not self._callback_failed:
                self.say(f"on_status raised {error!r}; the work goes on.")
            self._callback_failed = True
