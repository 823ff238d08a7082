"""Decides which point to try next."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kapso.agents.tuner.axes import Array
from kapso.agents.tuner.constants import Value
from kapso.agents.tuner.gaussian_process import GaussianProcess
from kapso.agents.tuner.screening import Screening, nudge, wider_points
from kapso.agents.tuner.trials import FAILED, START, Point, Trials

_WINDOW = 64  # the trials that a model sees, which keeps its cost constant
_CANDIDATES = 400
_PATIENCE = 8
_ATTEMPTS = 200
_IDLE = 0.003


class Study:
    """Screens the knobs, widens their ranges, climbs from the best point, and leaps on a stall."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self._nudges = [nudge(axis) for axis in trials.axes]
        self._suggested: dict[str, list[Point]] = {}

    def suggest(self, points: Mapping[str, list[Point]]) -> None:
        """The first of each list is tried before all else, and the rest if it beats the start."""
        self._suggested |= points

    def ask(self, random: Generator) -> Point | None:
        """A point that has not been tried; None when there seems to be none left."""
        proposals = (point for point in self._proposals(random) if point is not None)
        return next(filter(self.trials.is_new, proposals), None)

    def _proposals(self, random: Generator) -> Iterator[Point | None]:
        trials = self.trials
        yield from (points[0] for points in self._suggested.values())
        proven = self._proven()
        yield from proven
        screening = Screening(trials, self._nudges)
        # Earlier campaigns have found the knobs that matter, so exploring waits for a stall.
        exploring = not proven or trials.since_gain >= _PATIENCE
        if exploring:
            yield screening.probe()
        influence = screening.influence()
        influence[[knob for point in proven for knob, _ in point if not influence[knob]]] = 1.0
        yield tuple((knob, value) for knob, value in trials.best if influence[knob])
        # What had no effect at the start has one by now, or the line above would have removed it.
        influence[(influence == 0) & (trials.positions[trials.best] != 0)] = 1.0
        yield from self._untried_choices()
        if exploring:
            yield from self._widen(influence)
        if len(trials.ranks) % 3 == 1:
            yield self._towards_constraint()
        if trials.since_gain >= _PATIENCE and len(trials.ranks) % 3 == 0:
            yield screening.probe(thorough=True)
            wake = not influence.all() and len(trials.ranks) % 2
            yield self._scatter(influence == 0, random) if wake else self._leap(influence, random)
        if influence.any() and trials.ranks[trials.best] > FAILED:
            yield from self._climb(influence, random)
        for _ in range(_ATTEMPTS):
            yield self._scatter(np.ones(len(influence), bool), random)

    def _proven(self) -> list[Point]:
        ranks = self.trials.ranks
        good = (p for p in self._suggested.values() if ranks.get(p[0], FAILED) > ranks[START])
        return [point for points in good for point in points]

    def _untried_choices(self) -> Iterator[Point]:
        """Choices need not be in any order, so no model can stand in for trying each."""
        for knob, axis in enumerate(self.trials.axes):
            if 2 < len(axis.choices) <= _PATIENCE:
                tried = {dict(point).get(knob) for point in self.trials.ranks}
                untried = (c for c in axis.choices if c not in tried and axis.position(c))
                yield from (self._from_best({knob: choice}) for choice in untried)

    def _widen(self, influence: Array) -> Iterator[Point]:
        """The knobs of least effect go first. With many, climbing gets every other turn."""
        knobs = [int(knob) for knob in np.argsort(influence, kind="stable") if influence[knob]]
        if len(knobs) <= _PATIENCE or len(self.trials.ranks) % 2:
            yield from wider_points(self.trials, knobs)

    def _towards_constraint(self) -> Point | None:
        """Halfway to the nearest point that scores better but breaks a constraint."""
        trials = self.trials
        best, merit = trials.positions[trials.best], trials.ranks[trials.best][2]
        recent = islice(reversed(trials.ranks.items()), _WINDOW)
        ways = [
            trials.positions[p] - best for p, rank in recent if rank[0] == 0 and rank[2] > merit
        ]
        if not ways or trials.ranks[trials.best][0] < 1:
            return None
        way = min(ways, key=lambda way: np.abs(way).sum())
        return self._rounded(best + way / 2, tolerance=max(np.abs(way).max() / 30, 1e-4))

    def _climb(self, influence: Array, random: Generator) -> Iterator[Point]:
        """Points around the best, in the order of the gain that the surrogate expects."""
        best, (low, high) = self.trials.positions[self.trials.best], self._spans()
        width = np.maximum((high - low) / 2, 1.0)
        surrogate = self._fit(np.maximum(influence, _IDLE) / np.sqrt(width))
        chance = np.minimum(surrogate.sharpness * width, 1.0) * (influence > 0)
        center, reach = best, (0.01, 1.0)
        for _ in range(2):  # once around the best point, then finely around the best candidate
            moves = _moves(chance, reach, random) * width
            candidates = np.vstack([center, np.clip(center + moves, low, high)])
            for knob in map(int, np.flatnonzero(chance)):
                if self.trials.axes[knob].whole:
                    candidates[:, knob] = self.trials.axes[knob].snap(candidates[:, knob])
            steps = np.abs(candidates - best).max(axis=1)
            order = np.argsort(-surrogate.expected_gain(candidates) * (steps > 1e-9), kind="stable")
            center, step = candidates[order[0]], steps[order[0]]
            reach = (min(step, 0.1) / 30 + 1e-9, min(step, 1.0) / 2 + 1e-9)
        for row in order[:_ATTEMPTS]:
            yield self._rounded(candidates[row], tolerance=min(steps[row] / 30, 0.02))

    def _fit(self, expected_sharpness: Array) -> GaussianProcess:
        trials = self.trials
        recent = dict.fromkeys([trials.best, *islice(reversed(trials.ranks), 4 * _WINDOW)])
        points = list(recent)
        positions = np.array([trials.positions[point] for point in points])
        distances = np.abs((positions - positions[0]) * expected_sharpness).sum(axis=1)
        nearest = np.argsort(distances, kind="stable")[:_WINDOW]
        heights = trials.heights([points[row] for row in nearest])
        return GaussianProcess(positions[nearest], heights, expected_sharpness)

    def _leap(self, influence: Array, random: Generator) -> Point | None:
        """Optuna's TPE over the whole ranges, which finds hills that climbing does not reach."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        trials, (low, high) = self.trials, self._spans()
        knobs = [int(knob) for knob in np.argsort(-influence)[:_PATIENCE] if influence[knob]]
        space: dict[str, optuna.distributions.BaseDistribution] = {
            str(knob): optuna.distributions.FloatDistribution(low[knob], high[knob])
            for knob in knobs
        }
        sampler = optuna.samplers.TPESampler(seed=int(random.integers(2**31)), n_ei_candidates=4)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        points = list(islice(reversed(trials.ranks), _WINDOW))
        for point, height in zip(points, trials.heights(points), strict=True):
            inside = np.clip(trials.positions[point], low, high)
            params = {str(knob): float(inside[knob]) for knob in knobs}
            study.add_trial(optuna.create_trial(params=params, distributions=space, value=height))
        asked = study.ask(space).params
        return self._from_best({knob: trials.axes[knob].value(asked[str(knob)]) for knob in knobs})

    def _scatter(self, among: NDArray[np.bool_], random: Generator) -> Point:
        """Throws a few knobs far, beyond their ranges too, which gets them off a plateau."""
        knobs = np.flatnonzero(among)
        chosen = random.permutation(knobs)[: random.integers(1, 5)]
        (low, high), axes = self._spans(), self.trials.axes
        beyond = np.array([0.0 if axis.declared else 1.0 for axis in axes])
        positions = random.uniform(low - beyond, high + beyond)
        return self._from_best({int(knob): axes[knob].value(positions[knob]) for knob in chosen})

    def _spans(self) -> tuple[Array, Array]:
        best = self.trials.positions[self.trials.best]
        spans = np.array([axis.span(at) for axis, at in zip(self.trials.axes, best, strict=True)])
        return spans[:, 0], spans[:, 1]

    def _rounded(self, positions: Array, tolerance: float) -> Point:
        moved = np.abs(positions - self.trials.positions[self.trials.best]) > tolerance
        knobs = map(int, np.flatnonzero(moved))
        return self._from_best(
            {k: self.trials.axes[k].value(positions[k], tolerance) for k in knobs}
        )

    def _from_best(self, changes: dict[int, Value]) -> Point:
        return self.trials.point(dict(self.trials.best) | changes)


def _moves(chance: Array, reach: tuple[float, float], random: Generator) -> Array:
    """Steps of every size within `reach`, of one knob, a few or all."""
    shape = (_CANDIDATES, len(chance))
    share = np.exp(random.uniform(-np.log1p(chance.sum()), 0.5, (_CANDIDATES, 1)))
    moving = random.random(shape) < chance * share
    moving[
        np.arange(_CANDIDATES), random.choice(shape[1], _CANDIDATES, p=chance / chance.sum())
    ] = 1
    size = np.exp(random.uniform(np.log(reach[0]), np.log(reach[1]), (_CANDIDATES, 1)))
    return np.asarray(moving * size * random.standard_normal(shape))
