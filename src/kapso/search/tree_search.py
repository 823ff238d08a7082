"""Tree search: exploit while gains come, spend free operators first, and change tack on a stall."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from kapso.errors import InputError
from kapso.journal.records import BASELINE, Experiment, Operator
from kapso.search.bandit import FREE_OPERATORS, Bandit
from kapso.search.base import Proposal, Situation
from kapso.search.free_operators import FreeOperators
from kapso.text import macros, one_line

OPERATORS = ("debug", "explore", "tune", "merge", "prune")


@dataclass(frozen=True)
class TreeSearch:
    operators: Sequence[str] = OPERATORS
    drafts: int = 0
    """Experiments that start from the baseline, each by another approach, before all others."""
    max_debug_depth: int = 2
    patience: int = 4
    """Agent runs without a gain that count as a stall."""

    def __post_init__(self) -> None:
        if isinstance(self.operators, str) or not set(self.operators) <= set(OPERATORS):
            raise InputError(
                f"search_strategy.params.operators must list some of {', '.join(OPERATORS)}."
            )
        for name, least in (("drafts", 0), ("max_debug_depth", 0), ("patience", 1)):
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise InputError(
                    f"search_strategy.params.{name} must be a whole number from {least}."
                )

    def propose(self, situation: Situation) -> Proposal | None:
        bandit = Bandit(situation)
        free = FreeOperators(situation, bandit, self.operators)
        if free.is_time_to_prune():
            return (
                None
                if situation.in_flight
                else Proposal(situation.history.best, "prune", trials=situation.prunable_parts())
            )
        if situation.goal_achieved:
            return None
        asking = _Asking(self, situation, bandit)
        agent, rate = asking.best_agent()
        return free.better_than(rate) or asking.with_company(
            replace(asking.proposal(), agent=agent)
        )


@dataclass(frozen=True)
class WideTreeSearch(TreeSearch):
    drafts: int = 3
    max_debug_depth: int = 4
    patience: int = 3


@dataclass(frozen=True)
class _Asking:
    """What to ask of an agent."""

    search: TreeSearch
    situation: Situation
    bandit: Bandit

    def best_agent(self) -> tuple[str, float]:
        cost = self.bandit.agent_cost()
        rates = {name: self.bandit.rate(cost, agent=name) for name in self.situation.agents}
        untried = not self.situation.history.experiments
        name = self.situation.agents[0] if untried else max(rates, key=rates.__getitem__)
        return name, rates[name]

    def proposal(self) -> Proposal:
        history = self.situation.history
        if debugging := self._debugging():
            return debugging
        if (
            len(history.experiments) < self.search.drafts
            or history.results[history.best].score is None
        ):
            return Proposal(BASELINE, "draft", advice=_say("draft") if history.experiments else "")
        return self._change_of_tack() or Proposal(history.best)

    def with_company(self, proposal: Proposal) -> Proposal:
        """Workers on one parent would all try the obvious, so each gets an angle of its own."""
        company = [
            each
            for each in self.situation.in_flight
            if each.parent == proposal.parent and _by_agent(each)
        ]
        if not company or proposal.operator == "debug":
            return proposal
        told = [each.advice.partition("\n")[0] or _say("angle", 0) for each in company]
        angles = [angle for number in range(1, 5) if (angle := _say("angle", number)) not in told]
        own = proposal.advice or self.situation.random.choice(angles or [_say("angle", 4)])
        others = list(dict.fromkeys(line for line in told if line != own))[:3]
        return replace(proposal, advice=f"{own}\n{_say('others', others)}" if others else own)

    def _debugging(self) -> Proposal | None:
        history, in_flight = self.situation.history, self.situation.in_flight
        taken = {each.parent for each in (*in_flight, *(each for each, _ in self.bandit.recent))}
        for experiment, result in self.bandit.recent[: 1 + len(in_flight)]:
            work = history.submissions[experiment.id]
            broke = result.status == "failed" and result.diagnostics and _by_agent(experiment)
            if broke and experiment.id not in taken and self._is_worth_mending(experiment.id):
                return Proposal(
                    experiment.id, "debug", advice=_say("debug", one_line(work.summary))
                )
        return None

    def _is_worth_mending(self, failed: int) -> bool:
        """While mending pays about as well as a new idea, or nothing works yet."""
        history, bandit = self.situation.history, self.bandit
        if (
            "debug" not in self.search.operators
            or history.debug_root(failed)[1] >= self.search.max_debug_depth
        ):
            return False
        if history.results[history.best].score is None or all(
            each.operator != "debug" for each, _ in bandit.recent
        ):
            return True
        cost = bandit.agent_cost()
        current = history.change_base(failed) == history.best
        return current and bandit.rate(cost, operator="debug") >= bandit.rate(
            cost, operator="improve"
        )

    def _change_of_tack(self) -> Proposal | None:
        since_gain = takewhile(lambda pair: not pair[1].gain, self.bandit.recent)
        stalled = [experiment for experiment, _ in since_gain if _by_agent(experiment)]
        if "explore" not in self.search.operators or len(stalled) < self.search.patience:
            return None
        tack: Sequence[Operator | None] = ("explore", None, "restart", None)
        turn = tack[
            (len(stalled) + len(self.situation.in_flight) - self.search.patience) % len(tack)
        ]
        return turn and Proposal(self.situation.history.best, turn, advice=_say(turn))


def _by_agent(experiment: Experiment) -> bool:
    return experiment.operator not in FREE_OPERATORS


def _say(macro: str, *arguments: Any) -> str:
    return str(getattr(macros("kapso.search", "advice.md.j2"), macro)(*arguments)).strip()
