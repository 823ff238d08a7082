"""What a goal asks for, and what the baseline showed that it is checked against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pathspec import GitIgnoreSpec

from kapso.errors import InputError
from kapso.journal.objective import Comparison, Direction
from kapso.scoring.metric_names import candidates
from kapso.scoring.readings import MetricReading
from kapso.text import one_line

BoundKind = Literal[
    "absolute", "times_baseline", "change", "percent_change", "times_faster", "percent_faster"
]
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
        return (self.readings or {}).get(name, MetricReading(float("nan")))

    def reported(self) -> str:
        """List the reported metrics for a message, the likely scores first."""
        firm = [name for name, reading in (self.readings or {}).items() if not reading.incidental]
        names = list(dict.fromkeys([*candidates(self.readings or {}), *firm]))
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
