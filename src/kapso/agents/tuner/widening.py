"""Widens guessed ranges, by trying one constant at a time at ten times its size.

A constant that starts far too small hardly moves the score, so climbing never takes it far.
Like the screening, this reads its state off the trials, so it can stop and go on at any point.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import median

from kapso.agents.tuner.trials import START, Point, Trials

_FACTOR = 10
_MOST_STEPS = 6  # beyond the best value, without a gain
_LEAST_STEP = 0.3  # a shorter move is the climb's, and says nothing about the range
_HARMLESS = 0.05  # of the typical effect
_TRIALS_FOR_TYPICAL = 64


def wider_points(trials: Trials, knobs: Iterable[int]) -> Iterator[Point]:
    """Yield the next larger value of each knob that has not yet done harm by growing."""
    best, harmless = trials.positions[trials.best], _HARMLESS * _typical_effect(trials)
    for knob in knobs:
        axis = trials.axes[knob]
        if not axis.is_open:
            continue
        step = math.copysign(math.log(_FACTOR) / axis.unit, float(axis.value(best[knob])))
        moves = (((at - best[knob]) / step, loss) for at, loss in trials.single_moves[knob])
        ahead = [(steps, loss) for steps, loss in moves if steps > _LEAST_STEP]
        reached = max((steps for steps, _ in ahead), default=0)
        if reached < _MOST_STEPS and all(loss <= harmless for _, loss in ahead):
            value = axis.value(best[knob] + (reached + 1) * step, tolerance=0.05)
            yield trials.point(dict(trials.best) | {knob: value})


def _typical_effect(trials: Trials) -> float:
    start, early = trials.ranks[START], islice(trials.ranks.values(), _TRIALS_FOR_TYPICAL)
    return median(abs(rank[2] - start[2]) for rank in early if rank[:2] == start[:2])
