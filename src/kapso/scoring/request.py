"""Every evaluation starts as an `EvaluationRequest` and ends as an `EvaluationOutcome`."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from kapso.journal.records import Clock, EvaluatorSpec, Experiment, Purpose, Timing
from kapso.scoring.tracing import Trace

RunPurpose = Purpose | Literal["screen", "tests"]
"""Why a request is made. Runs of `--screen-command` and `--test-command` are no evaluations."""


@dataclass(frozen=True)
class Conditions:
    """How a benchmark is run. Both runs of a pair have the same conditions."""

    seed: int = field(default_factory=lambda: random.randrange(1, 2**31))
    """Chooses what would otherwise differ by chance: Python's hashes, and the memory's layout.

    It is drawn afresh, so that comparing again does not meet the same luck again.
    """
    clock: Clock | None = None
    """None leaves the choice to the run."""
    shared_core: bool = False
    never_sleeps: bool = False
    """Earlier runs have shown that, so a little seeming sleep in this one is noise."""
    stall_seconds: float = 0.0
    """Stop it for so long several times, to find out which words of its output are times."""


@dataclass(frozen=True)
class EvaluationOutcome:
    """What one run of an evaluator produced. `read_measurement` reads the score from it."""

    report: str = ""
    """The evaluator's own text, and the only place where a score is looked for.

    Read it with `read_metrics`: the text of a long one lacks its middle, and its readings do not.
    """
    log: str = ""
    """Everything printed, the report included, for the next agent to read."""
    failure: str | None = None
    """A non-zero exit, a timeout, an exception or a breach of the rules."""
    cheated: bool = False
    """The failure is a breach of the rules."""
    primary_metric: str | None = None
    """The metric that the evaluator itself calls the score, if it says."""
    seconds: float = 0.0
    build_seconds: float = 0.0
    suspended: bool = False
    """The machine stood still during the run."""
    timing: Timing | None = None
    further_metrics: dict[str, float] = field(default_factory=dict)
    """Those that no goal's words are matched against, such as a suite's workloads."""
    touched: tuple[str, ...] = ()
    """The paths in the worktree that the run wrote or removed."""
    calibrated_spec: EvaluatorSpec | None = None
    """After a calibration run, the evaluator's spec with what the run showed about it."""
    traces: tuple[Trace, ...] = ()
    """For a traced request, one trace for each command that ran."""


HasScore = Callable[[EvaluationOutcome], bool]


@dataclass(frozen=True)
class EvaluationRequest:
    """One evaluation to run. It can be pickled, and holds no path of this machine."""

    spec: EvaluatorSpec
    purpose: RunPurpose
    commit: str
    baseline: str
    """The baseline's commit."""
    experiment: Experiment
    changed: Sequence[str] = ()
    """The files that differ from the baseline."""
    git_ref: str = ""
    parent_ref: str = ""
    """The two names that an `iteration_evaluator` is given for the commit and its parent."""
    seconds: float | None = None
    """The time limit of the run."""
    build_seconds: float | None = None
    """The time limit of the build."""
    conditions: Conditions = field(default_factory=Conditions)
    timed: bool = False
    """The contract has a time in it, so no other command of ours may run at the same moment."""
    worker: int = 0
    """Whose share of the GPUs it uses."""
    editable: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    expected_outputs: tuple[str, ...] = ()
    """The files that the baseline's evaluation wrote, which any run may write."""
    calibration: HasScore | None = None
    """Set for a calibration run: an evaluator's first, which shows what is normal for it.

    The function says whether an outcome holds the metric that the goal is about.
    """
    traced: bool = False
    """Record what the run asks of the system, which slows it down."""

    @property
    def is_repeat(self) -> bool:
        """Whether it runs code that has a score again, or runs the holdout."""
        return self.purpose not in ("first", "trial", "screen", "tests")

    @property
    def cold(self) -> bool:
        """Whether it needs a new interpreter. Repeats do, since they decide what is delivered."""
        return bool(self.calibration) or self.is_repeat

    @property
    def keeps_artifacts(self) -> bool:
        """Whether the files that it writes, such as weights, may be delivered with the code."""
        return self.purpose not in ("trial", "holdout", "screen", "tests")
