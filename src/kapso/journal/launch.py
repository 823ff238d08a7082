"""How a campaign was started, and how it ended."""

from typing import Literal

from pydantic import JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt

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


class Launch(Record):
    """The arguments of `evolve`, with absolute paths. None leaves the choice to the config."""

    goal: str
    context: tuple[str, ...] = ()
    additional_context: str = ""
    initial_repo: str | None = None
    eval_dir: str | None = None
    data_dir: str | None = None
    holdout_dir: str | None = None
    eval_command: str | None = None
    screen_command: str | None = None
    eval_timeout: PositiveFloat | None = None
    iteration_evaluator: bool = False
    iteration_evaluator_failure_policy: Literal["record", "raise"] = "record"
    setup: str | None = None
    metric: str | None = None
    direction: Literal["maximize", "minimize"] | None = None
    target: float | None = None
    constraint: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    tune: tuple[str, ...] = ()
    link: tuple[str, ...] = ()

    max_iterations: PositiveInt | None = None
    max_evaluations: PositiveInt | None = None
    time_budget_minutes: PositiveFloat | None = None
    cost_budget: PositiveFloat | None = None
    finalization_reserve_minutes: NonNegativeFloat | None = None

    mode: str | None = None
    coding_agent: str | None = None
    agent_command: str | None = None
    model: str | None = None
    ray: str | None = None
    workers: PositiveInt | None = None
    seed: int = 0
    serving_scope: dict[str, JsonValue] = {}
    kg_index: str | None = None
    bank: str | None = None

    pass_env: tuple[str, ...] = ()
    allow_read: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    no_network: bool = False
    no_sandbox: bool = False

    config: dict[str, JsonValue] = {}
    """The user's config file, as read."""
    digests: dict[str, str] = {}
    """Of the evaluation folders' content, by which a resume knows them again."""


class AgentChosen(Record):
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
    """As the baseline's run on the holdout refined it."""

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
    """Keeps the time spent on record while nothing else happens."""


class Outcome(Record):
    stopped_reason: StopReason
    stop_detail: str
    verdict: Verdict
    holdout_baseline_score: float | None = None
    holdout_score: float | None = None
    succeeded: bool
    audit: str | None = None
    """What the audit says of the winner, or why there was none."""
    seconds: float
