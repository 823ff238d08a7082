"""What model calls consumed."""

from contextlib import AbstractContextManager
from typing import Protocol

from kapso.record import Record


class Usage(Record):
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
    def approve(self) -> None:
        """Called before every request. Raises `OutOfBudget` to refuse it."""

    def record(self, usage: Usage) -> None:
        """Called as soon as a request is answered."""

    def waiting(self, reason: str) -> None:
        """Tells the user of a delay, such as a model that is loading."""

    def resting(self, reason: str) -> AbstractContextManager[object]:
        """Open while an outage or a limit is waited out. The agent's deadline stands still."""
