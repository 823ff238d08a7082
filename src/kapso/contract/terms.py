"""`Terms` hold what a goal asks for, and `Baseline` the facts that they are checked against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pathspec import GitIgnoreSpec

from kapso.errors import InputError
from kapso.journal.objective import Comparison, Direction
from kapso.scoring.measurement import value_of
from kapso.scoring.metric_names import candidates, usual_direction
from kapso.scoring.readings import MetricReading
from kapso.text import one_line

BoundKind = Literal[
    "absolute", "times_baseline", "change", "percent_change", "times_faster", "percent_faster"
]
"""What the number of a `Bound` means.

- absolute: the bound itself, as in "below 50 ms".
- times_baseline: a multiple of the baseline's value, as in "halve the memory".
- change: an amount to add to the baseline's value, as in "by 20 ms".
- percent_change: a share of the baseline's value to add, as in "by 10%".
- times_faster, percent_faster: a speed-up, which divides a time and multiplies a rate.
"""
GoalKind = Literal["write_or_mend", "make_faster_or_smaller", "improve"]


class Unclear(InputError):
    """The goal has no reading that Kapso is sure of. The message is a clause that says why."""


@dataclass(frozen=True)
class Bound:
    """A target or a constraint as it was worded. `bounds.py` does the arithmetic."""

    metric: str
    operator: Comparison
    number: float
    kind: BoundKind = "absolute"
    unit: str = ""
    """The unit of `number`."""
    printed_unit: str = ""
    """The unit of the evaluator's value, where it prints none and a model could tell."""

    @property
    def side(self) -> Direction:
        """The direction in which the metric must move to keep the bound."""
        return "maximize" if ">" in self.operator else "minimize"


@dataclass
class Terms:
    """One reading of a goal, by the grammar, a model or the flags. Names are as printed."""

    task: GoalKind = "improve"
    metric: str | None = None
    direction: Direction | None = None
    target: Bound | None = None
    constraints: list[Bound] = field(default_factory=list)
    released: list[str] = field(default_factory=list)
    """Metrics that the goal allows to get worse."""
    editable: list[str] = field(default_factory=list)
    protect: list[str] = field(default_factory=list)
    source: str = "the goal"
    """Who read it, for the launch to print."""


@dataclass(frozen=True)
class Baseline:
    """The starting code's files, and what the evaluator reported for it."""

    files: Sequence[str] = ()
    readings: Mapping[str, MetricReading] | None = None
    """None if the evaluator failed or is yet to be written, so that no name can be checked."""
    primary: str | None = None
    """The reported metric that the evaluator itself calls the score."""

    def reading(self, name: str) -> MetricReading:
        """Return what the evaluator reported under `name`.

        Its value is NaN if there was nothing.
        """
        return (self.readings or {}).get(name, MetricReading(float("nan")))

    def value(self, name: str) -> float:
        """Return the baseline's value in the unit in which the metric is kept, or else NaN."""
        return value_of(name, self.reading(name))

    def usual_direction(self, name: str) -> Direction | None:
        """Return the way in which the metric usually improves. A bare number has none."""
        reading = self.reading(name)
        return None if reading.unnamed and not reading.unit else usual_direction(name, reading.unit)

    def reported(self) -> str:
        """List the reported metrics for a message, the likely scores first."""
        printed = [
            name for name, reading in (self.readings or {}).items() if not reading.incidental
        ]
        names = list(dict.fromkeys([*candidates(self.readings or {}), *printed]))
        return ", ".join(names[:20]) + (", ..." if names[20:] else "") or "no metric"

    def glob_for(self, path: str, *, may_be_new: bool = False) -> str:
        """Return the glob for a file, a folder or a glob that a goal names, or raise `Unclear`."""
        name = path.removeprefix("./").strip("/")
        if "*" in name:
            try:
                found = any(map(GitIgnoreSpec.from_lines([path]).match_file, self.files))
            except ValueError:
                found = False
            if found:
                return path
        places = {
            f"/{file}/".partition(f"/{name}/")[0] + f"/{name}"
            for file in self.files
            if f"/{name}/" in f"/{file}/"
        }
        if f"/{name}" in places or (may_be_new and name and not places):
            places = {f"/{name}"}
        if len(places) != 1:
            problem = "could be several files" if places else "is not in the repository"
            raise Unclear(f"{one_line(path)} {problem}")
        return "".join(f"\\{each}" if each in "[]?*\\" else each for each in places.pop())
