"""The status file is a small snapshot of a long operation, rewritten at every heartbeat.

Other processes, such as `kapso watch`, read it to show progress without opening the journal.
"""

import socket
import time
from pathlib import Path
from typing import Literal

from kapso.files import write_atomically
from kapso.journal.objective import Direction
from kapso.record import Record

HEARTBEAT_SECONDS = 2.0
STATUS_FILE = "status.json"
STATUS_VERSION = 1

State = Literal["running", "stalled", "dead", "waiting", "done", "failed"]
"""How an operation stands. "stalled" and "dead" are never written: `current_state` infers them."""


class Gauge(Record):
    """How much of one budget is used. None means that the amount is unknown, or has no limit."""

    used: float | None
    limit: float | None


class OpenRequest(Record):
    """The part of an unanswered `Request` that the status shows."""

    id: int
    key: str
    fix: str


class Status(Record):
    """The content of the status file."""

    version: int = STATUS_VERSION
    operation: str = "evolve"
    state: State
    phase: str
    pid: int
    host: str
    heartbeat: float
    """The Unix time at which the file was written."""
    goal: str
    objective: str | None = None
    baseline_score: float | None = None
    best_score: float | None = None
    best_experiment: int | None = None
    budgets: dict[str, Gauge] = {}
    workers: dict[str, str] = {}
    """What is in flight, and what each piece of it is doing."""
    recent: tuple[str, ...] = ()
    """The last few lines of progress."""
    stopped_reason: str | None = None
    detail: str | None = None
    """More on why the operation stopped or failed."""
    direction: Direction | None = None
    curve: tuple[tuple[int, float], ...] = ()
    """Each new best score, after the number of experiments that had finished by then."""
    outcomes: dict[str, int] = {}
    """How many experiments ended with each status."""
    requests: tuple[OpenRequest, ...] = ()
    verdict: str | None = None
    """What the closing runs found. Until there is one, the best score is unconfirmed."""

    def write(self, path: Path) -> None:
        """Replace the file at `path` all at once, so that no reader sees half of it."""
        if path.parent.is_dir():  # A folder that the user has moved or deleted stays away.
            write_atomically(path, self.model_dump_json(indent=1), sole_writer=True)

    def current_state(self) -> State:
        """Return `state`, or "dead" or "stalled" if the process has died or hangs.

        Such a process cannot say so itself, so its reader has to find out.
        """
        if self.state != "running":
            return self.state
        if self.host == socket.gethostname() and not self._process_lives():
            return "dead"
        return "stalled" if time.time() - self.heartbeat > 3 * HEARTBEAT_SECONDS else "running"

    def _process_lives(self) -> bool:
        import psutil

        try:
            process = psutil.Process(self.pid)
            # A process that started after the last heartbeat only has the same id.
            born_in_time = process.create_time() <= self.heartbeat + HEARTBEAT_SECONDS
            return born_in_time and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
