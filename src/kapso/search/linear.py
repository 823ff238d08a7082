"""Hill climbing."""

from kapso.journal.history import History
from kapso.search.base import Proposal


class LinearSearch:
    """Each experiment starts from the best so far."""

    def propose(self, history: History) -> Proposal:
        return Proposal(parent=history.best)
