"""A card: one claim, where it applies, and the evidence."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, JsonValue

from kapso.formatting import number
from kapso.journal.objective import Direction
from kapso.lessons.keywords import goal_words, identifiers, telling_names
from kapso.lessons.ledger import LedgerEntry, Status, TrackRecord, Values, latest_per_campaign
from kapso.record import Record
from kapso.text import one_line

Expectation = Literal["gain", "dead end", "fix"]
Scope = dict[str, list[str]]

FAMILY = "family"
MOST_NAMES = 16
_RECENT_CAMPAIGNS = 9
_DIFF = re.compile(r"^(`{3,}+)diff[ \t]*\n(.*?)(?:^\1[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)


def as_scope(given: Mapping[str, JsonValue]) -> Scope:
    return {key: _strings(value) for key, value in given.items() if value not in (None, [])}


def labels_wanted(scope: Scope) -> list[list[str]]:
    """A card needs one of each group. In its family, one that held on two datasets fits any."""
    return [
        [f"{key}={value}" for value in (*values, "*")]
        + [f"{key} varies"] * (FAMILY in scope and key != FAMILY)
        for key, values in scope.items()
    ]


def _strings(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else json.dumps(item, default=str) for item in items]


def _spelled(value: Any) -> Any:
    """YAML 1.1 reads `1e-3` as text, and `true` as something other than a choice."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d+\.?\d{0,20}[eE][-+]?\d{1,2}", value[:50]):
        return float(value)
    return str(value) if isinstance(value, bool) else value


_Strings = Annotated[list[str], BeforeValidator(_strings)]


class Header(Record):
    """The front matter. A person need give none of it."""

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
    values: dict[str, Annotated[int | float | str, BeforeValidator(_spelled)]] = {}
    """A person's own, which go before those in the ledger."""


@dataclass(frozen=True)
class Card:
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
        found = _DIFF.search(self.body)
        return found[2] if found else ""

    @property
    def prose(self) -> str:
        return _DIFF.sub("", self.body).strip()

    @cached_property
    def points(self) -> list[Values]:
        """Values for constants: what its campaigns agree on, then each one's, the latest first."""
        held = [each.values for each in latest_per_campaign(self.ledger) if each.verdict == "for"]
        found = [values for values in reversed(held) if values][:_RECENT_CAMPAIGNS]
        agreed = _consensus(found) | self.header.values
        return [agreed, *(values for values in found if values != agreed)] if agreed else []

    @property
    def values(self) -> Values:
        return self.points[0] if self.points else {}

    @cached_property
    def words(self) -> list[str]:
        given = [word.lower() for word in self.header.goal_words]
        return given or goal_words(f"{self.title} {self.prose}")

    @cached_property
    def names(self) -> list[str]:
        """What code has to have for the card to apply to it."""
        return self.header.code_names or names_touched(self.diff, self.values)

    @cached_property
    def labels(self) -> list[str]:
        scope = self.header.scope
        general = [f"{key} varies" for key in scope if len(scope[key]) > 1]
        return [*(f"{key}={value}" for key in scope for value in scope[key]), *general]

    def within(self, wanted: Scope) -> bool:
        return all(not set(group).isdisjoint(self.labels) for group in labels_wanted(wanted))

    def with_header(self, **changes: object) -> Self:
        return replace(self, header=self.header.model_copy(update=changes))

    def headline(self, *, code: bool = False) -> str:
        """For a brief, which may cut it short."""
        lead = {"gain": "", "dead end": "Dead end: ", "fix": "Fix: "}[self.header.expects]
        claim = spell_values(self.values) if self.values else self.title.rstrip(".")
        if self.values and self.header.expects == "gain":
            lead = "Set "
        new_lines = (line[1:] for line in self.diff.splitlines() if line.startswith("+"))
        added = " ".join(new_lines).strip() if code else ""
        rest = f"{self.prose} {added and f'New code: {added}'}"
        return f"{lead}{one_line(claim, 220)} ({self.evidence()}). {one_line(rest, 4000)}".strip()

    def evidence(self) -> str:
        held = [entry for entry in latest_per_campaign(self.ledger) if entry.verdict == "for"]
        return self.track_record.describe() + (f"; {measured(held[-1])}" if held else "")

    def to_dict(self) -> dict[str, Any]:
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


def measured(entry: LedgerEntry) -> str:
    before, after = ("failure" if v is None else number(v) for v in (entry.before, entry.after))
    return f"{before} → {after}" + (f" ± {entry.margin:.2g}" if entry.margin else "")


def spell_values(values: Values) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def names_touched(diff: str, values: Values) -> list[str]:
    """The constants' own names, or else those in the code that the diff replaces and lies in."""
    old = [line for mark in "- " for line in diff.splitlines() if line.startswith(mark)]
    found = [each for name in values for each in _own_names(name)]
    return list(dict.fromkeys(found or telling_names("\n".join(old))))[:MOST_NAMES]


def _own_names(constant: str) -> list[str]:
    """A number inside an expression goes by its line of code."""
    path = constant.partition(" (")[0]
    if re.fullmatch(r"[\w.\[\]-]+", path):
        return identifiers(path.rpartition(".")[2])[:1]
    return telling_names(constant)


def _consensus(points: list[Values]) -> Values:
    """The middle value of each constant that half of the campaigns changed."""
    counts = Counter(name for point in points for name in point)
    common = (name for name, count in counts.items() if 2 * count >= len(points))
    return {name: _middle([point[name] for point in points if name in point]) for name in common}


def _middle(values: list[int | float | str]) -> int | float | str:
    numbers = [value for value in values if not isinstance(value, str)]
    if len(numbers) < len(values):
        return Counter(values).most_common(1)[0][0]
    middle = median(numbers)
    if all(isinstance(value, int) for value in numbers):
        return round(middle)
    return middle if middle in numbers else float(f"{middle:.6g}")
