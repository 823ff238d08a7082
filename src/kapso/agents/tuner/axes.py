"""An axis maps a parameter's values to positions on a line, on which the study searches.

The first range to search is about -1 to 1. Unless it is declared, it is guessed from the name.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kapso.agents.tuner.constants import Bounds, Constant, Value, own_words, vocabulary

Array = NDArray[np.float64]

_PROBABILITIES = vocabulary(
    "p prob probability chance dropout momentum fraction frac subsample colsample quantile"
)
_BELOW_ONE = vocabulary("beta betas decay cooling discount gamma alpha rho rate ratio lambda")
_POSITIVE = vocabulary(
    "lr rate alpha gamma lambda eps epsilon tol tolerance temp temperature sigma std scale decay "
    "penalty reg regularization smoothing radius step steps size count n num k c max min depth "
    "width length len iter iters iterations epochs rounds restarts limit neighbors neighbours "
    "layers units hidden dim batch block tile chunk buffer population window workers threads "
    "estimators samples components patience timeout degree ratio factor"
)
_POWERS_OF_TWO = vocabulary("size batch block tile chunk buffer dim hidden heads threads unroll")
_LARGEST = 1e15


@dataclass(frozen=True)
class Scale:
    """A transform of values, such as the logarithm, and its inverse."""

    warp: Callable[[Any], Any]
    unwarp: Callable[[Any], Any]


_LINEAR = Scale(lambda value: value, lambda place: place)
_LOG = Scale(np.log, np.exp)
_LOGIT = Scale(lambda value: np.log(value / (1 - value)), lambda place: 1 / (1 + np.exp(-place)))


def _through_zero(size: float) -> Scale:
    """Return a scale that is linear within `size` of zero and logarithmic beyond, on both sides."""
    return Scale(lambda value: np.arcsinh(value / size), lambda place: np.sinh(place) * size)


@dataclass(frozen=True)
class Axis:
    """One parameter's values on a line. Its value in the code, `start`, is at position 0.

    Choices are numbered, and lie in the order given.
    """

    start: float
    scale: Scale
    unit: float
    """The distance on the `scale` that one unit of position stands for."""
    low: float
    high: float
    whole: bool = False
    """Whether the values are integers."""
    power_of_two: bool = False
    choices: tuple[str, ...] = ()
    declared: bool = False

    @property
    def is_open(self) -> bool:
        """Whether it is a float with a guessed range that may grow by orders of magnitude."""
        return not (self.declared or self.whole or self.scale is _LOGIT)

    def position(self, value: Value) -> float:
        """Return the position of a value."""
        return float(self._place(self.choices.index(value) if isinstance(value, str) else value))

    def value(self, position: float, tolerance: float = 0.01) -> Value:
        """Return the value with the fewest digits among those within `tolerance` of `position`."""
        number = float(self._number(position))
        if self.whole:
            return self.choices[int(number)] if self.choices else int(number)
        rounded = (0.0, *(float(f"{number:.{digits}g}") for digits in range(1, 13)))
        allowed = (short for short in rounded if self.low <= short <= self.high)
        exact = self._place(number)
        return next((s for s in allowed if abs(self._place(s) - exact) <= tolerance), number)

    def snap(self, positions: Array) -> Array:
        """Return the nearest positions that stand for a value."""
        return np.asarray(self._place(self._number(positions)))

    def span(self, best: float) -> tuple[float, float]:
        """Return the range of positions to search. A guessed one keeps ahead of the `best`."""
        low, high = self._place(self.low), self._place(self.high)
        if self.declared:
            return low, high
        # Counts grow by a fixed factor, since they tend to cost time or memory.
        ahead = 1.0 if self.whole else max(1.0, abs(best) * 0.7)
        return max(low, min(-1.0, best - ahead)), min(high, max(1.0, best + ahead))

    def _place(self, number: Any) -> Any:
        return (self.scale.warp(number) - self.scale.warp(self.start)) / self.unit

    def _number(self, position: Any) -> Any:
        position = np.clip(position, self._place(self.low), self._place(self.high))
        number = self.scale.unwarp(self.scale.warp(self.start) + position * self.unit)
        if self.power_of_two:
            number = 2 ** np.round(np.log2(number))
        return np.clip(np.round(number) if self.whole else number, self.low, self.high)


def axis_for(constant: Constant) -> Axis:
    """Make a constant's axis from its declaration, or else guess one from its name and value."""
    value = constant.value
    if isinstance(value, str):
        numbered = _declared(constant.choices.index(value), Bounds(0, len(constant.choices) - 1))
        return replace(numbered, choices=constant.choices)
    if constant.bounds:
        return _declared(value, constant.bounds)
    name = own_words(constant.name)
    return _for_integer(value, name) if isinstance(value, int) else _for_float(value, name)


def _declared(value: float, bounds: Bounds) -> Axis:
    scale = _LOG if bounds.log else _LINEAR
    unit = (scale.warp(bounds.high) - scale.warp(bounds.low)) / 2
    return Axis(value, scale, unit, bounds.low, bounds.high, isinstance(value, int), declared=True)


def _for_integer(value: int, name: set[str]) -> Axis:
    power_of_two = value >= 8 and value.bit_count() == 1 and bool(name & _POWERS_OF_TWO)
    if value > 0 and (power_of_two or name & _POSITIVE):
        return Axis(value, _LOG, math.log(4), 1, 2**50, whole=True, power_of_two=power_of_two)
    low = min(value, 0) if name & _POSITIVE else -_LARGEST
    return Axis(value, _through_zero(max(abs(value) / 2, 1)), 1.5, low, _LARGEST, whole=True)


def _for_float(value: float, name: set[str]) -> Axis:
    if (name & _PROBABILITIES and 0 < value < 1) or (name & _BELOW_ONE and 0.8 <= value < 1):
        return Axis(value, _LOGIT, 2.5, min(value, 1e-9), max(value, 1 - 1e-9))
    if name & _PROBABILITIES and value in (0, 1):
        return _declared(value, Bounds(0, 1))
    if value > 0 and (value < 0.01 or name & _POSITIVE):
        return Axis(value, _LOG, math.log(10), value / _LARGEST, _LARGEST)
    if value == 0 and name & _POSITIVE:
        return Axis(value, _through_zero(1e-4), 8, 0, _LARGEST)
    return Axis(value, _through_zero(abs(value) / 2 or 0.5), 2, -_LARGEST, _LARGEST)
