"""The points that have been tried, and how they compare."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from kapso.agents.tuner.axes import Array, Axis
from kapso.agents.tuner.constants import Value

Point = tuple[tuple[int, Value], ...]
"""The knobs that differ from the starting code, by number and in order."""
Rank = tuple[int, float, float]
"""As `Objective.rank` gives it: standing, nearness to the constraints, merit."""

START: Point = ()
FAILED: Rank = (-1, 0.0, 0.0)
_MOVES_KEPT = 64


class Trials:
    def __init__(self, axes: Sequence[Axis], start: Rank) -> None:
        self.axes = axes
        self.ranks: dict[Point, Rank] = {}
        self.positions: dict[Point, Array] = {}
        self.running: set[Point] = set()
        self.submitted: set[Point] = set()
        self.single_moves: list[deque[tuple[float, float]]] = [
            deque(maxlen=_MOVES_KEPT) for _ in axes
        ]
        """By knob, the trials that moved only it from the best point: position and loss."""
        self.best = START
        self.since_gain = 0
        self.add(START, start)

    def add(self, point: Point, rank: Rank) -> None:
        if point in self.ranks:
            return
        self.ranks[point] = rank
        self.positions[point] = np.zeros(len(self.axes))
        for knob, value in point:
            self.positions[point][knob] = self.axes[knob].position(value)
        moved = np.flatnonzero(self.positions[point] != self.positions[self.best])
        if len(moved) == 1:
            knob, before = int(moved[0]), self.ranks[self.best]
            loss = before[2] - rank[2] if rank[:2] == before[:2] else math.inf
            self.single_moves[knob].append((self.positions[point][knob], loss))
        self.since_gain = 0 if rank > self.ranks[self.best] else self.since_gain + 1
        self.best = max(self.best, point, key=self.preference)

    def revise(self, point: Point, rank: Rank) -> None:
        """Replaces what a trial said, so that a lucky one does not stay the best for ever."""
        self.add(point, rank)
        if self.ranks[point] != rank:
            self.ranks[point] = rank
            self.best = max(self.ranks, key=self.preference)

    def preference(self, point: Point) -> tuple[Rank, int]:
        """Of two equal results, the one that changes less."""
        return self.ranks[point], -len(point)

    def is_new(self, point: Point) -> bool:
        return point not in self.ranks and point not in self.running

    def point(self, values: Mapping[int, Value]) -> Point:
        changed = (knob for knob in sorted(values) if self.axes[knob].position(values[knob]) != 0)
        return tuple((knob, values[knob]) for knob in changed)

    def heights(self, points: Sequence[Point]) -> Array:
        """Numbers to fit a model to, in the order of the ranks.

        Gaps to the best are compressed, so that one disaster does not flatten everything else.
        """
        ranks = np.array([self.ranks[point] for point in points])
        heights = np.zeros(len(points))
        floor = 0.0
        for standing, column in ((1, 2), (0, 1), (-1, 1)):
            if (alike := ranks[:, 0] == standing).any():
                gaps = _gaps(np.nan_to_num(ranks[alike, column], neginf=-1e100))
                heights[alike] = floor - gaps
                floor = heights[alike].min() - 0.3
        return heights


def _gaps(merits: Array) -> Array:
    gaps: Array = merits.max() - merits
    near = float(np.quantile(gaps[gaps > 0], 0.3)) if gaps.any() else 1.0
    return np.log1p(gaps / near)
