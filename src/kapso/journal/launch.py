"""These records say how a campaign was started, who led it, and how it ended."""

from typing import Literal

from pydantic import JsonValue

from kapso.evolve_options import LaunchOptions
from kapso.journal.records import EvaluatorSpec, Verdict
from kapso.record import Record

StopReason = Literal[
    "goal_achieved",
    "max_iterations",
    "budget_exhausted",
    "waiting_for_user",
    "interrupted",
    "agent_unavailable",
    "data_changed",
    "finished",
]
"""Why a search ended. The groups below decide what follows; a reason in none is a mere pause."""

BUDGET_STOPS: tuple[StopReason, ...] = ("max_iterations", "budget_exhausted")
"""A resume goes on only with a larger budget."""
FINAL_STOPS: tuple[StopReason, ...] = ("goal_achieved", "finished", *BUDGET_STOPS)
"""The search has run its course, so the winner may be graded and stored secrets are deleted."""
ERROR_STOPS: tuple[StopReason, ...] = ("agent_unavailable", "data_changed")
"""The campaign's state is `failed`, and the command exits with an error."""


class Launch(LaunchOptions, Record):
    """The options that a campaign was started or resumed with. Its paths are absolute."""

    iteration_evaluator: bool = False
    """The user passed a function, which a resume must pass again."""
    serving_scope: dict[str, JsonValue] = {}
    config: dict[str, JsonValue] = {}
    """The user's config file, as read."""
    digests: dict[str, str] = {}
    """The digests of the evaluation folders, by which a resume knows that they are unchanged."""


class AgentChosen(Record):
    """The agent and model that `auto` or the user chose, and the reason."""

    agent: str
    model: str | None
    why: str


class Origin(Record):
    """The starting code, as it was taken in."""

    commit: str
    links: dict[str, str] = {}
    """Read-only paths that are not in git: where each appears, and where it really is."""
    starter: str | None = None
    """The repository that a wiki's workflow supplied, if the user gave none."""
    python: str
    source_roots: tuple[str, ...] = ()
    evaluation_copy: str | None = None
    """Where the evaluation folder also lies in the repository, if it came from there."""
    evaluation_outputs: tuple[str, ...] = ()
    """What the baseline's evaluation wrote."""


class HoldoutEvaluator(Record):
    """The holdout's evaluator, as calibrated by the baseline's run on it."""

    spec: EvaluatorSpec


class Promotion(Record):
    """This experiment is now the best."""

    experiment: int


class Audit(Record):
    """A model's reading of a would-be winner's diff."""

    experiment: int
    finding: Literal["clean", "gamed", "unreadable"]
    reason: str = ""
    line: str = ""
    """The line of the diff that games the evaluator."""


class Tick(Record):
    """A mark that journals the time spent while nothing else happens."""


class Outcome(Record):
    """How a campaign ended."""

    stopped_reason: StopReason
    stop_detail: str
    verdict: Verdict
    holdout_baseline_score: float | None = None
    holdout_score: float | None = None
    holds: bool | None = None
    """Whether the gain holds on the holdout. None if that is unknown."""
    holdout_note: str = ""
    succeeded: bool
    audit: str | None = None
    """What the audit says of the winner, or why there was none."""
    seconds: float
