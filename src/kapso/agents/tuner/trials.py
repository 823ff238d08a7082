"""This module records the points that a study has tried, and how they compare."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from kapso.agents.tuner.axes import Array, Axis
from kapso.agents.tuner.constants import Value

Point = tuple[tuple[int, Value], ...]
"""The parameters that differ from the starting code, as pairs of index and value, in order."""
Rank = tuple[int, float, float]
"""A result as `Objective.rank` gives it. Higher is better.

First comes 1 if it keeps the constraints, 0 if not, or -1 if it failed; then its nearness to the
constraints; then its score, signed so that more is better.
"""

START: Point = ()
FAILED: Rank = (-1, 0.0, 0.0)
_MOVES_KEPT = 64


class Trials:
    """The trials of one study: finished, running, and submitted as an experiment's result."""

    def __init__(self, axes: Sequence[Axis], start: Rank) -> None:
        self.axes = axes
        self.ranks: dict[Point, Rank] = {}
        self.positions: dict[Point, Array] = {}
        self.running: set[Point] = set()
        self.submitted: set[Point] = set()
        self.single_moves: list[deque[tuple[float, float]]] = [
            deque(maxlen=_MOVES_KEPT) for _ in axes
        ]
        """By parameter, the trials that moved only it from the best point: position and loss."""
        self.best = START
        self.since_gain = 0
        self.add(START, start)

    def add(self, point: Point, rank: Rank) -> None:
        """Record a point's result, unless it has one already."""
        if point in self.ranks:
            return
        self.ranks[point] = rank
        self.positions[point] = np.zeros(len(self.axes))
        for index, value in point:
            self.positions[point][index] = self.axes[index].position(value)
        moved = np.flatnonzero(self.positions[point] != self.positions[self.best])
        if len(moved) == 1:
            index, before = int(moved[0]), self.ranks[self.best]
            loss = before[2] - rank[2] if rank[:2] == before[:2] else math.inf
            self.single_moves[index].append((self.positions[point][index], loss))
        self.since_gain = 0 if rank > self.ranks[self.best] else self.since_gain + 1
        self.best = max(self.best, point, key=self.preference)

    def revise(self, point: Point, rank: Rank) -> None:
        """Replace a point's result, so that a lucky trial does not stay the best for ever."""
        self.add(point, rank)
        if self.ranks[point] != rank:
            self.ranks[point] = rank
            self.best = max(self.ranks, key=self.preference)

    def preference(self, point: Point) -> tuple[Rank, int]:
        """Return a sort key that, of two equal results, prefers the one that changes less."""
        return self.ranks[point], -len(point)

    def is_new(self, point: Point) -> bool:
        """Return whether the point has neither been tried nor is running."""
        return point not in self.ranks and point not in self.running

    def point(self, values: Mapping[int, Value]) -> Point:
        """Make a point of `values`, leaving out those that the starting code has."""
        changed = (i for i in sorted(values) if self.axes[i].position(values[i]) != 0)
        return tuple((index, values[index]) for index in changed)

    def targets(self, points: Sequence[Point]) -> Array:
        """Turn the points' ranks into numbers that a model can be fitted to, in the same order.

        Gaps to the best are compressed, so that one disaster does not flatten everything else.
        """
        ranks = np.array([self.ranks[point] for point in points])
        targets = np.zeros(len(points))
        floor = 0.0
        for feasibility, column in ((1, 2), (0, 1), (-1, 1)):
            if (alike := ranks[:, 0] == feasibility).any():
                gaps = _gaps(np.nan_to_num(ranks[alike, column], neginf=-1e100))
                targets[alike] = floor - gaps
                floor = targets[alike].min() - 0.3
        return targets


def _gaps(merits: Array) -> Array:
    gaps: Array = merits.max() - merits
    near = float(np.quantile(gaps[gaps > 0], 0.3)) if gaps.any() else 1.0
    return np.log1p(gaps / near)
