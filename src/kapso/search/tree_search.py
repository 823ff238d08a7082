"""The tree search is the default strategy. It builds on the best code while gains come.

It prefers the operators that cost no tokens when they promise more, has failed changes debugged,
and asks for another approach after a stall.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

from kapso.errors import InputError
from kapso.journal.history import History
from kapso.journal.records import BASELINE, Operator
from kapso.search.bandit import Bandit, uses_model
from kapso.search.base import Proposal, Situation
from kapso.search.model_free import ModelFreeOperators
from kapso.text import macros, one_line

OPERATORS = ("debug", "explore", "tune", "merge", "prune")


@dataclass(frozen=True)
class TreeSearch:
    """The `generic` strategy. Its fields are the mode's `search_strategy.params`."""

    operators: Sequence[str] = OPERATORS
    drafts: int = 0
    """How many experiments first start from the baseline, each by another approach."""
    max_debug_depth: int = 2
    patience: int = 4
    """How many agent runs without a gain count as a stall."""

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
        model_free = ModelFreeOperators(situation, bandit, self.operators)
        if model_free.is_time_to_prune():
            if situation.in_flight:
                return None
            return Proposal(situation.history.best, "prune", trials=situation.prunable_parts())
        if situation.goal_achieved:
            return None
        cost = bandit.agent_cost()
        rates = {name: bandit.sample_rate(cost, agent=name) for name in situation.agents}
        is_first = not situation.history.experiments
        agent = situation.agents[0] if is_first else max(rates, key=rates.__getitem__)
        if proposal := model_free.better_than(rates[agent]):
            return proposal
        proposal = (
            self._debug(situation, bandit)
            or self._draft(situation)
            or self._escape_stall(situation, bandit)
            or Proposal(situation.history.best)
        )
        return _diversify(replace(proposal, agent=agent), situation)

    def _debug(self, situation: Situation, bandit: Bandit) -> Proposal | None:
        """Propose to fix an agent's change that has just failed, if nobody has taken it up."""
        history, in_flight = situation.history, situation.in_flight
        taken = {each.parent for each in (*in_flight, *(each for each, _ in bandit.recent))}
        for each, result in bandit.recent[: 1 + len(in_flight)]:
            broke = result.status == "failed" and result.diagnostics and uses_model(each)
            if broke and each.id not in taken and self._is_worth_fixing(each.id, history, bandit):
                idea = one_line(history.submissions[each.id].summary)
                return Proposal(each.id, "debug", advice=_advice("debug", idea))
        return None

    def _is_worth_fixing(self, failed: int, history: History, bandit: Bandit) -> bool:
        """Return whether debugging pays about as well as a new idea, or nothing works yet."""
        if "debug" not in self.operators or history.debug_root(failed)[1] >= self.max_debug_depth:
            return False
        never_debugged = all(each.operator != "debug" for each, _ in bandit.recent)
        if history.results[history.best].score is None or never_debugged:
            return True
        if history.change_base(failed) != history.best:
            return False
        rate = partial(bandit.sample_rate, bandit.agent_cost())
        return rate(operator="debug") >= rate(operator="improve")

    def _draft(self, situation: Situation) -> Proposal | None:
        """Propose a new solution from the baseline, while drafts are due or nothing has a score."""
        history = situation.history
        if len(history.experiments) < self.drafts or history.results[history.best].score is None:
            return Proposal(
                BASELINE, "draft", advice=_advice("draft") if history.experiments else ""
            )
        return None

    def _escape_stall(self, situation: Situation, bandit: Bandit) -> Proposal | None:
        """Propose `explore` and `restart` in turn after a stall, with a usual try between them."""
        since_gain = takewhile(lambda pair: not pair[1].gain, bandit.recent)
        stalled = sum(uses_model(experiment) for experiment, _ in since_gain)
        if "explore" not in self.operators or stalled < self.patience:
            return None
        cycle: Sequence[Operator | None] = ("explore", None, "restart", None)
        operator = cycle[(stalled + len(situation.in_flight) - self.patience) % len(cycle)]
        return operator and Proposal(situation.history.best, operator, advice=_advice(operator))


@dataclass(frozen=True)
class WideTreeSearch(TreeSearch):
    """A tree search that begins with several drafts, debugs deeper and explores sooner."""

    drafts: int = 3
    max_debug_depth: int = 4
    patience: int = 3


def _diversify(proposal: Proposal, situation: Situation) -> Proposal:
    """Give the proposal an angle of its own if other workers are on the same parent.

    Otherwise they would all try the obvious.
    """
    siblings = [e for e in situation.in_flight if e.parent == proposal.parent and uses_model(e)]
    if not siblings or proposal.operator == "debug":
        return proposal
    told = [each.advice.partition("\n")[0] or _advice("angle", 0) for each in siblings]
    angles = [angle for number in range(1, 5) if (angle := _advice("angle", number)) not in told]
    own = proposal.advice or situation.random.choice(angles or [_advice("angle", 4)])
    others = list(dict.fromkeys(line for line in told if line != own))[:3]
    return replace(proposal, advice=f"{own}\n{_advice('others', others)}" if others else own)


def _advice(macro: str, *arguments: Any) -> str:
    return str(getattr(macros("kapso.search", "advice.md.j2"), macro)(*arguments)).strip()
