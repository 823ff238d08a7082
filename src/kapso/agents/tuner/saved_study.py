"""This module defines what an experiment of the tuner stores in its memo for the next.

The names of the fields and keys here are stored in journals, so they must not change.
"""

import math
import sys

from pydantic import ValidationError

from kapso.agents.tuner.discovery import EVERYTHING
from kapso.agents.tuner.trials import Point, Rank, Trials
from kapso.journal.history import History
from kapso.record import Record

STUDY_KEY = "tuner"
"""The key of the `SavedStudy` in a submission's memo."""
LESSONS_KEY = "lessons"
"""The memo's key for the lesson cards that were tried, each with the metrics of its trial."""

_KEPT_FIRST, _KEPT_BEST = 64, 128  # the first trials are the screening


class ValueEdit(Record):
    """One value that the tuner replaced in a file."""

    path: str
    start: int
    """The offset in the edited text."""
    before: str
    after: str


class SavedStudy(Record):
    """One experiment's trials, and how its code differs from the code that the study began with."""

    origin: int
    """The experiment whose constants are searched. The points are relative to its code."""
    space: str
    """The `fingerprint` of the parameters, which the points refer to by index."""
    trials: tuple[tuple[Point, Rank], ...]
    point: Point
    """The point that was left in the worktree."""
    edits: tuple[ValueEdit, ...]
    """That point as changes to the text, so that a child can get the origin's code back."""
    tune: tuple[str, ...] = (EVERYTHING,)
    """The `--tune` globs at the time. Before they existed, the tuner searched all that it found."""
    exhausted: bool = False
    """Whether the study found no point left to try."""


def load_study(history: History, experiment: int) -> SavedStudy | None:
    """Return the study that an experiment saved, or None if it has none that can be read."""
    submission = history.submissions.get(experiment)
    try:
        return SavedStudy.model_validate(submission.memo.get(STUDY_KEY)) if submission else None
    except ValidationError:  # another agent's, or another version's
        return None


def worth_keeping(points: list[Point], trials: Trials) -> tuple[tuple[Point, Rank], ...]:
    """Choose the trials to store: the first ones and the best, which bounds the memo's size."""
    best = sorted(points[_KEPT_FIRST:], key=trials.preference)[-_KEPT_BEST:]
    return tuple((point, trials.ranks[point]) for point in points[:_KEPT_FIRST] + best)


def storable(rank: Rank) -> Rank:
    """Replace an infinite distance, as from a missing metric, by a number that JSON can hold."""
    return rank[0], -sys.float_info.max if math.isinf(rank[1]) else rank[1], rank[2]
