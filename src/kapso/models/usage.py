"""This module defines what model calls consume, and the meter that approves and records them."""

from contextlib import AbstractContextManager
from typing import Protocol

from kapso.record import Record


class Usage(Record):
    """The calls, tokens and cost of some model calls. Usages can be added."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    """None when a price is unknown; a sum with an unknown part is unknown."""

    def __add__(self, other: "Usage") -> "Usage":
        mine, theirs = self.cost_usd, other.cost_usd
        return Usage(
            model_calls=self.model_calls + other.model_calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=None if mine is None or theirs is None else mine + theirs,
        )


class Meter(Protocol):
    """The caller's hooks around each model request, which enforce a budget and report delays."""

    def approve(self) -> None:
        """Allow the next request, or raise `OutOfBudget` to refuse it."""

    def record(self, usage: Usage) -> None:
        """Record the usage of a request as soon as it is answered."""

    def waiting(self, reason: str) -> None:
        """Tell the user of a delay, such as a model that is loading."""

    def resting(self, reason: str) -> AbstractContextManager[object]:
        """Return a context for waiting out an outage or a rate limit. It stops the deadline."""
