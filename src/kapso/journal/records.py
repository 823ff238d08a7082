"""Experiments, their evaluations and their results."""

from typing import Literal

from pydantic import JsonValue

from kapso.record import Record

BASELINE = 0
"""The id of the starting code. Experiments count from 1."""

ExperimentStatus = Literal["scored", "failed", "invalid", "duplicate"]

Purpose = Literal["first", "trial", "duel", "confirm", "estimate", "holdout"]
"""Why an evaluation ran.

first: an experiment's own score. trial: an agent's work in progress. duel: a repeat during the
search. confirm: a repeat that decides what is delivered. estimate: a repeat that decides nothing.
"""


Operator = Literal["draft", "improve", "debug", "explore", "restart", "tune", "merge", "prune"]


class Experiment(Record):
    id: int
    parent: int
    branch: str
    agent: str
    operator: Operator = "improve"
    advice: str = ""
    merged: int | None = None
    """The experiment whose change a `merge` applies to the parent."""
    trials: int | None = None


class Measurement(Record):
    """One run of the evaluator, read under the objective. It has a score or a failure."""

    score: float | None = None
    metrics: dict[str, float] = {}
    """Every finite metric. Those that the objective names are in the objective's units."""
    failure: str | None = None
    cheated: bool = False
    """The failure is a breach of the rules, which makes the experiment invalid."""
    diagnostics: str = ""
    seconds: float = 0.0


class Evaluation(Record):
    experiment: int
    purpose: Purpose
    measurement: Measurement


class Claim(Record):
    """Something that an agent found out about the repository."""

    section: str
    text: str
    evidence: dict[str, str]
    """The files that support it, each with the id of its content at the time."""


class Submission(Record):
    """An agent's finished work, safe in git."""

    experiment: int
    commit: str
    tree: str
    summary: str
    changed: tuple[str, ...] = ()
    memo: dict[str, JsonValue] = {}
    """What the agent wants to find again in its later experiments, also after a resume."""
    claims: tuple[Claim, ...] = ()


class Result(Record):
    """How an experiment ended."""

    experiment: int
    status: ExperimentStatus
    score: float | None = None
    metrics: dict[str, float] = {}
    reason: str | None = None
    """Why it has no score or did not win, in words that the next agent can act on."""
    diagnostics: str = ""
    gain: float = 0.0
    """By how much it moved the best score, if it became the best."""
    seconds: float = 0.0
    cost_usd: float = 0.0
    """As far as it is known."""

    @classmethod
    def of(cls, experiment: int, measurement: Measurement) -> "Result":
        unscored: ExperimentStatus = "invalid" if measurement.cheated else "failed"
        return cls(
            experiment=experiment,
            status=unscored if measurement.score is None else "scored",
            score=measurement.score,
            metrics=measurement.metrics,
            reason=measurement.failure,
            diagnostics=measurement.diagnostics,
        )


class Verdict(Record):
    """What the closing runs say about the code to deliver."""

    winner: int
    baseline_score: float | None
    final_score: float | None
    score_interval: tuple[float, float] | None
    """95%. Both ends are the score when the evaluator is deterministic; None when unknown."""
    metrics: dict[str, float]
    improved: bool | None
    """None when the budget could not confirm the gain."""
    note: str
    """One sentence on the evidence."""


class Note(Record):
    """A few words from one agent to the others."""

    experiment: int
    text: str


ReferenceKind = Literal["card", "page"]


class BankPinned(Record):
    """The campaign is served from this commit of this bank, also after a resume."""

    path: str
    head: str


class Consulted(Record):
    experiment: int
    kind: ReferenceKind
    id: str
    title: str
    how: Literal["shown", "opened", "used"]
    """shown: offered in the brief. opened: read with a tool. used: the agent says it applied it."""


class Hint(Record):
    """The user's words for the experiments that start from now on."""

    key: str
    """Tells a hint that is delivered twice from one that is given twice."""
    text: str


class EvaluatorSpec(Record):
    """Paths are relative to the root of the repository."""

    kind: Literal["callback", "command", "script", "openevolve", "judged"]
    """`openevolve` is a task in any `layout`, which a runner in `kapso_referee` evaluates."""
    layout: Literal["openevolve", "shinka", "skydiscover"] | None = None
    """The name of that runner. Journals before format 3 have none."""
    command: str | None = None
    """As a person or an agent would run it from the root."""
    script: str | None = None
    """Its main file."""
    files: tuple[str, ...] = ()
    """The evaluator's own files, which must not change."""
    editable: tuple[str, ...] = ()
    """The files to improve, where the task names them."""
    starter: str | None = None
    """A file in the evaluation folder to copy to `editable[0]` as part of the baseline."""
    plain_stdout: bool = False
    """The baseline showed that the score is not printed by the evaluator's own Python code."""
    tolerated: tuple[str, ...] = ()
    """What the guard saw on the baseline, and therefore does not hold against an experiment."""
    criteria: tuple[str, ...] = ()
    """What a model judges, when the goal has no number."""
    keeps_guard: bool = False
    """Also where it sets PYTHONPATH. False if the baseline was measured without that."""


class Request(Record):
    id: int
    experiment: int
    key: str
    """What is needed, in a word or two."""
    hit: str
    """What the agent ran into."""
    tried: str
    fix: str
    """What the user can do about it."""
    next_steps: str
    """What the agent will do then."""


class Pause(Record):
    """An experiment's work so far, from which it goes on."""

    experiment: int
    commit: str
    idea: str


class Answered(Record):
    """The user has replied. The note may hold a secret, so it is kept out of the journal."""

    request: int
