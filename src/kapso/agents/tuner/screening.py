"""Screening finds the parameters that matter, and widening finds how large they can be.

Neither stores anything. Both read their state off the trials, so a study can stop and go on at any
point.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import median

import numpy as np

from kapso.agents.tuner.axes import Array, Axis
from kapso.agents.tuner.constants import Value
from kapso.agents.tuner.trials import START, Point, Trials

_MOST_TRIED_ALONE = 12
_GROUPS = 7
_NUDGE = 0.35
_NEGLIGIBLE = 0.03  # of the typical effect
_ENOUGH_FOUND = 8  # parameters that matter; once there are so many, screening shares its turn

_FACTOR = 10  # by which widening grows a value
_MOST_STEPS = 6  # beyond the best value, without a gain
_LEAST_STEP = 0.3  # a shorter move is the local search's, and says nothing about the range
_HARMLESS = 0.05  # of the typical effect
_TRIALS_FOR_TYPICAL = 64


class Screening:
    """Moves parameters in groups to their `nudges`, and halves each group that has an effect."""

    def __init__(self, trials: Trials, nudges: list[Value]) -> None:
        self._trials, self._nudges = trials, nudges
        self._effects: dict[range, float] = {}
        self._wanted: list[tuple[float, Point]] = []
        for group in _first_groups(len(nudges)):
            self._halve(group, self._measure(group, math.inf))
        alone = [abs(effect) for group, effect in self._effects.items() if len(group) == 1]
        self.found = sum(effect > 0 for effect in alone)
        self._typical = median([effect for effect in alone if 0 < effect < math.inf] or [0])

    def probe(self, *, thorough: bool = False) -> Point | None:
        """Return the next point that would tell parameters apart, or None if none is due.

        Groups of little effect are split only with `thorough`.
        """
        effect, point = max(self._wanted, key=lambda wanted: wanted[0], default=(0, START))
        if effect > (0 if thorough else _NEGLIGIBLE * self._typical):
            its_turn = (
                self.found < _ENOUGH_FOUND or effect == math.inf or len(self._trials.ranks) % 2
            )
            return point if thorough or its_turn else None
        return None

    def influence(self) -> Array:
        """Return for each parameter 0 if it changed nothing, and about 1 for a typical effect."""
        influence = np.zeros(len(self._nudges))
        for group, effect in self._effects.items():
            share = abs(effect) / len(group) / self._typical if self._typical else 1.0
            influence[group] = np.clip(math.sqrt(share), 0.05, 1.5) if effect else 0.0
        return influence

    def _halve(self, group: range, effect: float | None) -> None:
        """Split a group's effect between its halves, as far as the trials allow.

        The second half needs no trial: its effect is what the first leaves unexplained.
        """
        first, second = group[: len(group) // 2], group[len(group) // 2 :]
        if effect and first and (part := self._measure(first, abs(effect))) is not None:
            self._halve(first, part)
            self._halve(second, math.inf if math.inf in (effect, part) else effect - part)
        elif effect is not None:
            self._effects[group] = effect

    def _measure(self, group: range, urgency: float) -> float | None:
        """Return the effect of nudging a group, or None if that trial is still to be run."""
        point = self._trials.point({index: self._nudges[index] for index in group})
        if self._trials.is_new(point):
            self._wanted.append((urgency, point))
        if point not in self._trials.ranks:
            return None
        start, moved = self._trials.ranks[START], self._trials.ranks[point]
        return moved[2] - start[2] if moved[:2] == start[:2] else math.inf


def nudge(axis: Axis) -> Value:
    """Return a value near the parameter's own: a lower one if possible, which is seldom slower."""
    for position in (sign * _NUDGE * reach for reach in (1, 2, 3, 6) for sign in (-1, 1)):
        if abs(axis.position(value := axis.value(position, tolerance=0.05))) > _NUDGE / 2:
            return value
    return axis.value(0)


def _first_groups(count: int) -> list[range]:
    """Split the parameters into groups. The likeliest come first, and in the smallest groups."""
    if count <= _MOST_TRIED_ALONE:
        return [range(index, index + 1) for index in range(count)]
    edges = [round(count * (step / _GROUPS) ** 1.4) for step in range(_GROUPS + 1)]
    return [group for group in map(range, edges, edges[1:]) if group]


def wider_points(trials: Trials, indices: Iterable[int]) -> Iterator[Point]:
    """Yield points that make one parameter ten times as large, unless growing has done harm.

    A constant that starts far too small hardly moves the score, so the local search alone would
    never take it far. Only guessed ranges are widened.
    """
    best, harmless = trials.positions[trials.best], _HARMLESS * _typical_effect(trials)
    for index in indices:
        axis = trials.axes[index]
        if not axis.is_open:
            continue
        step = math.copysign(math.log(_FACTOR) / axis.unit, float(axis.value(best[index])))
        moves = (((at - best[index]) / step, loss) for at, loss in trials.single_moves[index])
        ahead = [(steps, loss) for steps, loss in moves if steps > _LEAST_STEP]
        reached = max((steps for steps, _ in ahead), default=0)
        if reached < _MOST_STEPS and all(loss <= harmless for _, loss in ahead):
            value = axis.value(best[index] + (reached + 1) * step, tolerance=0.05)
            yield trials.point(dict(trials.best) | {index: value})


def _typical_effect(trials: Trials) -> float:
    start, early = trials.ranks[START], islice(trials.ranks.values(), _TRIALS_FOR_TYPICAL)
    return median(abs(rank[2] - start[2]) for rank in early if rank[:2] == start[:2])
