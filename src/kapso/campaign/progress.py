"""A campaign's progress reporter derives its status from the journal and the budget."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from kapso.budget import Budget
from kapso.formatting import headline
from kapso.journal.history import History
from kapso.journal.launch import ERROR_STOPS, AgentChosen, Launch, Outcome, Tick
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE
from kapso.journal.status import HEARTBEAT_SECONDS, OpenRequest, State
from kapso.journal.store import Journal
from kapso.status.console import Console
from kapso.status.reporter import StatusCallback, StatusReporter
from kapso.text import one_line

CURVE_POINTS = 100

_ENDINGS: dict[str, State] = {
    **dict.fromkeys(ERROR_STOPS, "failed"),
    "waiting_for_user": "waiting",
}


class Progress(StatusReporter):
    """The status reporter of a campaign."""

    def __init__(
        self,
        journal: Journal,
        budget: Budget,
        status_file: Path,
        console: Console,
        on_status: StatusCallback | None,
    ) -> None:
        super().__init__(status_file, console, on_status)
        self._journal = journal
        self._budget = budget

    def _final_state(self) -> tuple[State, str | None]:
        if (outcome := self._journal.find(Outcome)) is None:
            return "waiting", "for `kapso experiment`"
        return _ENDINGS.get(outcome.stopped_reason, "done"), outcome.stop_detail

    def _state_after_error(self, known: bool) -> State:
        """Return `waiting` if it only refused one command of an external agent."""
        chosen = self._journal.find(AgentChosen)
        return "waiting" if known and chosen and chosen.agent == "external" else "failed"

    def _refresh(self) -> None:
        super()._refresh()
        if self._journal.unrecorded_seconds >= HEARTBEAT_SECONDS:
            with suppress(OSError):  # the next write that matters will report a full disk
                self._journal.append(Tick())

    def _status_fields(self) -> dict[str, Any]:
        journal, results = self._journal, self._journal.history.results
        objective, outcome = journal.find(Objective), journal.find(Outcome)
        best = outcome.verdict.winner if outcome else journal.history.best
        scores = [results[id_].score if id_ in results else None for id_ in (BASELINE, best)]
        return {
            "goal": journal.latest(Launch).goal,
            "objective": objective.describe() if objective else None,
            "baseline_score": outcome.verdict.baseline_score if outcome else scores[0],
            "best_score": outcome.verdict.final_score if outcome else scores[1],
            "best_experiment": best,
            "budgets": self._budget.gauges(),
            "stopped_reason": outcome.stopped_reason if outcome else None,
            "direction": objective.direction if objective else None,
            "curve": _curve(journal.history),
            "outcomes": Counter(each.status for each in results.values() if each.experiment),
            "requests": [
                OpenRequest(id=each.id, key=one_line(each.key), fix=one_line(each.fix, 400))
                for each in journal.open_requests
            ],
            "verdict": _verdict(outcome, objective) if outcome and objective else None,
        }


def _verdict(outcome: Outcome, objective: Objective) -> str:
    found = headline(outcome.verdict.improved, outcome.succeeded, objective.target)
    return f"{found}. {outcome.verdict.note}"


def _curve(history: History) -> list[tuple[int, float]]:
    """Return the best score after each improvement, thinned to about `CURVE_POINTS` points."""
    places = {id_: place for place, id_ in enumerate(history.results)}
    points, place = [], 0
    for id_ in history.leaders:
        if id_ in places and (score := history.results[id_].score) is not None:
            place = max(place, places[id_])  # after a veto, an earlier experiment takes the lead
            points.append((place, score))
    return points[: -1 : len(points) // CURVE_POINTS + 1] + points[-1:]
