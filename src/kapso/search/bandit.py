"""The bandit estimates which agent or operator gains the most for its cost.

It uses Thompson sampling over the recent experiments. All costs are in seconds, with dollars
converted at the rate that the budgets imply.
"""

from itertools import islice
from statistics import fmean, median

from kapso.journal.records import BASELINE, Experiment, Result
from kapso.search.base import Situation

WINDOW = 60
"""How many of the latest experiments count."""
DISCOUNT = 0.96
"""The weight of an experiment relative to the next. Gains dry up, so old ones say little."""
SECONDS_PER_AGENT_RUN = 20
"""The least that an agent's run counts for. It uses up a quota even when it is quick and free."""


def uses_model(experiment: Experiment) -> bool:
    """Return whether an agent is asked for a change. Tune, merge and prune cost no tokens."""
    return experiment.operator not in ("tune", "merge", "prune")


class Bandit:
    """The gains and costs of the recent experiments, as they stand for one proposal."""

    def __init__(self, situation: Situation) -> None:
        history = situation.history
        self._situation = situation
        ids = islice((id_ for id_ in reversed(history.results) if id_ != BASELINE), WINDOW)
        self.recent = [(history.experiments[id_], history.results[id_]) for id_ in ids]
        """The finished experiments, the latest first."""
        gains = [result.gain for _, result in self.recent if result.gain]
        self._usual_gain = median(gains[:5]) if gains else 1.0

    def sample_rate(self, unknown_cost: float, **arm: str) -> float:
        """Draw a plausible gain per second for one arm, given as `agent=` or `operator=`.

        An arm that has not been tried is taken to cost `unknown_cost`.
        """
        wins, losses, costs = 1.0, 1.0, []
        for age, (experiment, result) in enumerate(self.recent):
            if all(getattr(experiment, name) == value for name, value in arm.items()):
                reward = min(1.0, result.gain / self._usual_gain) if result.gain else 0.0
                wins += DISCOUNT**age * reward
                losses += DISCOUNT**age * (1 - reward)
                costs.append(self._cost(experiment, result))
        return self._situation.random.betavariate(wins, losses) / fmean(costs or [unknown_cost])

    def agent_cost(self) -> float:
        """Return the mean cost of an agent's run, or a guess if there has been none."""
        costs = [self._cost(each, result) for each, result in self.recent if uses_model(each)]
        return fmean(costs) if costs else max(SECONDS_PER_AGENT_RUN, self.evaluation_cost())

    def evaluation_cost(self) -> float:
        """Return the mean cost of the latest evaluations, with what the evaluator says it spent."""
        runs = islice(reversed(self._situation.history.evaluations), 10)
        per_dollar = self._situation.seconds_per_dollar
        measured = [run.measurement for run in runs]
        return 0.01 + fmean(m.seconds + m.metrics.get("cost_usd", 0) * per_dollar for m in measured)

    def _cost(self, experiment: Experiment, result: Result) -> float:
        seconds = result.seconds + result.cost_usd * self._situation.seconds_per_dollar
        return max(seconds, SECONDS_PER_AGENT_RUN if uses_model(experiment) else 1e-3)
