"""The journal's experiments, indexed for reading."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kapso.journal.records import (
    BASELINE,
    Answered,
    Consulted,
    Evaluation,
    Experiment,
    Hint,
    Note,
    Pause,
    Request,
    Result,
    Submission,
)
from kapso.models.usage import Usage


@dataclass
class History:
    """Filled by the journal, in order of arrival. Everything else only reads it."""

    experiments: dict[int, Experiment] = field(default_factory=dict)
    """Every experiment that was handed out, without the baseline."""
    submissions: dict[int, Submission] = field(default_factory=dict)
    """With the baseline."""
    results: dict[int, Result] = field(default_factory=dict)
    """With the baseline."""
    evaluations: list[Evaluation] = field(default_factory=list)
    evaluations_of: dict[int, list[Evaluation]] = field(default_factory=dict)
    repeats: dict[int, int] = field(default_factory=dict)
    """For each experiment that was run again, the place of its first repeat in `evaluations`."""
    leaders: list[int] = field(default_factory=lambda: [BASELINE])
    """Each experiment that has been the best, oldest first."""
    notes: list[Note] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)
    consulted: dict[int, list[Consulted]] = field(default_factory=dict)
    """By experiment."""
    usage: Usage = field(default_factory=Usage)

    @property
    def best(self) -> int:
        return self.leaders[-1]

    def commit_of(self, experiment: int) -> str:
        """Return the commit that holds a submitted experiment's code."""
        return self.submissions[experiment].commit

    def ancestry(self, experiment: int) -> Iterator[int]:
        """Yield the experiment, its parent, and so on. The baseline is left out."""
        while experiment in self.experiments:
            yield experiment
            experiment = self.experiments[experiment].parent

    def debug_root(self, experiment: int) -> tuple[int, int]:
        """The experiment that this one set out to mend, or itself, and the steps since."""
        depth = 0
        while (node := self.experiments.get(experiment)) and node.operator == "debug":
            experiment, depth = node.parent, depth + 1
        return experiment, depth

    def change_base(self, experiment: int) -> int:
        """The code before this experiment's idea, however much debugging that took."""
        return self.experiments[self.debug_root(experiment)[0]].parent

    def add_evaluation(self, evaluation: Evaluation) -> None:
        if evaluation.purpose in ("duel", "confirm", "estimate"):
            self.repeats.setdefault(evaluation.experiment, len(self.evaluations))
        self.evaluations.append(evaluation)
        self.evaluations_of.setdefault(evaluation.experiment, []).append(evaluation)


@dataclass
class Inbox:
    requests: dict[int, Request] = field(default_factory=dict)
    open: dict[int, Request] = field(default_factory=dict)
    pauses: dict[int, Pause] = field(default_factory=dict)

    def add(self, record: Request | Pause | Answered) -> None:
        match record:
            case Request():
                self.requests[record.id] = self.open[record.id] = record
            case Pause():
                self.pauses[record.experiment] = record
            case Answered():
                del self.open[record.request]

    def open_for(self, experiment: int) -> list[Request]:
        return [request for request in self.open.values() if request.experiment == experiment]
