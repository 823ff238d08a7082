"""The status file: a small snapshot of a long operation, rewritten at every heartbeat."""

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


class Gauge(Record):
    used: float | None
    limit: float | None


class OpenRequest(Record):
    id: int
    key: str
    fix: str


class Status(Record):
    version: int = STATUS_VERSION
    operation: str = "evolve"
    state: State
    phase: str
    pid: int
    host: str
    heartbeat: float
    goal: str
    objective: str | None = None
    baseline_score: float | None = None
    best_score: float | None = None
    best_experiment: int | None = None
    budgets: dict[str, Gauge] = {}
    workers: dict[str, str] = {}
    """What is in flight, and what each piece of it is doing."""
    recent: tuple[str, ...] = ()
    stopped_reason: str | None = None
    detail: str | None = None
    direction: Direction | None = None
    curve: tuple[tuple[int, float], ...] = ()
    """Each new best score, after the number of experiments that had finished by then."""
    outcomes: dict[str, int] = {}
    """How many experiments ended with each status."""
    requests: tuple[OpenRequest, ...] = ()
    verdict: str | None = None
    """What the closing runs found. Until there is one, the best score is unconfirmed."""

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1))

    def current_state(self) -> State:
        """A process that hangs or dies cannot say so; its reader has to find out."""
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
