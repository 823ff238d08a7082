"""Hill climbing."""

from kapso.search.base import Proposal, Situation


class LinearSearch:
    """Each experiment starts from the best so far."""

    def propose(self, situation: Situation) -> Proposal:
        return Proposal(parent=situation.history.best)
