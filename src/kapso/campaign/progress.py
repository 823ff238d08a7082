"""What a running campaign tells the outside: lines on the console, and the status file."""

import asyncio
import os
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from kapso.campaign.budget import Budget
from kapso.errors import KapsoError
from kapso.journal.launch import AgentChosen, Launch, Outcome, Tick
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE
from kapso.journal.status import HEARTBEAT_SECONDS, State, Status
from kapso.journal.store import Journal
from kapso.report.console import Console
from kapso.text import one_line

StatusCallback = Callable[[dict[str, Any]], object]
_ENDINGS: dict[str, State] = {"agent_unavailable": "failed", "waiting_for_user": "waiting"}


class Progress:
    def __init__(
        self,
        journal: Journal,
        budget: Budget,
        status_file: Path,
        console: Console,
        on_status: StatusCallback | None,
    ) -> None:
        self.say = console.say
        self._journal = journal
        self._budget = budget
        self._status_file = status_file
        self._console = console
        self._on_status = on_status
        self._phase = "starting"
        self._workers: dict[str, str] = {}
        self._recent: deque[str] = deque(maxlen=8)
        self._callback_failed = False

    @asynccontextmanager
    async def beating(self) -> AsyncIterator[None]:
        """Keep the status fresh, and leave it saying how the campaign ended."""
        self._beat()
        heart = asyncio.create_task(self._keep_beating())
        try:
            yield
        except BaseException as error:
            known = isinstance(error, KapsoError | OSError)
            chosen = self._journal.find(AgentChosen)
            # One refused command does not fail a campaign that an agent outside is driving.
            state: State = (
                "waiting" if known and chosen and chosen.agent == "external" else "failed"
            )
            self._beat(state, str(error) if known else type(error).__name__)
            raise
        else:
            outcome = self._journal.find(Outcome)
            if outcome is None:
                self._beat("waiting", "for `kapso experiment`")
            else:
                self._beat(_ENDINGS.get(outcome.stopped_reason, "done"), outcome.stop_detail)
        finally:
            heart.cancel()

    def enter(self, phase: str) -> None:
        self._phase = phase
        self._beat()

    def event(self, line: str) -> None:
        self._recent.append(line)
        self.say(line)

    def notice(self, line: str) -> None:
        """An event that several workers may report at once."""
        if line not in list(self._recent)[-2:]:
            self.event(line)

    @contextmanager
    def worker(self, name: str) -> Iterator[Callable[[str], None]]:
        """List a piece of work in the status, with a way to say what it is doing."""
        self._workers[name] = "starting"
        try:
            yield lambda doing: self._workers.update({name: one_line(doing, 100)})
        finally:
            self._workers.pop(name, None)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._beat()
            if self._journal.unrecorded_seconds >= HEARTBEAT_SECONDS:
                with suppress(OSError):  # the next write that matters will report a full disk
                    self._journal.append(Tick())

    def _beat(self, state: State = "running", detail: str | None = None) -> None:
        status = self._status(state, detail)
        with suppress(OSError):
            status.write(self._status_file)
        self._console.show(status)
        try:
            if self._on_status:
                self._on_status(status.model_dump(mode="json"))
        except Exception as error:  # noqa: BLE001  a display is not worth a night's work
            if not self._callback_failed:
                self.say(f"on_status raised {error!r}; the campaign goes on.")
            self._callback_failed = True

    def _status(self, state: State, detail: str | None) -> Status:
        journal, results = self._journal, self._journal.history.results
        objective, outcome = journal.find(Objective), journal.find(Outcome)
        best = outcome.verdict.winner if outcome else journal.history.best
        scores = [results[id_].score if id_ in results else None for id_ in (BASELINE, best)]
        return Status(
            state=state,
            phase=self._phase,
            pid=os.getpid(),
            host=socket.gethostname(),
            heartbeat=time.time(),
            goal=journal.latest(Launch).goal,
            objective=objective.describe() if objective else None,
            baseline_score=outcome.verdict.baseline_score if outcome else scores[0],
            best_score=outcome.verdict.final_score if outcome else scores[1],
            best_experiment=best,
            budgets=self._budget.gauges(),
            workers=self._workers,
            recent=tuple(self._recent),
            stopped_reason=outcome.stopped_reason if outcome else None,
            detail=detail,
        )
