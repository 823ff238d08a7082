"""The journal's experiments, indexed for reading."""

from dataclasses import dataclass, field

from kapso.journal.records import BASELINE, Evaluation, Experiment, Note, Result, Submission
from kapso.runtime.usage import Usage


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
    champions: list[int] = field(default_factory=lambda: [BASELINE])
    """Each experiment that has been the best, oldest first."""
    notes: list[Note] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    @property
    def best(self) -> int:
        return self.champions[-1]

    def add_evaluation(self, evaluation: Evaluation) -> None:
        self.evaluations.append(evaluation)
        self.evaluations_of.setdefault(evaluation.experiment, []).append(evaluation)
