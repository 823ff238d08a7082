"""Puts one agent's run under the campaign's budget, a deadline and the journal."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from kapso.campaign.budget import Budget
from kapso.journal.store import Journal
from kapso.runtime.usage import Usage


class CampaignMeter:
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
        """Raises `TimeoutError` at the earlier of the two."""
        now = time.monotonic()
        self._deadline, self._budget_end = now + own_seconds, now + budget_seconds
        async with asyncio.timeout(min(own_seconds, budget_seconds)) as self._timeout:
            yield

    @property
    def out_of_time(self) -> bool:
        """The limit that was hit is the campaign's, and not the run's own."""
        return self._budget_end < self._deadline

    @contextmanager
    def resting(self, reason: str) -> Iterator[None]:
        """Waiting out a rate limit takes from the campaign's time, but not from the run's."""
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
