"""This module decides when to use an operator that costs no tokens: tune, merge or prune."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from kapso.journal.records import BASELINE
from kapso.search.bandit import Bandit, uses_model
from kapso.search.base import Proposal, Situation

MOST_TRIALS = 30
FEWEST_TRIALS = 5
AGENT_RUNS_PER_STUDY = 2
"""A study may cost as much as this many agent runs, so a slow or paid evaluator gets few trials."""
FEWEST_EXPERIMENTS_TO_PRUNE = 8
NEGLIGIBLE = 0.002
"""A change of the score counts only above this share of the whole gain over the baseline."""


class ModelFreeOperators:
    """Proposes a tune, a merge or a prune, as far as `allowed` lists them."""

    def __init__(self, situation: Situation, bandit: Bandit, allowed: Sequence[str]) -> None:
        self._situation, self._bandit, self._allowed = situation, bandit, allowed
        self._history, self._best = situation.history, situation.history.best
        finished = [each for each, _ in bandit.recent]
        self._running_and_recent = [*situation.in_flight, *finished]
        self._latest_agent_runs = [each.id for each in finished[:10] if uses_model(each)]

    def is_time_to_prune(self) -> bool:
        """Return whether the search is about to end, and pruning the best's diff is affordable."""
        situation, evaluations = self._situation, self._situation.evaluations_left
        tried = any(each.operator == "prune" for each in self._running_and_recent[:10])
        long_enough = len(self._history.experiments) >= FEWEST_EXPERIMENTS_TO_PRUNE
        ending = situation.goal_achieved or (long_enough and situation.experiments_left == 1)
        running_out = long_enough and evaluations < 2 * MOST_TRIALS
        if "prune" not in self._allowed or tried or not (ending or running_out):
            return False
        parts = situation.prunable_parts()
        cost = parts * self._bandit.evaluation_cost()
        cheap = cost <= 2 * AGENT_RUNS_PER_STUDY * self._bandit.agent_cost()
        return 1 < parts < evaluations and cheap and (ending or evaluations <= 2 * parts + 4)

    def better_than(self, agent_rate: float) -> Proposal | None:
        """Return a tune or merge that promises more gain per second than `agent_rate`, if any."""
        if proposal := self._tune_from_lessons():
            return proposal
        if not self._can_spare_an_experiment():
            return None
        proposals = [each for each in (self._merge(), self._tune()) if each]
        cost = self._bandit.evaluation_cost()
        rates = [
            self._bandit.sample_rate(cost * (each.trials or 1), operator=each.operator)
            for each in proposals
        ]
        return proposals[rates.index(max(rates))] if rates and max(rates) > agent_rate else None

    def _can_spare_an_experiment(self) -> bool:
        """Return False before any agent's run, and when few experiments are left to waste."""
        recent = self._bandit.recent
        wasted = any(not uses_model(each) and not result.gain for each, result in recent[:6])
        running = not all(map(uses_model, self._situation.in_flight))
        agent_has_run = any(uses_model(each) for each, _ in recent)
        return agent_has_run and (self._situation.experiments_left > 30 or not (wasted or running))

    def _tune_from_lessons(self) -> Proposal | None:
        """Propose the first study, before any agent's run, if earlier campaigns left values."""
        situation = self._situation
        wanted = "tune" in self._allowed and situation.agents[0] != "tuner"
        # The last experiment is for the agent that the user chose.
        possible = situation.experiments_left > 1 and self._is_scored(self._best)
        if not (wanted and possible and situation.has_learned_values()):
            return None
        if any(each.operator == "tune" for each in self._history.experiments.values()):
            return None
        trials = self._affordable_trials()
        can_tune = trials > 0 and situation.can_tune(self._best)
        return Proposal(self._best, "tune", trials=trials) if can_tune else None

    def _affordable_trials(self) -> int:
        trials = AGENT_RUNS_PER_STUDY * self._bandit.agent_cost() / self._bandit.evaluation_cost()
        return int(min(MOST_TRIALS, trials, self._situation.evaluations_left // 3))

    def _tune(self) -> Proposal | None:
        """Propose to tune the best code, a promising rival, or code with new declared ranges."""
        situation, trials = self._situation, self._affordable_trials()
        running = any(each.operator == "tune" for each in situation.in_flight)
        if "tune" not in self._allowed or trials < FEWEST_TRIALS or running:
            return None
        tuned = {each.parent for each in self._running_and_recent if each.operator == "tune"}
        changed = filter(self._moved_the_score, (self._best, *self._promising()))
        untuned = (id_ for id_ in chain(changed, self._with_new_ranges()) if id_ not in tuned)
        parent = next(filter(situation.can_tune, untuned), None)
        return None if parent is None else Proposal(parent, "tune", trials=trials)

    def _with_new_ranges(self) -> Iterator[int]:
        """Yield recent experiments that declared ranges, which alone need not move the score.

        One that scores worse than the best counts only while the best has nothing to tune.
        """
        scored = filter(self._is_scored, self._latest_agent_runs)
        for id_ in sorted(scored, key=self._rank, reverse=True):
            outdone = self._beats(self._best, id_) and self._situation.can_tune(self._best)
            if not outdone and self._situation.declares_more(id_):
                yield id_

    def _moved_the_score(self, id_: int) -> bool:
        """Return whether a change mattered. If not, the tuner would find nothing new in it."""
        results = self._history.results
        score, start = results[id_].score, results[BASELINE].score
        if score is None or id_ == BASELINE:
            return score is not None
        before = results[self._history.change_base(id_)].score
        return before is None or abs(score - before) > NEGLIGIBLE * abs(score - (start or 0))

    def _promising(self) -> list[int]:
        """Return recent experiments that lost to a tuned best, but beat it as it was untuned."""
        history, untuned = self._history, self._best
        for _ in self._bandit.recent:
            if untuned == BASELINE or history.experiments[untuned].operator != "tune":
                break
            untuned = history.experiments[untuned].parent
        losers = (id_ for id_ in self._latest_agent_runs if id_ not in history.leaders[-10:])
        ahead = (id_ for id_ in losers if self._beats(id_, untuned))
        return sorted(ahead, key=self._rank, reverse=True)

    def _merge(self) -> Proposal | None:
        """Propose to apply to the best code a gain that was made on another branch."""
        best, recent = self._best, self._bandit.recent
        if "merge" not in self._allowed:
            return None
        taken = {each.merged for each in self._running_and_recent}
        taken.update(islice(self._history.ancestry(best), len(recent)))
        for each, _ in recent[:20]:
            base = self._history.change_base(each.id)
            if (
                each.id not in taken
                and base != best  # or the merge would be that very experiment
                and self._is_scored(base)
                and self._beats(each.id, base)
                and self._situation.can_merge(best, each.id)
            ):
                return Proposal(best, "merge", merged=each.id)
        return None

    def _is_scored(self, id_: int) -> bool:
        return self._history.results[id_].status == "scored"

    def _beats(self, id_: int, other: int) -> bool:
        return self._is_scored(id_) and self._rank(id_) > self._rank(other)

    def _rank(self, id_: int) -> tuple[int, float, float]:
        return self._situation.objective.rank(self._history.results[id_].metrics)
