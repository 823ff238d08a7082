"""What one run of an evaluator produced, before the objective is applied to it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EvaluationOutcome:
    report: str = ""
    """The evaluator's own text, and the only place where a score is looked for.

    Read it with `read_report`: the text of a long one lacks its middle, and its readings do not.
    """
    log: str = ""
    """Everything printed, the report included, for the next agent to read."""
    failure: str | None = None
    """A non-zero exit, a timeout, an exception or a breach of the rules."""
    cheated: bool = False
    primary_metric: str | None = None
    """The metric that the evaluator itself calls the score, if it says."""
    seconds: float = 0.0
