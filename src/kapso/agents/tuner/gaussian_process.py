"""A Gaussian process predicts scores, and learns how much each parameter matters."""

import math

import numpy as np

from kapso.agents.tuner.axes import Array

_FITTING_STEPS = 25
_SHARPNESS_SPREAD = 1.2  # of the prior, in natural logarithms
_NOISE_PRIOR, _NOISE_SPREAD = math.log(1e-3), 3.0
_LEAST_NOISE = 1e-7


class GaussianProcess:
    """A Matérn 5/2 kernel with a length scale for each parameter, fitted to its posterior mode."""

    def __init__(self, positions: Array, targets: Array, expected_sharpness: Array) -> None:
        self._positions = positions
        self._targets = (targets - targets.mean()) / (targets.std() or 1.0)
        self._prior = np.append(np.log(expected_sharpness), _NOISE_PRIOR)
        self._spread = np.append(np.full(len(expected_sharpness), _SHARPNESS_SPREAD), _NOISE_SPREAD)
        hyperparameters, step, previous = (
            self._prior,
            np.full(len(self._prior), 0.3),
            0 * self._prior,
        )
        for _ in range(_FITTING_STEPS):  # resilient propagation, which needs no line search
            direction = np.sign(self._fit(hyperparameters))
            step = step * np.where(direction * previous < 0, 0.5, 1.15)
            hyperparameters, previous = hyperparameters + direction * step, direction

    def expected_gain(self, candidates: Array) -> Array:
        """Return each candidate's expected improvement over the best trial."""
        distances = _distances(candidates * self.sharpness, self._positions * self.sharpness)
        covariance = _matern(distances)
        unexplained = 1 - np.einsum("ij,ij->i", covariance @ self._inverse, covariance)
        deviation = np.sqrt(self._variance * np.maximum(unexplained, 1e-12))
        lead = (covariance @ self._weights - self._peak) / deviation
        below = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in lead.tolist()])
        density = np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi)
        return np.asarray(deviation * (lead * below + density))

    def _fit(self, hyperparameters: Array) -> Array:
        """Adopt `hyperparameters`, and return the gradient of their log posterior."""
        self.sharpness: Array = np.exp(hyperparameters[:-1])
        """For each parameter, the inverse of the distance over which the score changes."""
        noise, count = math.exp(hyperparameters[-1]) + _LEAST_NOISE, len(self._targets)
        scaled = self._positions * self.sharpness
        distances = _distances(scaled, scaled)
        covariance = _matern(distances)
        self._inverse = np.linalg.inv(covariance + noise * np.eye(count))
        mean = (self._inverse @ self._targets).sum() / self._inverse.sum()
        self._weights = self._inverse @ (self._targets - mean)
        self._variance = max(float((self._targets - mean) @ self._weights) / count, 1e-12)
        self._peak = (covariance @ self._weights).max()
        misfit = np.outer(self._weights, self._weights) / self._variance - self._inverse
        pull = misfit * (1 + distances) * np.exp(-distances) * 5 / 3
        by_parameter = (scaled * (pull @ scaled)).sum(axis=0) - pull.sum(axis=1) @ scaled**2
        gradient = np.append(by_parameter, np.trace(misfit) * noise / 2)
        return np.asarray(gradient - (hyperparameters - self._prior) / self._spread**2)


def _distances(these: Array, those: Array) -> Array:
    """Return all pairwise distances, times the root of five, as the kernel takes them."""
    squares = (these**2).sum(axis=1)[:, None] + (those**2).sum(axis=1) - 2 * these @ those.T
    return np.asarray(np.sqrt(5 * np.maximum(squares, 0)))


def _matern(distances: Array) -> Array:
    return (1 + distances + distances**2 / 3) * np.exp(-distances)
