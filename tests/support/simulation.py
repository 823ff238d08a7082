"""Campaigns over a simulated evaluator, whose true scores are known."""

import math
import random
from dataclasses import dataclass

from kapso.config import load_config
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Evaluation, Measurement, Result
from kapso.scoring.evidence import Evidence
from kapso.scoring.repeat_limits import RepeatLimits
from kapso.scoring.significance import SignificanceTest

SETTINGS = load_config().evaluation
LOSS = Objective(metric="loss", direction="minimize")
LEVEL = 100.0


def normal(rng):
    return lambda: rng.gauss(0, 1)


def skewed(rng):
    """Log-normal, as timings are: now and then a run is much worse. Mean 0, deviation 1."""
    shape = 0.75
    mean = math.exp(shape**2 / 2)
    deviation = mean * math.sqrt(math.exp(shape**2) - 1)
    return lambda: (rng.lognormvariate(0, shape) - mean) / deviation


def drifting(rng):
    """Normal noise on a level that moves by one deviation every 50 runs, up or down."""
    slope, level = rng.choice((-0.02, 0.02)), 0.0

    def draw():
        nonlocal level
        level += slope
        return level + rng.gauss(0, 1)

    return draw


def wandering(rng):
    """Normal noise on a level that wanders by one deviation, with a memory of 20 runs."""
    level = rng.gauss(0, 1)

    def draw():
        nonlocal level
        level = 0.95 * level + math.sqrt(1 - 0.95**2) * rng.gauss(0, 1)
        return level + rng.gauss(0, 1)

    return draw


NOISES = (normal, skewed, drifting, wandering)


class Campaign:
    """Drives the significance test as the engine does. `evaluate(id)` gives a score, metrics, or None."""

    def __init__(self, evaluate, objective=LOSS, budget=10**9, seconds=1.0):
        self.history = History()
        self.budget = budget
        self.held_back = 0
        self._evaluate, self._objective, self._seconds = evaluate, objective, seconds

    @property
    def significance(self):
        """A new one each time, as after a resume."""
        return SignificanceTest(self._objective, self.history, self, SETTINGS)

    @property
    def extra_runs(self):
        return sum(evaluation.purpose != "first" for evaluation in self.history.evaluations)

    def affordable(self):
        return max(0, self.budget - self.held_back - len(self.history.evaluations))

    async def evaluate_pair(self, first, second, purpose):
        await self.evaluate(first, purpose)
        await self.evaluate(second, purpose, partner=len(self.history.evaluations) - 1)

    async def evaluate(self, experiment, purpose, partner=None):
        assert self.affordable() > 0, "the referee overspent"
        result, metric = self._evaluate(experiment), self._objective.metric
        if result is None:
            measurement = Measurement(failure="crashed", seconds=self._seconds)
        else:
            metrics = result if isinstance(result, dict) else {metric: result}
            measurement = Measurement(score=metrics[metric], metrics=metrics, seconds=self._seconds)
        self.history.add_evaluation(
            Evaluation(
                experiment=experiment, purpose=purpose, measurement=measurement, partner=partner
            )
        )
        return measurement

    async def search(self, experiments):
        await self.evaluate(BASELINE, "first")
        self._hold_back()
        await self.significance.probe()
        usual = Evidence(self._objective, self.history).metrics(BASELINE)
        self.history.results[BASELINE] = Result(experiment=BASELINE, status="scored", metrics=usual)
        if usual:
            self._objective = self._objective.on_other_data(usual)
        for experiment in range(1, experiments + 1):
            self._hold_back()
            if not self.affordable():
                break
            first = await self.evaluate(experiment, "first")
            if first.score is not None:
                challenge = await self.significance.challenge(experiment)
                self.history.results[experiment] = challenge.applied_to(
                    Result.of(experiment, first)
                )
                self.history.leaders += [experiment] * challenge.wins
        self.held_back = 0

    async def run(self, experiments):
        await self.search(experiments)
        return await self.significance.confirm()

    def reserve(self):
        limits = RepeatLimits(self._objective, Evidence(self._objective, self.history), SETTINGS)
        return limits.to_confirm(self.history.best)

    def _hold_back(self):
        self.held_back = min(
            self.reserve(),
            self.budget // 3,
        )


@dataclass
class Rates:
    improved: float = 0.0
    """Reported a confirmed improvement."""
    delivered: float = 0.0
    """Delivered the one experiment that has the gain."""
    covered: float = 0.0
    """The interval held the delivered code's true score, as it was before any drift."""
    width: float = 0.0
    extra_runs: float = 0.0


async def simulate(noise, experiments, gain, campaigns, **limits):
    """One experiment, at a random place, is better by `gain` deviations. No other differs."""
    rates = Rates()
    for seed in range(campaigns):
        rng = random.Random(f"{noise.__name__} {experiments} {gain} {seed}")
        draw, better = noise(rng), rng.randint(1, experiments)
        truth = [LEVEL - gain * (e == better) for e in range(experiments + 1)]
        campaign = Campaign(lambda e, truth=truth, draw=draw: truth[e] + draw(), **limits)
        verdict = await campaign.run(experiments)
        low, high = verdict.score_interval or (0.0, 0.0)
        rates.improved += (verdict.improved is True) / campaigns
        rates.delivered += (verdict.winner == better) / campaigns
        rates.covered += (low <= truth[verdict.winner] <= high) / campaigns
        rates.width += (high - low) / campaigns
        rates.extra_runs += campaign.extra_runs / campaigns
    return rates
