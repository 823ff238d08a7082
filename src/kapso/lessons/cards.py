"""A card holds one claim, where it applies, and the ledger of evidence for and against it.

`TrackRecord` is the only place that turns a ledger into a card's reliability and status.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, JsonValue

from kapso.formatting import number
from kapso.journal.objective import Direction
from kapso.lessons.keywords import distinctive_names, goal_words, identifiers
from kapso.record import Record
from kapso.text import one_line

Values = dict[str, int | float | str]
"""Values by the constant's name. A string is a choice, spelled as in the code."""
EntryVerdict = Literal["for", "against", "unclear"]
LinkKind = Literal["tried", "matched", "merged", "used"]
"""How an experiment is known to bear on a card, the surest first.

tried: the tuner ran the card's values. matched: it made the card's change. merged: a model found
the two changes to be one idea. used: its agent said so.
"""
Status = Literal["candidate", "active", "retired"]
Expectation = Literal["gain", "dead end", "fix"]
Scope = dict[str, list[str]]

FAMILY = "family"
MOST_NAMES = 16
_RECENT_CAMPAIGNS = 9
_DIFF = re.compile(r"^(`{3,}+)diff[ \t]*\n(.*?)(?:^\1[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_MISSES_TO_RETIRE = 3


class LedgerEntry(Record):
    """One comparison of two experiments, as evidence for a card or against it."""

    campaign: str
    """The campaign's starting time, and a short hash."""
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
    """Return each campaign's last entry, in the order in which they were learned."""
    return list({entry.campaign: entry for entry in ledger}.values())


@dataclass(frozen=True)
class TrackRecord:
    """In how many campaigns a card held, failed, or could not be told from noise."""

    held: int
    failed: int
    unclear: int
    refuted: bool

    @classmethod
    def of(cls, ledger: Sequence[LedgerEntry]) -> Self:
        """Count the verdicts in a ledger, one for each campaign."""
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
        """The chance that the card holds next time, by Laplace's rule of succession.

        An unclear campaign is half a failure.
        """
        return (self.held + 1) / (self.held + self.failed + self.unclear / 2 + 2)

    @property
    def status(self) -> Status:
        """A card is a candidate until it has held twice, and is retired once refuted."""
        if self.refuted:
            return "retired"
        return "active" if self.held > 1 and self.reliability > 0.5 else "candidate"

    def describe(self) -> str:
        """Say it in a few words, such as "held in 3 of 4 campaigns"."""
        if self.campaigns == self.held < 2:
            return "seen once" if self.held else "untested"
        return f"held in {self.held} of {self.campaigns} campaigns"


def as_scope(given: Mapping[str, JsonValue]) -> Scope:
    """Turn a user's `serving_scope` into lists of strings, without its empty keys."""
    return {key: _strings(value) for key, value in given.items() if value not in (None, [])}


def required_labels(scope: Scope) -> list[list[str]]:
    """Return groups of labels. A card is within `scope` if it has one of each group.

    Within its family, a card that held for two values of a key, such as two datasets, fits any.
    """
    return [
        [f"{key}={value}" for value in (*values, "*")]
        + [f"{key} varies"] * (FAMILY in scope and key != FAMILY)
        for key, values in scope.items()
    ]


def _strings(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else json.dumps(item, default=str) for item in items]


def _as_constant(value: Any) -> Any:
    """Undo YAML 1.1, which reads `1e-3` as text, and `true` as a boolean and not a choice."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d+\.?\d{0,20}[eE][-+]?\d{1,2}", value[:50]):
        return float(value)
    return str(value) if isinstance(value, bool) else value


_Strings = Annotated[list[str], BeforeValidator(_strings)]


class Header(Record):
    """A card's front matter. A person who writes a card need give none of it."""

    kind: Literal["insight", "procedure"] = "insight"
    expects: Expectation = "gain"
    retired: str | bool = False
    """A person's reason. Retirement by evidence is not written here; it follows from the ledger."""
    scope: dict[str, _Strings] = {}
    metric: str | None = None
    direction: Direction | None = None
    goal_words: _Strings = []
    code_names: _Strings = []
    error: str | None = None
    values: dict[str, Annotated[int | float | str, BeforeValidator(_as_constant)]] = {}
    """Values that a person has set, which go before those in the ledger."""


@dataclass(frozen=True)
class Card:
    """One lesson: a change that gains, a dead end, or a fix for an error."""

    id: str
    header: Header
    title: str
    body: str = ""
    ledger: tuple[LedgerEntry, ...] = ()
    notes: str = ""
    """What a person wrote below the ledger."""
    comments: tuple[str, ...] = ()
    """What a person wrote in the front matter."""

    @cached_property
    def track_record(self) -> TrackRecord:
        return TrackRecord.of(self.ledger)

    @property
    def status(self) -> Status:
        return "retired" if self.header.retired else self.track_record.status

    @cached_property
    def diff(self) -> str:
        """The content of the body's `diff` block, if it has one."""
        found = _DIFF.search(self.body)
        return found[2] if found else ""

    @property
    def prose(self) -> str:
        """The body without its diff."""
        return _DIFF.sub("", self.body).strip()

    @cached_property
    def value_sets(self) -> list[Values]:
        """The values to try: what its campaigns agree on, then each one's, the latest first."""
        held = [each.values for each in latest_per_campaign(self.ledger) if each.verdict == "for"]
        found = [values for values in reversed(held) if values][:_RECENT_CAMPAIGNS]
        agreed = _consensus(found) | self.header.values
        return [agreed, *(values for values in found if values != agreed)] if agreed else []

    @property
    def values(self) -> Values:
        """The best values for its constants. Empty unless the card is about constants."""
        return self.value_sets[0] if self.value_sets else {}

    @cached_property
    def words(self) -> list[str]:
        """The words that a goal is matched against."""
        given = [word.lower() for word in self.header.goal_words]
        return given or goal_words(f"{self.title} {self.prose}")

    @cached_property
    def names(self) -> list[str]:
        """The names that code has to have for the card to apply to it."""
        return self.header.code_names or names_touched(self.diff, self.values)

    @cached_property
    def labels(self) -> list[str]:
        """Its scope, in the form that `required_labels` asks for."""
        scope = self.header.scope
        general = [f"{key} varies" for key in scope if len(scope[key]) > 1]
        return [*(f"{key}={value}" for key in scope for value in scope[key]), *general]

    def within(self, wanted: Scope) -> bool:
        """Tell whether the card applies in the `wanted` scope."""
        return all(not set(group).isdisjoint(self.labels) for group in required_labels(wanted))

    def with_header(self, **changes: object) -> Self:
        """Return a copy with those fields of the front matter changed."""
        return replace(self, header=self.header.model_copy(update=changes))

    def headline(self, *, code: bool = False) -> str:
        """Describe the card in one line, the main point first, since a brief may cut it short.

        With `code`, the line ends with the code that the change adds.
        """
        lead = {"gain": "", "dead end": "Dead end: ", "fix": "Fix: "}[self.header.expects]
        claim = format_values(self.values) if self.values else self.title.rstrip(".")
        if self.values and self.header.expects == "gain":
            lead = "Set "
        new_lines = (line[1:] for line in self.diff.splitlines() if line.startswith("+"))
        added = " ".join(new_lines).strip() if code else ""
        rest = f"{self.prose} {added and f'New code: {added}'}"
        return f"{lead}{one_line(claim, 220)} ({self.evidence()}). {one_line(rest, 4000)}".strip()

    def evidence(self) -> str:
        """Describe the track record, and the latest measurement in the card's favour."""
        held = [entry for entry in latest_per_campaign(self.ledger) if entry.verdict == "for"]
        return self.track_record.describe() + (f"; {describe_effect(held[-1])}" if held else "")

    def to_dict(self) -> dict[str, Any]:
        """Return the card as JSON values."""
        return self.header.model_dump() | {
            "id": self.id,
            "title": self.title,
            "status": self.status,
            "reliability": self.track_record.reliability,
            "campaigns": self.track_record.campaigns,
            "values": self.values,
            "body": self.body,
            "ledger": [entry.model_dump() for entry in self.ledger],
        }


def describe_effect(entry: LedgerEntry) -> str:
    """Say what an entry measured, such as "10 → 12 ± 0.3"."""
    before, after = ("failure" if v is None else number(v) for v in (entry.before, entry.after))
    return f"{before} → {after}" + (f" ± {entry.margin:.2g}" if entry.margin else "")


def format_values(values: Values) -> str:
    """Spell values as assignments, such as "BATCH = 8, RATE = 0.5"."""
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def names_touched(diff: str, values: Values) -> list[str]:
    """Return the constants' names, or else the names in the code that the diff changes."""
    old = [line for mark in "- " for line in diff.splitlines() if line.startswith(mark)]
    found = [each for name in values for each in _own_names(name)]
    return list(dict.fromkeys(found or distinctive_names("\n".join(old))))[:MOST_NAMES]


def _own_names(constant: str) -> list[str]:
    """Return a constant's name. A number inside an expression goes by the names in its line."""
    path = constant.partition(" (")[0]
    if re.fullmatch(r"[\w.\[\]-]+", path):
        return identifiers(path.rpartition(".")[2])[:1]
    return distinctive_names(constant)


def _consensus(value_sets: list[Values]) -> Values:
    """Return the middle value of each constant that at least half of the campaigns changed."""
    counts = Counter(name for value_set in value_sets for name in value_set)
    common = (name for name, count in counts.items() if 2 * count >= len(value_sets))
    return {
        name: _middle([value_set[name] for value_set in value_sets if name in value_set])
        for name in common
    }


def _middle(values: list[int | float | str]) -> int | float | str:
    numbers = [value for value in values if not isinstance(value, str)]
    if len(numbers) < len(values):
        return Counter(values).most_common(1)[0][0]
    middle = median(numbers)
    if all(isinstance(value, int) for value in numbers):
        return round(middle)
    return middle if middle in numbers else float(f"{middle:.6g}")
