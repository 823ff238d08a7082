"""The linear search is plain hill climbing."""

from kapso.search.base import Proposal, Situation


class LinearSearch:
    """A strategy that starts each experiment from the best code so far."""

    def propose(self, situation: Situation) -> Proposal:
        return Proposal(parent=situation.history.best)
