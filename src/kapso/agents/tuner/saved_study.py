"""What one experiment of the tuner leaves for the next."""

import math
import sys

from pydantic import JsonValue, ValidationError

from kapso.agents.tuner.discovery import EVERYTHING
from kapso.agents.tuner.trials import Point, Rank, Trials
from kapso.journal.history import History
from kapso.record import Record

LESSONS_KEY = "lessons"
"""In a submission's memo: for each card, the metrics of the trial that ran its values."""

_KEPT_FIRST, _KEPT_BEST = 64, 128  # the first trials are the screening


class ValueEdit(Record):
    path: str
    start: int
    """In the edited text."""
    before: str
    after: str


class SavedStudy(Record):
    origin: int
    """The experiment whose constants are searched. The points are relative to its code."""
    space: str
    """A digest of the knobs, which the points name by number."""
    trials: tuple[tuple[Point, Rank], ...]
    point: Point
    """What was left in the worktree."""
    edits: tuple[ValueEdit, ...]
    """The same as text, so that a child can get the origin's code back."""
    tune: tuple[str, ...] = (EVERYTHING,)
    """The `--tune` globs at the time. Before they existed, the tuner searched all that it found."""
    exhausted: bool = False
    """The study found no point left to try."""

    def stored(self) -> dict[str, JsonValue]:
        return {"tuner": self.model_dump(mode="json")}


def load_study(history: History, experiment: int) -> SavedStudy | None:
    submission = history.submissions.get(experiment)
    try:
        return SavedStudy.model_validate(submission.memo.get("tuner")) if submission else None
    except ValidationError:  # another agent's, or another version's
        return None


def worth_keeping(points: list[Point], trials: Trials) -> tuple[tuple[Point, Rank], ...]:
    best = sorted(points[_KEPT_FIRST:], key=trials.preference)[-_KEPT_BEST:]
    return tuple((point, trials.ranks[point]) for point in points[:_KEPT_FIRST] + best)


def storable(rank: Rank) -> Rank:
    """JSON has no infinity, which is how far off a constraint on a missing metric is."""
    return rank[0], -sys.float_info.max if math.isinf(rank[1]) else rank[1], rank[2]
