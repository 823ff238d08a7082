"""A card's evidence, and what follows from it. This is the only place that prices a card."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

from kapso.record import Record

Values = dict[str, int | float | str]
"""By the constant's name. A string is a choice, spelled as in the code."""
EntryVerdict = Literal["for", "against", "unclear"]
LinkKind = Literal["tried", "matched", "merged", "used"]
"""How an experiment is known to bear on a card, the surest first.

tried: the tuner ran the card's values. matched: it made the card's change. merged: a model found
the two changes to be one idea. used: its agent said so.
"""
Status = Literal["candidate", "active", "retired"]

_MISSES_TO_RETIRE = 3


class LedgerEntry(Record):
    campaign: str
    """Its starting time, and a mark."""
    trajectory: str
    experiment: int
    base: int
    verdict: EntryVerdict
    link: LinkKind
    before: float | None
    after: float | None
    """None for code that failed."""
    margin: float | None
    """A difference within it could be noise. None if the noise is unknown."""
    values: Values = {}


def latest_per_campaign(ledger: Sequence[LedgerEntry]) -> list[LedgerEntry]:
    """One entry for each campaign, its last, in the order in which they were learned."""
    return list({entry.campaign: entry for entry in ledger}.values())


@dataclass(frozen=True)
class TrackRecord:
    held: int
    failed: int
    unclear: int
    refuted: bool

    @classmethod
    def of(cls, ledger: Sequence[LedgerEntry]) -> Self:
        verdicts = [entry.verdict for entry in latest_per_campaign(ledger)]
        held, failed, unclear = (verdicts.count(each) for each in get_args(EntryVerdict))
        # However good its past, a card that has stopped working must give way.
        recent = verdicts[-_MISSES_TO_RETIRE:]
        spent = len(recent) == _MISSES_TO_RETIRE and "for" not in recent and "against" in recent
        return cls(held, failed, unclear, spent or failed > max(1, held))

    @property
    def campaigns(self) -> int:
        return self.held + self.failed + self.unclear

    @property
    def reliability(self) -> float:
        """Laplace's rule of succession. An unclear campaign is half a failure."""
        return (self.held + 1) / (self.held + self.failed + self.unclear / 2 + 2)

    @property
    def status(self) -> Status:
        if self.refuted:
            return "retired"
        return "active" if self.held > 1 and self.reliability > 0.5 else "candidate"

    def describe(self) -> str:
        if self.campaigns == self.held < 2:
            return "seen once" if self.held else "untested"
        return f"held in {self.held} of {self.campaigns} campaigns"
