"""A study decides which point to try next."""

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
_CANDIDATES = 400  # that the Gaussian process compares at a time
_PATIENCE = 8  # trials without a gain that count as a stall
_ATTEMPTS = 200
_LEAST_INFLUENCE = 0.003


class Study:
    """The search over one set of parameters.

    It tries suggested points, screens the parameters, widens their ranges, and then searches around
    the best point with a Gaussian process. After a stall it also samples the whole space.
    """

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self._nudges = [nudge(axis) for axis in trials.axes]
        self._suggested: dict[str, list[Point]] = {}

    def suggest(self, points: Mapping[str, list[Point]]) -> None:
        """Have the first point of each list tried first, and the rest if it beats the start."""
        self._suggested |= points

    def ask(self, random: Generator) -> Point | None:
        """Return a point that has not been tried, or None when there seems to be none left."""
        proposals = (point for point in self._proposals(random) if point is not None)
        return next(filter(self.trials.is_new, proposals), None)

    def _proposals(self, random: Generator) -> Iterator[Point | None]:
        """Yield points in order of preference. Many have been tried, and `ask` skips those."""
        trials = self.trials
        yield from (points[0] for points in self._suggested.values())
        proven = self._proven()
        yield from proven
        screening = Screening(trials, self._nudges)
        # Earlier campaigns have found the parameters that matter, so exploring waits for a stall.
        exploring = not proven or trials.since_gain >= _PATIENCE
        if exploring:
            yield screening.probe()
        influence = screening.influence()
        influence[[index for point in proven for index, _ in point if not influence[index]]] = 1.0
        # The best point, without its changes that had no effect.
        yield tuple((index, value) for index, value in trials.best if influence[index])
        # What had no effect at the start has one by now, or the line above would have removed it.
        influence[(influence == 0) & (trials.positions[trials.best] != 0)] = 1.0
        yield from self._untried_choices()
        if exploring:
            yield from self._widen(influence)
        if len(trials.ranks) % 3 == 1:
            yield self._towards_constraint()
        if trials.since_gain >= _PATIENCE and len(trials.ranks) % 3 == 0:
            yield screening.probe(thorough=True)
            if not influence.all() and len(trials.ranks) % 2:  # give those without effect a chance
                yield self._sample_randomly(influence == 0, random)
            else:
                yield self._sample_globally(influence, random)
        if influence.any() and trials.ranks[trials.best] > FAILED:
            yield from self._search_locally(influence, random)
        for _ in range(_ATTEMPTS):
            yield self._sample_randomly(np.ones(len(influence), bool), random)

    def _proven(self) -> list[Point]:
        """Return the suggested points of each list whose first point beat the start."""
        ranks = self.trials.ranks
        good = (p for p in self._suggested.values() if ranks.get(p[0], FAILED) > ranks[START])
        return [point for points in good for point in points]

    def _untried_choices(self) -> Iterator[Point]:
        """Yield each untried choice. Choices have no order, so no model can predict them."""
        for index, axis in enumerate(self.trials.axes):
            if 2 < len(axis.choices) <= _PATIENCE:
                tried = {dict(point).get(index) for point in self.trials.ranks}
                untried = (c for c in axis.choices if c not in tried and axis.position(c))
                yield from (self._from_best({index: choice}) for choice in untried)

    def _widen(self, influence: Array) -> Iterator[Point]:
        """Yield larger values, least effect first. With many parameters, only every other turn."""
        indices = [int(index) for index in np.argsort(influence, kind="stable") if influence[index]]
        if len(indices) <= _PATIENCE or len(self.trials.ranks) % 2:
            yield from wider_points(self.trials, indices)

    def _towards_constraint(self) -> Point | None:
        """Go halfway to the nearest point that scores better but breaks a constraint."""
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

    def _search_locally(self, influence: Array, random: Generator) -> Iterator[Point]:
        """Yield points around the best, in the order of their expected improvement."""
        best, (low, high) = self.trials.positions[self.trials.best], self._spans()
        width = np.maximum((high - low) / 2, 1.0)
        surrogate = self._fit(np.maximum(influence, _LEAST_INFLUENCE) / np.sqrt(width))
        chance = np.minimum(surrogate.sharpness * width, 1.0) * (influence > 0)
        center, reach = best, (0.01, 1.0)
        for _ in range(2):  # once around the best point, then finely around the best candidate
            moves = _moves(chance, reach, random) * width
            candidates = np.vstack([center, np.clip(center + moves, low, high)])
            for index in map(int, np.flatnonzero(chance)):
                if self.trials.axes[index].whole:
                    candidates[:, index] = self.trials.axes[index].snap(candidates[:, index])
            steps = np.abs(candidates - best).max(axis=1)
            order = np.argsort(-surrogate.expected_gain(candidates) * (steps > 1e-9), kind="stable")
            center, step = candidates[order[0]], steps[order[0]]
            reach = (min(step, 0.1) / 30 + 1e-9, min(step, 1.0) / 2 + 1e-9)
        for row in order[:_ATTEMPTS]:
            yield self._rounded(candidates[row], tolerance=min(steps[row] / 30, 0.02))

    def _fit(self, expected_sharpness: Array) -> GaussianProcess:
        """Fit a Gaussian process to the recent trials that are nearest to the best point."""
        trials = self.trials
        recent = dict.fromkeys([trials.best, *islice(reversed(trials.ranks), 4 * _WINDOW)])
        points = list(recent)
        positions = np.array([trials.positions[point] for point in points])
        distances = np.abs((positions - positions[0]) * expected_sharpness).sum(axis=1)
        nearest = np.argsort(distances, kind="stable")[:_WINDOW]
        targets = trials.targets([points[row] for row in nearest])
        return GaussianProcess(positions[nearest], targets, expected_sharpness)

    def _sample_globally(self, influence: Array, random: Generator) -> Point | None:
        """Ask Optuna's TPE for a point in the whole ranges, to get away from a local optimum."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        trials, (low, high) = self.trials, self._spans()
        indices = [int(index) for index in np.argsort(-influence)[:_PATIENCE] if influence[index]]
        space: dict[str, optuna.distributions.BaseDistribution] = {
            str(index): optuna.distributions.FloatDistribution(low[index], high[index])
            for index in indices
        }
        sampler = optuna.samplers.TPESampler(seed=int(random.integers(2**31)), n_ei_candidates=4)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        points = list(islice(reversed(trials.ranks), _WINDOW))
        for point, target in zip(points, trials.targets(points), strict=True):
            inside = np.clip(trials.positions[point], low, high)
            params = {str(index): float(inside[index]) for index in indices}
            study.add_trial(optuna.create_trial(params=params, distributions=space, value=target))
        asked = study.ask(space).params
        return self._from_best({i: trials.axes[i].value(asked[str(i)]) for i in indices})

    def _sample_randomly(self, among: NDArray[np.bool_], random: Generator) -> Point:
        """Move a few parameters far, even beyond guessed ranges, to get them off a plateau."""
        indices = np.flatnonzero(among)
        chosen = random.permutation(indices)[: random.integers(1, 5)]
        (low, high), axes = self._spans(), self.trials.axes
        beyond = np.array([0.0 if axis.declared else 1.0 for axis in axes])
        positions = random.uniform(low - beyond, high + beyond)
        return self._from_best({int(i): axes[i].value(positions[i]) for i in chosen})

    def _spans(self) -> tuple[Array, Array]:
        best = self.trials.positions[self.trials.best]
        spans = np.array([axis.span(at) for axis, at in zip(self.trials.axes, best, strict=True)])
        return spans[:, 0], spans[:, 1]

    def _rounded(self, positions: Array, tolerance: float) -> Point:
        """Return the point at `positions`, with short values and without negligible moves."""
        moved = np.abs(positions - self.trials.positions[self.trials.best]) > tolerance
        axes, indices = self.trials.axes, map(int, np.flatnonzero(moved))
        return self._from_best({i: axes[i].value(positions[i], tolerance) for i in indices})

    def _from_best(self, changes: dict[int, Value]) -> Point:
        return self.trials.point(dict(self.trials.best) | changes)


def _moves(chance: Array, reach: tuple[float, float], random: Generator) -> Array:
    """Draw steps of every size within `reach`, each moving one parameter, a few or all."""
    shape = (_CANDIDATES, len(chance))
    share = np.exp(random.uniform(-np.log1p(chance.sum()), 0.5, (_CANDIDATES, 1)))
    moving = random.random(shape) < chance * share
    at_least = random.choice(shape[1], _CANDIDATES, p=chance / chance.sum())
    moving[np.arange(_CANDIDATES), at_least] = True
    size = np.exp(random.uniform(np.log(reach[0]), np.log(reach[1]), (_CANDIDATES, 1)))
    return np.asarray(moving * size * random.standard_normal(shape))
