"""Shares the budget by measured gain per cost, by Thompson sampling over recent experiments."""

from itertools import islice
from statistics import fmean, median

from kapso.journal.records import BASELINE, Experiment, Result
from kapso.search.base import Situation

WINDOW = 60
FADING = 0.96
"""What worked long ago says little, since gains dry up."""
SECONDS_PER_AGENT_RUN = 20
"""The least that an agent's run counts for. It uses up a quota even when it is quick and free."""
FREE_OPERATORS = ("tune", "merge", "prune")


class Bandit:
    def __init__(self, situation: Situation) -> None:
        history = self._history = situation.history
        self._situation = situation
        ids = islice((id_ for id_ in reversed(history.results) if id_ != BASELINE), WINDOW)
        self.recent = [(history.experiments[id_], history.results[id_]) for id_ in ids]
        """The latest first."""
        gains = [result.gain for _, result in self.recent if result.gain]
        self._usual_gain = median(gains[:5]) if gains else 1.0

    def rate(self, unknown_cost: float, **arm: str) -> float:
        """A draw of the gain per second of the experiments with that `agent` or `operator`."""
        wins, losses, costs = 1.0, 1.0, []
        for age, (experiment, result) in enumerate(self.recent):
            if all(getattr(experiment, name) == value for name, value in arm.items()):
                reward = min(1.0, result.gain / self._usual_gain) if result.gain else 0.0
                wins += FADING**age * reward
                losses += FADING**age * (1 - reward)
                costs.append(self.cost(experiment, result))
        return self._situation.random.betavariate(wins, losses) / (
            fmean(costs) if costs else unknown_cost
        )

    def cost(self, experiment: Experiment, result: Result) -> float:
        seconds = result.seconds + result.cost_usd * self._situation.seconds_per_dollar
        return max(
            seconds, 1e-3 if experiment.operator in FREE_OPERATORS else SECONDS_PER_AGENT_RUN
        )

    def agent_cost(self) -> float:
        costs = [self.cost(*pair) for pair in self.recent if pair[0].operator not in FREE_OPERATORS]
        return fmean(costs) if costs else max(SECONDS_PER_AGENT_RUN, self.evaluation_cost())

    def evaluation_cost(self) -> float:
        runs = islice(reversed(self._history.evaluations), 10)
        per_dollar = self._situation.seconds_per_dollar
        measured = [run.measurement for run in runs]
        return 0.01 + fmean(m.seconds + m.metrics.get("cost_usd", 0) * per_dollar for m in measured)
