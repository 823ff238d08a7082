"""A Gaussian process that learns from the trials how much each knob matters."""

import math

import numpy as np

from kapso.agents.tuner.axes import Array

_FITTING_STEPS = 25
_SHARPNESS_SPREAD = 1.2  # of the prior, in natural logarithms
_NOISE_PRIOR, _NOISE_SPREAD = math.log(1e-3), 3.0
_LEAST_NOISE = 1e-7


class GaussianProcess:
    """A Matérn 5/2 kernel with a length scale for each knob, fitted to its posterior mode."""

    def __init__(self, positions: Array, heights: Array, expected_sharpness: Array) -> None:
        self._positions = positions
        self._heights = (heights - heights.mean()) / (heights.std() or 1.0)
        self._prior = np.append(np.log(expected_sharpness), _NOISE_PRIOR)
        self._spread = np.append(np.full(len(expected_sharpness), _SHARPNESS_SPREAD), _NOISE_SPREAD)
        parameters, step, previous = self._prior, np.full(len(self._prior), 0.3), 0 * self._prior
        for _ in range(_FITTING_STEPS):  # resilient propagation, which needs no line search
            direction = np.sign(self._fit(parameters))
            step = step * np.where(direction * previous < 0, 0.5, 1.15)
            parameters, previous = parameters + direction * step, direction

    def expected_gain(self, candidates: Array) -> Array:
        distances = _distances(candidates * self.sharpness, self._positions * self.sharpness)
        covariance = _matern(distances)
        unexplained = 1 - np.einsum("ij,ij->i", covariance @ self._inverse, covariance)
        deviation = np.sqrt(self._variance * np.maximum(unexplained, 1e-12))
        lead = (covariance @ self._weights - self._peak) / deviation
        below = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in lead.tolist()])
        density = np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi)
        return np.asarray(deviation * (lead * below + density))

    def _fit(self, parameters: Array) -> Array:
        """Adopts `parameters`, and gives the gradient of their log posterior."""
        self.sharpness: Array = np.exp(parameters[:-1])
        """For each knob, the inverse of the distance over which the score changes."""
        noise, count = math.exp(parameters[-1]) + _LEAST_NOISE, len(self._heights)
        scaled = self._positions * self.sharpness
        distances = _distances(scaled, scaled)
        covariance = _matern(distances)
        self._inverse = np.linalg.inv(covariance + noise * np.eye(count))
        mean = (self._inverse @ self._heights).sum() / self._inverse.sum()
        self._weights = self._inverse @ (self._heights - mean)
        self._variance = max(float((self._heights - mean) @ self._weights) / count, 1e-12)
        self._peak = (covariance @ self._weights).max()
        misfit = np.outer(self._weights, self._weights) / self._variance - self._inverse
        pull = misfit * (1 + distances) * np.exp(-distances) * 5 / 3
        by_knob = (scaled * (pull @ scaled)).sum(axis=0) - pull.sum(axis=1) @ scaled**2
        gradient = np.append(by_knob, np.trace(misfit) * noise / 2)
        return np.asarray(gradient - (parameters - self._prior) / self._spread**2)


def _distances(these: Array, those: Array) -> Array:
    """Times the root of five, as the kernel takes them."""
    squares = (these**2).sum(axis=1)[:, None] + (those**2).sum(axis=1) - 2 * these @ those.T
    return np.asarray(np.sqrt(5 * np.maximum(squares, 0)))


def _matern(distances: Array) -> Array:
    return (1 + distances + distances**2 / 3) * np.exp(-distances)
