"""`CompareResult` is what a comparison of two revisions found."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from kapso.campaign.compare.revisions import Revision
from kapso.journal.objective import Direction
from kapso.journal.records import MetricChange
from kapso.scoring.checks import Check


@dataclass(frozen=True)
class CompareResult:
    """The verdict on HEAD against BASE, with its evidence. The fields are the keys of `--json`."""

    verdict: Literal["better", "worse", "same", "inconclusive"]
    ratio: float | None
    """HEAD's score over BASE's, from paired runs. None where a ratio has no meaning."""
    ratio_interval: tuple[float, float] | None
    metric: str
    """The name of the score among `metrics`."""
    direction: Direction
    metrics: dict[str, MetricChange]
    """Every metric and workload, before and after."""
    checks: dict[str, Check]
    broken: list[str]
    """A sentence for each constraint that HEAD breaks, and each workload that it made worse."""
    failure: str | None
    """Why HEAD has no score, if it has none."""
    output: str
    """What HEAD printed as it failed."""
    notes: list[str]
    """Where the sides were not alike, as when the benchmark or the tests differ."""
    base: Revision
    head: Revision
    command: str
    pairs: int
    evaluations: int
    instrument: str
    """How time was measured, or "" if the score is no time."""
    seconds: float
    """How long the comparison took."""

    @property
    def passed(self) -> bool:
        """HEAD is not known to be worse, and no check failed."""
        return self.verdict != "worse" and all(c.status != "failed" for c in self.checks.values())

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `kapso compare --json` prints it."""
        plain: dict[str, Any] = to_jsonable_python(self)
        return plain | {"passed": self.passed, "markdown": self.markdown()}

    def markdown(self) -> str:
        """Return the verdict, the table and the checks, to paste into a pull request."""
        from kapso.campaign.compare.pull_request import as_markdown

        return as_markdown(self)
