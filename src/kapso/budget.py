"""The budget tracks the experiments, evaluations, time and dollars that a campaign has left.

What is spent comes from the journal. Work in flight counts too, so that no cap is overrun.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import count

from kapso.config import BudgetSettings
from kapso.errors import OutOfBudget
from kapso.formatting import counted
from kapso.journal.launch import StopReason
from kapso.journal.records import BASELINE
from kapso.journal.status import Gauge
from kapso.journal.store import Journal
from kapso.models.usage import Usage

UNLIMITED = 10**9
SECONDS_PER_DOLLAR = 600
AUDIT_SECONDS = 30
RESERVED_SHARE = 1 / 3
"""The most of any budget that is held back for the closing runs, unless the user says."""


@dataclass(frozen=True)
class Stop:
    """Why a search ends."""

    reason: StopReason
    detail: str


@dataclass(frozen=True)
class ClosingNeeds:
    """What confirming the winner is expected to take."""

    evaluations: int
    audit: bool
    """The winner will be audited, which takes a model call's time and money."""


@dataclass
class InFlight:
    """An experiment that is under way."""

    owed: int
    """The evaluations that are set aside for it."""
    worker: int
    began: float
    dollars: float = 0.0


class Budget:
    """A campaign's caps. Of each, it reserves what `closing_needs` says that the end will take.

    Time has three marks. New work stops where the reserve begins. A third into the reserve, agents
    are cut off; at two thirds, the evaluations of their work. The rest confirms the winner.
    """

    def __init__(
        self, limits: BudgetSettings, journal: Journal, closing_needs: Callable[[], ClosingNeeds]
    ) -> None:
        self.limits = limits
        self._closing_needs = closing_needs
        self._is_searching = self._is_closing = False
        self._held_back = 0
        self._journal = journal
        self._history = journal.history
        minutes = limits.time_budget_minutes
        self._end = minutes * 60 if minutes else math.inf
        self._flights: dict[int, InFlight] = {}
        self._evaluating = 0

    def refusal(self) -> Stop | None:
        """Return why no experiment can start now, or None if one can."""
        limits = self.limits
        if self.experiments_left() < 1:
            return Stop(
                "max_iterations",
                f"the cap of {counted(limits.max_iterations, 'experiment')} is reached",
            )
        if self._search_seconds() <= 0:
            return self.exhausted("time")
        if self._free_evaluations() - self._owed() < 1:
            return self.exhausted("evaluations")
        if not self._can_pay_for_another():
            return self.exhausted("cost")
        return None

    @property
    def in_flight(self) -> list[int]:
        return list(self._flights)

    def experiments_left(self) -> int:
        """Return how many more experiments may start."""
        return self.limits.max_iterations - self._finished() - len(self._flights)

    def begin(self, experiment: int, trials: int | None = None) -> None:
        """Set evaluations aside for an experiment: its `trials`, or else an even share."""
        share = 1
        if self.limits.max_evaluations is not None:
            free = self._free_evaluations() - self._owed()
            even = math.ceil(free / max(1, self.experiments_left()))
            share = max(1, min(free, trials + 1) if trials else even)
        busy = {flight.worker for flight in self._flights.values()}
        worker = next(number for number in count() if number not in busy)
        self._flights[experiment] = InFlight(share, worker, self._journal.elapsed)

    def charge(self, experiment: int | None, dollars: float) -> None:
        """Add to what an experiment in flight has cost."""
        if experiment in self._flights:
            self._flights[experiment].dollars += max(0, dollars)

    def spent_on(self, experiment: int) -> dict[str, float]:
        """Return what an experiment in flight has taken so far, as fields of its `Result`."""
        flight = self._flights[experiment]
        return {"seconds": self._journal.elapsed - flight.began, "cost_usd": flight.dollars}

    def worker_of(self, experiment: int) -> int:
        """Return the number of the worker that has the experiment, which picks its GPUs."""
        return self._flights[experiment].worker if experiment in self._flights else 0

    def seconds_per_dollar(self) -> float:
        """Return the rate at which the search trades time against money."""
        minutes, dollars = self.limits.time_budget_minutes, self.limits.cost_budget
        return minutes * 60 / dollars if minutes and dollars else SECONDS_PER_DOLLAR

    def trials_for(self, experiment: int) -> int | None:
        """Return how often its agent may still evaluate work in progress. None is no limit."""
        return (
            None
            if self.limits.max_evaluations is None
            else max(0, self._flights[experiment].owed - 1)
        )

    def dollars_for_one(self) -> float | None:
        """Return one experiment's share of the dollars that are left. None is no limit."""
        if self.limits.cost_budget is None:
            return None
        return max(0, self._free_dollars()) / max(1, len(self._flights))

    def end(self, experiment: int) -> None:
        """Take an experiment out of flight, and free what was set aside for it."""
        del self._flights[experiment]

    def begin_search(self) -> None:
        """Start to keep the reserve, since the baseline is measured."""
        self._is_searching = True

    def begin_closing(self) -> None:
        """Release the reserve, since the search is over."""
        self._is_closing = True

    @contextmanager
    def holding_back(self, evaluations: int) -> Iterator[None]:
        """Keep that many evaluations from being spent within the block."""
        self._held_back = evaluations
        try:
            yield
        finally:
            self._held_back = 0

    @contextmanager
    def evaluation(self, experiment: int, *, is_submission: bool) -> Iterator[None]:
        """Count an evaluation from its start. That of a submission frees the rest of its share."""
        if (flight := self._flights.get(experiment)) and flight.owed:
            flight.owed = 0 if is_submission else max(1, flight.owed - 1)
        self._evaluating += 1
        try:
            yield
        finally:
            self._evaluating -= 1

    def affordable(self) -> int:
        """Return how many evaluations can run now, besides one for each experiment in flight."""
        owed = sum(bool(flight.owed) for flight in self._flights.values())
        seconds = self.seconds_left() if self._is_closing else self._search_seconds()
        counts = [self._free_evaluations() - owed, seconds / self._evaluation_seconds()]
        if price := self._evaluation_price():
            counts.append(self._free_dollars() / price - owed - self._evaluating + 1e-9)
        return int(max(0, min(UNLIMITED, *counts) - self._held_back))

    def approve_model_call(self) -> None:
        """Raise `OutOfBudget` unless there is time and money for one more model call."""
        if self.seconds_left() <= 0:
            raise OutOfBudget(self.exhausted("time").detail)
        typical = self._call_price()
        # Each experiment in flight may have a call under way, whose price is not yet on record.
        if typical and self._free_dollars() < typical * max(1, len(self._flights)) - 1e-9:
            raise OutOfBudget(self.exhausted("cost").detail)

    def seconds_left(self) -> float:
        """Return the time until the very end, which may be infinite."""
        return self._end - self._journal.elapsed

    def agent_seconds(self) -> float:
        """Return the time until agents are cut off."""
        return self.seconds_left() - self._reserved_seconds() * 2 / 3

    def scoring_seconds(self) -> float:
        """Return how long finished work may take to be scored."""
        left = self.seconds_left()
        return max(left - self._reserved_seconds() / 3, min(left, 2 * self._evaluation_seconds()))

    def hurry(self, seconds: float) -> None:
        """Bring the end forward to `seconds` from now, as after Ctrl-C."""
        self._end = min(self._end, self._journal.elapsed + seconds)

    def gauges(self) -> dict[str, Gauge]:
        """Return what is used of each budget, for the status."""
        limits = self.limits
        return {
            "experiments": Gauge(used=self._finished(), limit=limits.max_iterations),
            "evaluations": Gauge(used=len(self._history.evaluations), limit=limits.max_evaluations),
            "minutes": Gauge(used=self._journal.elapsed / 60, limit=limits.time_budget_minutes),
            "dollars": Gauge(used=self._journal.cost_usd, limit=limits.cost_budget),
        }

    def _needs(self) -> ClosingNeeds:
        return self._closing_needs() if self._is_searching else ClosingNeeds(0, audit=False)

    def _owed(self) -> int:
        return sum(flight.owed for flight in self._flights.values())

    def _finished(self) -> int:
        """Count the experiments that have a result and are no longer in flight."""
        results = self._history.results
        return len(results) - (BASELINE in results) - sum(id_ in results for id_ in self._flights)

    def _reserved(self, each: float, total: float, extra: float = 0) -> float:
        return (
            0
            if self._is_closing
            else min(self._needs().evaluations * each + extra, total * RESERVED_SHARE)
        )

    def _call_price(self) -> float:
        return self._journal.model_cost / max(1, self._history.usage.model_calls)

    def _free_evaluations(self) -> int:
        if (cap := self.limits.max_evaluations) is None:
            return UNLIMITED
        used = len(self._history.evaluations) + self._evaluating
        return cap - used - int(self._reserved(1, cap))

    def _free_dollars(self) -> float:
        if (cap := self.limits.cost_budget) is None:
            return math.inf
        audit = self._call_price() if self._needs().audit else 0
        return cap - self._journal.known_cost - self._reserved(self._evaluation_price(), cap, audit)

    def _can_pay_for_another(self) -> bool:
        if self.limits.cost_budget is None:
            return True
        submitted = len(self._history.submissions) - 1
        if not submitted and self._flights:
            return False  # the first experiment shows what one costs
        typical = self._journal.model_cost / max(1, submitted) + self._evaluation_price()
        free = self._free_dollars()
        return free > 0 and free >= typical * (len(self._flights) + 1) - 1e-9

    def _search_seconds(self) -> float:
        return self.seconds_left() - self._reserved_seconds()

    def _reserved_seconds(self) -> float:
        if (minutes := self.limits.finalization_reserve_minutes) is not None:
            return minutes * 60
        if self._end == math.inf:
            return 0
        needed = 1.5 * (self._needs().evaluations + 1) * self._evaluation_seconds() + 1
        # A short budget is for experiments first.
        audit = min(AUDIT_SECONDS, self._end / 10) if self._needs().audit else 0
        return min(needed + audit, self._end * RESERVED_SHARE)

    def _evaluation_seconds(self) -> float:
        runs = (self._history.evaluations_of.get(id_) for id_ in (BASELINE, self._history.best))
        return 0.01 + max((run[-1].measurement.seconds for run in runs if run), default=0)

    def _evaluation_price(self) -> float:
        return self._journal.evaluation_cost / max(1, len(self._history.evaluations))

    def exhausted(self, kind: str) -> Stop:
        """Return the stop for a spent budget of `time`, `evaluations` or `cost`."""
        limits = self.limits
        minutes = counted(limits.time_budget_minutes or 0, "minute")
        evaluations = counted(limits.max_evaluations or 0, "evaluation")
        details = {
            "time": f"the time budget of {minutes} is spent",
            "evaluations": f"the budget of {evaluations} is spent",
            "cost": f"the cost budget of ${limits.cost_budget or 0:g} is spent",
        }
        return Stop("budget_exhausted", details[kind])


@asynccontextmanager
async def metered_question(
    journal: Journal, budget: Budget, tell_user: Callable[[str], None], seconds: float
) -> AsyncIterator["CampaignMeter"]:
    """Put one of the campaign's own questions to a model under its budget."""
    meter = CampaignMeter(journal, budget, tell_user)
    async with meter.limit(seconds, budget.seconds_left()):
        yield meter


class CampaignMeter:
    """The `Meter` of one agent's run: it journals usage, and keeps the budget and a deadline."""

    def __init__(
        self,
        journal: Journal,
        budget: Budget,
        tell_user: Callable[[str], None],
        experiment: int | None = None,
    ) -> None:
        self._experiment = experiment
        self.waiting = tell_user
        self._journal = journal
        self._budget = budget
        self._timeout: asyncio.Timeout | None = None
        self._deadline = self._budget_end = math.inf

    def approve(self) -> None:
        self._budget.approve_model_call()

    def record(self, usage: Usage) -> None:
        self._journal.append(usage)
        self._budget.charge(self._experiment, usage.cost_usd or 0.0)

    @asynccontextmanager
    async def limit(self, own_seconds: float, budget_seconds: float) -> AsyncIterator[None]:
        """Raise `TimeoutError` at the run's own deadline or the budget's, whichever is first."""
        now = time.monotonic()
        self._deadline, self._budget_end = now + own_seconds, now + budget_seconds
        async with asyncio.timeout(min(own_seconds, budget_seconds)) as self._timeout:
            yield

    @property
    def out_of_time(self) -> bool:
        """Whether the campaign's time ends before the run's own deadline."""
        return self._budget_end < self._deadline

    @contextmanager
    def resting(self, reason: str) -> Iterator[None]:
        """Stop the run's clock while a rate limit is waited out. The campaign's goes on."""
        self.waiting(reason)
        began = time.monotonic()
        self._end_at(self._budget_end)
        try:
            yield
        finally:
            self._deadline += time.monotonic() - began
            self._end_at(min(self._deadline, self._budget_end))

    def _end_at(self, moment: float) -> None:
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(moment)
