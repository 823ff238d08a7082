"""When to spend an experiment on an operator that costs no tokens: tune, merge or prune."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from kapso.journal.records import BASELINE, Experiment
from kapso.search.bandit import FREE_OPERATORS, Bandit
from kapso.search.base import Proposal, Situation

MOST_TRIALS = 30
FEWEST_TRIALS = 5
AGENT_RUNS_PER_STUDY = 2
"""A study may cost as much as this many agent runs, so a slow or paid evaluator gets few trials."""
FEWEST_EXPERIMENTS_TO_PRUNE = 8
NEGLIGIBLE = 0.002
"""As a share of the whole gain over the baseline."""


@dataclass(frozen=True)
class FreeOperators:
    situation: Situation
    bandit: Bandit
    allowed: Sequence[str]

    def is_time_to_prune(self) -> bool:
        situation, history = self.situation, self.situation.history
        tried = any(each.operator == "prune" for each in self._known()[:10])
        ending = (
            situation.experiments_left == 1
            and len(history.experiments) >= FEWEST_EXPERIMENTS_TO_PRUNE
        )
        short = (
            situation.evaluations_left < 2 * MOST_TRIALS
            and len(history.experiments) >= FEWEST_EXPERIMENTS_TO_PRUNE
        )
        if "prune" not in self.allowed or tried or not (situation.goal_achieved or ending or short):
            return False
        parts = situation.prunable_parts()
        cheap = (
            parts * self.bandit.evaluation_cost()
            <= 2 * AGENT_RUNS_PER_STUDY * self.bandit.agent_cost()
        )
        last_chance = (
            situation.goal_achieved or ending or situation.evaluations_left <= 2 * parts + 4
        )
        return 1 < parts < situation.evaluations_left and cheap and last_chance

    def better_than(self, agent_rate: float) -> Proposal | None:
        """The free operator that promises more gain for its cost than an agent does, if any."""
        if lesson := self._lesson():
            return lesson
        if not self._has_room():
            return None
        offers = [offer for offer in (self._merge(), self._tune()) if offer]
        unit = self.bandit.evaluation_cost()
        rates = [
            self.bandit.rate(unit * (each.trials or 1), operator=each.operator) for each in offers
        ]
        return offers[rates.index(max(rates))] if offers and max(rates) > agent_rate else None

    def _has_room(self) -> bool:
        """Experiments are a budget too: when few are left, fruitless ones must not take them."""
        recent = self.bandit.recent[:6]
        wasted = sum(each.operator in FREE_OPERATORS and not result.gain for each, result in recent)
        running = sum(each.operator in FREE_OPERATORS for each in self.situation.in_flight)
        agent_has_run = any(each.operator not in FREE_OPERATORS for each, _ in self.bandit.recent)
        return agent_has_run and (self.situation.experiments_left > 30 or not wasted + running)

    def _lesson(self) -> Proposal | None:
        """Values that worked in earlier campaigns get the first study, before any agent's run."""
        situation, history = self.situation, self.situation.history
        wanted = "tune" in self.allowed and situation.agents[0] != "tuner"
        # The last experiment is for the agent that the user chose.
        possible = situation.experiments_left > 1 and self._is_scored(history.best)
        if not (wanted and possible and situation.has_learned_values()):
            return None
        if any(each.operator == "tune" for each in history.experiments.values()):
            return None
        trials = self._trials()
        can = trials > 0 and situation.can_tune(history.best)
        return Proposal(history.best, "tune", trials=trials) if can else None

    def _trials(self) -> int:
        cost = AGENT_RUNS_PER_STUDY * self.bandit.agent_cost() / self.bandit.evaluation_cost()
        return int(min(MOST_TRIALS, cost, self.situation.evaluations_left // 3))

    def _tune(self) -> Proposal | None:
        situation, trials = self.situation, self._trials()
        running = any(each.operator == "tune" for each in situation.in_flight)
        if "tune" not in self.allowed or trials < FEWEST_TRIALS or running:
            return None
        tuned = {each.parent for each in self._known() if each.operator == "tune"}
        news = filter(self._is_news, (situation.history.best, *self._promising()))
        untuned = (id_ for id_ in chain(news, self._invitations()) if id_ not in tuned)
        parent = next(filter(situation.can_tune, untuned), None)
        return None if parent is None else Proposal(parent, "tune", trials=trials)

    def _invitations(self) -> Iterator[int]:
        """Yield recent experiments that declared ranges, which alone need not move the score.

        One that scores worse than the best counts only while the best has nothing to tune.
        """
        situation, best = self.situation, self.situation.history.best
        newest = (
            each for each, _ in self.bandit.recent[:10] if each.operator not in FREE_OPERATORS
        )
        scored = [each.id for each in newest if self._is_scored(each.id)]
        for id_ in sorted(scored, key=self._rank, reverse=True):
            outdone = self._beats(best, id_) and situation.can_tune(best)
            if not outdone and situation.declares_more(id_):
                yield id_

    def _is_news(self, id_: int) -> bool:
        """A change that hardly moved the score leaves the tuner nothing that it has not seen."""
        history = self.situation.history
        score, start = history.results[id_].score, history.results[BASELINE].score
        if score is None or id_ == BASELINE:
            return score is not None
        before = history.results[history.change_base(id_)].score
        return before is None or abs(score - before) > NEGLIGIBLE * abs(score - (start or 0))

    def _promising(self) -> list[int]:
        """New structures that lost to a tuned best, but beat what that was before its tuning."""
        history = self.situation.history
        untuned = history.best
        for _ in self.bandit.recent:
            if untuned == BASELINE or history.experiments[untuned].operator != "tune":
                break
            untuned = history.experiments[untuned].parent
        newest = (
            each for each, _ in self.bandit.recent[:10] if each.operator not in FREE_OPERATORS
        )
        ahead = [
            each.id
            for each in newest
            if each.id not in history.leaders[-10:] and self._beats(each.id, untuned)
        ]
        return sorted(ahead, key=self._rank, reverse=True)

    def _merge(self) -> Proposal | None:
        """A gain on a branch that the best did not take."""
        situation, best = self.situation, self.situation.history.best
        if "merge" not in self.allowed:
            return None
        taken = {each.merged for each in self._known()} | self._ancestors(best)
        for each, _ in self.bandit.recent[:20]:
            base = situation.history.change_base(each.id)
            if (
                each.id not in taken
                and base != best  # or the merge would be that very experiment
                and self._is_scored(base)
                and self._beats(each.id, base)
                and situation.can_merge(best, each.id)
            ):
                return Proposal(best, "merge", merged=each.id)
        return None

    def _known(self) -> list[Experiment]:
        return [*self.situation.in_flight, *(each for each, _ in self.bandit.recent)]

    def _ancestors(self, id_: int) -> set[int]:
        return set(islice(self.situation.history.ancestry(id_), len(self.bandit.recent)))

    def _is_scored(self, id_: int) -> bool:
        return self.situation.history.results[id_].status == "scored"

    def _beats(self, id_: int, other: int) -> bool:
        return self._is_scored(id_) and self._rank(id_) > self._rank(other)

    def _rank(self, id_: int) -> tuple[int, float, float]:
        return self.situation.objective.rank(self.situation.history.results[id_].metrics)
