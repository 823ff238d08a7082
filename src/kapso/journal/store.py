"""The journal is one SQLite file to which every record of a campaign is appended.

Nothing in it is ever changed or deleted. Opening it replays the records, which is all that a resume
needs. Only the process that holds the campaign's lock may append.
"""

import os
import socket
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar, cast

from pydantic import ValidationError

from kapso.errors import InputError
from kapso.files import locked
from kapso.journal.history import History, Inbox
from kapso.journal.launch import (
    AgentChosen,
    Audit,
    HoldoutEvaluator,
    Launch,
    Origin,
    Outcome,
    Promotion,
    Tick,
)
from kapso.journal.objective import Objective
from kapso.journal.records import (
    BASELINE,
    Answered,
    BankPinned,
    Consulted,
    Evaluation,
    EvaluatorSpec,
    Experiment,
    Hint,
    Note,
    Pause,
    Request,
    Result,
    Submission,
    Tested,
)
from kapso.models.usage import Usage
from kapso.record import Record

FORMAT_VERSION = 3
"""Each version only adds kinds and fields, so an older file is read as it is."""

# These names are stored: a class may be renamed, its key may not.
_KINDS: dict[str, type[Record]] = {
    "launch": Launch,
    "agent": AgentChosen,
    "origin": Origin,
    "evaluator": EvaluatorSpec,
    "holdout_evaluator": HoldoutEvaluator,
    "objective": Objective,
    "experiment": Experiment,
    "usage": Usage,
    "submission": Submission,
    "evaluation": Evaluation,
    "tested": Tested,
    "result": Result,
    "promotion": Promotion,
    "audit": Audit,
    "note": Note,
    "request": Request,
    "pause": Pause,
    "answered": Answered,
    "bank": BankPinned,
    "consulted": Consulted,
    "hint": Hint,
    "tick": Tick,
    "outcome": Outcome,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
# Every record survives a kill as soon as it is appended. To survive a power cut it must be synced
# to the disk, which is slow. The first group is synced in the background, and the second with the
# result that follows it. All other records are synced before `append` returns.
_SYNCED_SOON = (Submission, Result, Promotion)
_SYNCED_LATER = (Experiment, Evaluation, Usage, Note, Consulted, Tick)

R = TypeVar("R", bound=Record)


class Journal:
    """A campaign's records, on disk and in memory.

    Opening replays the file into `history` and `inbox`, and `append` keeps them in step with it.
    Opening raises `InputError` if the file is damaged or was written by a newer Kapso.
    """

    def __init__(self, path: Path, *, read_only: bool = False, durable: bool = True) -> None:
        """Open the file. A journal that is not `durable` never waits for the disk."""
        self._durable = durable
        self.history = History()
        self.inbox = Inbox()
        self.audits: dict[int, Audit] = {}
        """The latest audit of each experiment that has had one."""
        self.model_cost = 0.0
        self.evaluation_cost = 0.0
        """The dollars that evaluators have reported as `cost_usd`."""
        self.earlier_launch: Launch | None = None
        """The launch that the latest resume replaced."""
        self._earlier_outcome: Outcome | None = None
        self._latest: dict[type[Record], Record] = {}
        self._earlier_seconds = self._recorded_seconds = 0.0
        self._opened = time.monotonic()
        self._path = path
        self._version = FORMAT_VERSION
        self._syncer = _Syncer(_wal_of(path))
        with _as_os_error(path):
            self._db = sqlite3.connect(_for_reading(path) if read_only else path, uri=read_only)
            try:
                self._open(path, read_only)
            except BaseException:
                self._db.close()
                raise

    @property
    def elapsed(self) -> float:
        """Seconds that the campaign has run, over all its resumes."""
        return self._earlier_seconds + time.monotonic() - self._opened

    @property
    def unrecorded_seconds(self) -> float:
        """The running time since the last record, which a kill would lose."""
        return self.elapsed - self._recorded_seconds

    @property
    def known_cost(self) -> float:
        """The dollars spent on models and evaluations, as far as their prices are known."""
        return self.model_cost + self.evaluation_cost

    @property
    def cost_usd(self) -> float | None:
        """The dollars spent, or None if that is unknown.

        It is unknown if a model has no price, or if all spending was by an agent that does not
        report it.
        """
        chosen = self.find(AgentChosen)
        unseen = (
            chosen is not None and chosen.agent in ("command", "external") and not self.known_cost
        )
        return None if unseen or self.history.usage.cost_usd is None else self.known_cost

    @property
    def baseline_commit(self) -> str:
        """The baseline's commit, which includes the evaluator once an agent has written one."""
        submitted = self.history.submissions.get(BASELINE)
        return submitted.commit if submitted else self.latest(Origin).commit

    @property
    def was_inconclusive(self) -> bool:
        """Whether the run before this resume ended with a gain that it could not confirm."""
        return self._earlier_outcome is not None and self._earlier_outcome.verdict.improved is None

    @property
    def open_requests(self) -> list[Request]:
        """The unanswered requests, oldest first. There are none once the goal is achieved."""
        outcome = self.find(Outcome)
        achieved = outcome is not None and outcome.stopped_reason == "goal_achieved"
        return [] if achieved else list(self.inbox.open.values())

    def append(self, *records: Record) -> None:
        """Store all of `records` durably, or none."""
        stamp = (time.time(), self.elapsed)
        rows = [(*stamp, _NAMES[type(record)], record.model_dump_json()) for record in records]
        with _as_os_error(self._path), self._db:
            if self._version < FORMAT_VERSION:
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                self._version = FORMAT_VERSION
            self._db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", rows)
        self._recorded_seconds = stamp[1]
        for record in records:
            self._index(record)
        if not self._durable:
            return
        if not all(isinstance(record, _SYNCED_LATER + _SYNCED_SOON) for record in records):
            self._syncer.sync()
        elif any(isinstance(record, _SYNCED_SOON) for record in records):
            self._syncer.sync_soon()

    def withdraw_resume(self) -> None:
        """Put back the launch and the outcome that a resume replaced, when it is refused."""
        self.append(*filter(None, [self.earlier_launch, self._earlier_outcome]))

    def find(self, kind: type[R]) -> R | None:
        """Return the latest record of this kind, or None if there is none."""
        return cast(R | None, self._latest.get(kind))

    def latest(self, kind: type[R]) -> R:
        """Return the latest record of this kind, which must exist."""
        return cast(R, self._latest[kind])

    def events(self) -> Iterator[tuple[float, float, Record]]:
        """Yield every record in order, with its Unix time and the campaign's running time."""
        rows = self._db.execute("SELECT time, elapsed, kind, body FROM events ORDER BY id")
        for moment, elapsed, kind, body in rows:
            try:
                record = _KINDS[kind].model_validate_json(body)
            except (KeyError, ValidationError):
                raise _damaged(self._path, f"a record of kind {kind!r} cannot be read") from None
            yield moment, elapsed, record

    def close(self) -> None:
        """Wait until the pending syncs are done, and close the file."""
        with closing(self._db):
            self._syncer.close()

    def _open(self, path: Path, read_only: bool) -> None:
        """Create the file's table, or check its version and replay its records."""
        self._db.execute(f"PRAGMA query_only = {read_only}")
        self._db.execute(f"PRAGMA synchronous = {'NORMAL' if self._durable else 'OFF'}")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer Kapso. Upgrade Kapso to open it.")
        self._version = version or FORMAT_VERSION
        if version == 0 and read_only:
            raise InputError(f"The campaign at {path.parent.parent} has not begun. Try again.")
        if version == 0:
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(f"""
                BEGIN;
                CREATE TABLE events
                    (id INTEGER PRIMARY KEY, time REAL, elapsed REAL, kind TEXT, body TEXT);
                PRAGMA user_version = {FORMAT_VERSION};
                COMMIT;""")
        for _, elapsed, record in self.events():
            self._index(record)
            self._earlier_seconds = self._recorded_seconds = elapsed
        self._keep_tuner_permission()

    def _keep_tuner_permission(self) -> None:
        """Give an older launch that chose the tuner `--tune '*'`.

        Before format 3, to choose the tuner was to let it change all that it found.
        """
        launch, chosen = self.find(Launch), self.find(AgentChosen)
        if launch and chosen and chosen.agent == "tuner" and "tune" not in launch.model_fields_set:
            self._latest[Launch] = launch.model_copy(update={"tune": ("*",)})

    def _index(self, record: Record) -> None:  # noqa: C901  a case for each kind
        """Add `record` to what the journal keeps in memory."""
        history = self.history
        if isinstance(record, Launch):
            self.earlier_launch, self._earlier_outcome = self.find(Launch), self.find(Outcome)
        self._latest[type(record)] = record
        match record:
            case Experiment():
                history.experiments[record.id] = record
            case Submission():
                history.submissions[record.experiment] = record
            case Evaluation():
                history.add_evaluation(record)
                self.evaluation_cost += max(0.0, record.measurement.metrics.get("cost_usd", 0.0))
            case Result():
                # A later result without a score takes back an earlier promotion.
                id_ = record.experiment
                if id_ in history.results and record.status != "scored" and id_ != BASELINE:
                    history.leaders[:] = [other for other in history.leaders if other != id_]
                history.results[id_] = record
            case Tested():
                history.tested[record.tree] = record
            case Promotion():
                history.leaders.append(record.experiment)
            case Audit():
                self.audits[record.experiment] = record
            case Note():
                history.notes.append(record)
            case Consulted():
                history.consulted.setdefault(record.experiment, []).append(record)
            case Hint():
                history.hints.append(record)
            case Usage():
                history.usage += record
                self.model_cost += record.cost_usd or 0.0
            case Request() | Pause() | Answered():
                self.inbox.add(record)
        if isinstance(record, Launch | Answered):
            # The campaign goes on, so an earlier ending no longer describes it.
            self._latest.pop(Outcome, None)


class _Syncer:
    """Syncs SQLite's write-ahead log as `synchronous = FULL` would, but can do so in a thread."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._thread = ThreadPoolExecutor(1, "kapso-journal")
        self._pending: deque[Future[None]] = deque()

    def sync_soon(self) -> None:
        """Start a sync in the background. Raise what an earlier one met, such as a failing disk."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()
        if len(self._pending) < 2:  # else the second has yet to start, and covers this one too
            self._pending.append(self._thread.submit(self.sync))

    def close(self) -> None:
        self._thread.shutdown()
        while self._pending:
            self._pending.popleft().result()

    def sync(self) -> None:
        with suppress(FileNotFoundError), self._log.open("rb", buffering=0) as file:
            os.fsync(file)


def _wal_of(path: Path) -> Path:
    """Return the path of the database's write-ahead log."""
    return path.with_name(f"{path.name}-wal")


def _for_reading(path: Path) -> str:
    """Return the URI with which to open the journal for reading.

    SQLite reads beside a writer through two more files, which only a writable folder can get.
    """
    if _wal_of(path).exists():
        return f"{path.as_uri()}?mode=ro"
    return f"{path.as_uri()}?{'mode=rw' if os.access(path.parent, os.W_OK) else 'immutable=1'}"


@contextmanager
def _as_os_error(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into Kapso's, so that a full disk is an `OSError` as for any file."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(f"{path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise _damaged(path, str(error)) from None


def _damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path} is damaged ({how}). Restore it from a backup.")


class CampaignBusy(InputError):
    """Another process is running the campaign."""


@contextmanager
def lock_campaign(path: Path) -> Iterator[None]:
    """Hold the campaign's lock file at `path`, and write into it which process holds it.

    Only one process at a time may run a campaign. Raises `CampaignBusy` if another does.
    """
    holder = (path.exists() and path.read_text()) or "another process"
    busy = CampaignBusy(
        f"This campaign is already running, held by {holder}. Wait for it to end, or stop it first."
    )
    with locked(path, busy=busy) as file:
        file.truncate(0)
        file.write(f"pid {os.getpid()} on {socket.gethostname()}")
        file.flush()
        yield
