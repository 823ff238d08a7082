"""`History` and `Inbox` index the journal's records in memory, for the rest of Kapso to read."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kapso.journal.records import (
    BASELINE,
    Answered,
    Consulted,
    Evaluation,
    Experiment,
    Hint,
    Measurement,
    Note,
    Pause,
    Purpose,
    Request,
    Result,
    Submission,
    Tested,
)
from kapso.models.usage import Usage

Pair = tuple[Measurement, Measurement]


@dataclass
class History:
    """The experiments of a campaign so far. Each dictionary's key is an experiment's id.

    The journal fills it, in order of arrival. Everything else only reads it.
    """

    experiments: dict[int, Experiment] = field(default_factory=dict)
    """Every experiment that was handed out, without the baseline."""
    submissions: dict[int, Submission] = field(default_factory=dict)
    """The work that agents have finished, and the baseline."""
    results: dict[int, Result] = field(default_factory=dict)
    """The experiments that have ended, and the baseline."""
    evaluations: list[Evaluation] = field(default_factory=list)
    evaluations_of: dict[int, list[Evaluation]] = field(default_factory=dict)
    repeats: dict[int, int] = field(default_factory=dict)
    """For each experiment that was run again, the place of its first repeat in `evaluations`."""
    pairs: dict[tuple[int, int, Purpose], list[Pair]] = field(default_factory=dict)
    """The paired runs of two experiments for a purpose, under both orders of their ids."""
    tested: dict[str, Tested] = field(default_factory=dict)
    """The run of the tests for each git tree that has had one."""
    leaders: list[int] = field(default_factory=lambda: [BASELINE])
    """Each experiment that has been the best, oldest first."""
    notes: list[Note] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)
    consulted: dict[int, list[Consulted]] = field(default_factory=dict)
    """The lessons and wiki pages that reached each experiment."""
    usage: Usage = field(default_factory=Usage)
    """The sum of all model calls."""

    @property
    def best(self) -> int:
        """The experiment that is the best so far, or `BASELINE`."""
        return self.leaders[-1]

    def commit_of(self, experiment: int) -> str:
        """Return the commit that holds a submitted experiment's code."""
        return self.submissions[experiment].commit

    def place_of_first(self, experiment: int) -> int:
        """Return the place in `evaluations` of the run that scored a submitted experiment."""
        runs = enumerate(self.evaluations)
        return next(at for at, e in runs if (e.experiment, e.purpose) == (experiment, "first"))

    def ancestry(self, experiment: int) -> Iterator[int]:
        """Yield the experiment, its parent, and so on. The baseline is left out."""
        while experiment in self.experiments:
            yield experiment
            experiment = self.experiments[experiment].parent

    def debug_root(self, experiment: int) -> tuple[int, int]:
        """Return the experiment that a chain of `debug` experiments repairs, and its length.

        For any other operator, that is the experiment itself and 0.
        """
        depth = 0
        while (node := self.experiments.get(experiment)) and node.operator == "debug":
            experiment, depth = node.parent, depth + 1
        return experiment, depth

    def change_base(self, experiment: int) -> int:
        """Return the experiment that this one's idea started from, before any debugging."""
        return self.experiments[self.debug_root(experiment)[0]].parent

    def add_evaluation(self, evaluation: Evaluation) -> None:
        """Add `evaluation` to the list and to its indexes."""
        if evaluation.purpose in ("duel", "confirm", "estimate"):
            self.repeats.setdefault(evaluation.experiment, len(self.evaluations))
        if evaluation.partner is not None:
            other = self.evaluations[evaluation.partner]
            for one, two in ((other, evaluation), (evaluation, other)):
                key = one.experiment, two.experiment, evaluation.purpose
                self.pairs.setdefault(key, []).append((one.measurement, two.measurement))
        self.evaluations.append(evaluation)
        self.evaluations_of.setdefault(evaluation.experiment, []).append(evaluation)


@dataclass
class Inbox:
    """The requests that agents have made of the user, and the experiments that wait for them."""

    requests: dict[int, Request] = field(default_factory=dict)
    """Every request, by its id."""
    open: dict[int, Request] = field(default_factory=dict)
    """The requests that have no answer yet, by their id."""
    pauses: dict[int, Pause] = field(default_factory=dict)
    """The latest pause of each experiment that has had one."""

    def add(self, record: Request | Pause | Answered) -> None:
        """Update the inbox with a record from the journal."""
        match record:
            case Request():
                self.requests[record.id] = self.open[record.id] = record
            case Pause():
                self.pauses[record.experiment] = record
            case Answered():
                del self.open[record.request]

    def open_for(self, experiment: int) -> list[Request]:
        """Return the experiment's requests that have no answer yet."""
        return [request for request in self.open.values() if request.experiment == experiment]
