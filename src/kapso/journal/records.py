"""These records tell what happened to each experiment of a campaign.

An `Experiment` is handed to an agent, whose finished work is a `Submission`. Each run of the
evaluator on that code is an `Evaluation`, which holds a `Measurement`. A `Result` ends the
experiment. At the end of the campaign, a `Verdict` says which code is delivered.

A field named `experiment` holds an experiment's id.
"""

from typing import Literal

from pydantic import JsonValue

from kapso.record import Record

BASELINE = 0
"""The id of the starting code. Experiments count from 1."""

ExperimentStatus = Literal["scored", "failed", "invalid", "duplicate"]
"""How an experiment ended.

- scored: it has a score, whether or not that is a good one.
- failed: the agent or the evaluation failed, so there is no score.
- invalid: it broke a rule, for example by changing the evaluator.
- duplicate: its code is the same as an earlier experiment's.
"""

Purpose = Literal["first", "trial", "duel", "confirm", "estimate", "holdout"]
"""Why an evaluation ran.

- first: it gives an experiment its score.
- trial: an agent tries its work in progress.
- duel: a repeat during the search, in a paired comparison with the best so far.
- confirm: a repeat that decides what is delivered.
- estimate: a repeat that decides nothing, so that the reported score is free of selection bias.
- holdout: a run on data that the search has never seen.
"""


Operator = Literal["draft", "improve", "debug", "explore", "restart", "tune", "merge", "prune"]
"""What an experiment sets out to do with its parent's code.

- draft: write a first solution.
- improve: make working code better.
- debug: repair code that failed.
- explore: try a different strategy, after a long time without a gain.
- restart: the same, with a brief that leaves out the history.
- tune: search for better values of constants.
- merge: apply another experiment's change, with no agent.
- prune: undo the changes that the score does not need, with no agent.
"""


class EvaluatorSpec(Record):
    """How the campaign's code is evaluated. Paths are relative to the root of the repository."""

    kind: Literal["callback", "command", "bench", "script", "openevolve", "judged"]
    """What gives the score.

    - callback: a Python function of the caller's.
    - command: the command from `--eval-command`.
    - bench: the command from `--bench-command`, which Kapso times.
    - script: a script with a usual name, such as `evaluate.py`.
    - openevolve: a task in any `layout`, which a runner in `kapso_referee` evaluates.
    - judged: a model, by the `criteria`.
    """
    layout: Literal["openevolve", "shinka", "skydiscover"] | None = None
    """The name of that runner. Journals before format 3 have none."""
    command: str | None = None
    """The command line, as a person or an agent would run it from the root."""
    script: str | None = None
    """The evaluator's main file."""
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
    """The guard runs even where the command sets PYTHONPATH.

    It is false in a stored campaign whose baseline was measured without that.
    """


class Experiment(Record):
    """One attempt to improve the code, as it was planned before any agent began."""

    id: int
    parent: int
    """The experiment whose code this one starts from, or `BASELINE`."""
    branch: str
    """The git branch that will hold its code."""
    agent: str
    operator: Operator = "improve"
    advice: str = ""
    """What the search strategy tells the agent in the brief."""
    merged: int | None = None
    """The experiment whose change a `merge` applies to the parent."""
    trials: int | None = None
    """The most evaluations that it may spend on trials. None leaves that to the budget."""


class Claim(Record):
    """Something that an agent found out about the repository."""

    section: str
    """The topic under which the repository's memory files it."""
    text: str
    evidence: dict[str, str]
    """The files that support it, each with the id of its content at the time."""


class Submission(Record):
    """An agent's finished work, which is committed to git and may not have been scored yet."""

    experiment: int
    commit: str
    tree: str
    """The id of the commit's git tree, by which identical code is recognised."""
    summary: str
    """The agent's own account of its change."""
    changed: tuple[str, ...] = ()
    """The paths of the files that it changed."""
    memo: dict[str, JsonValue] = {}
    """What the agent wants to find again in its later experiments, also after a resume."""
    claims: tuple[Claim, ...] = ()


Clock = Literal["cpu", "elapsed", "suite"]
"""What a benchmark's metric `seconds` is.

- cpu: the time that it would take with a core to itself.
- elapsed: the time that it took.
- suite: the geometric mean of the times that a benchmark tool reported.
"""

WORKLOAD_SECONDS, WORKLOAD_MEMORY = "seconds of ", "peak_memory_mb of "
"""These start the names of the metrics of each workload in a suite."""


class Timing(Record):
    """How Kapso timed one run of `--bench-command`."""

    clock: Clock
    is_cpu_bound: bool = False
    """It used one core all the time, and no GPU."""
    asleep: float = 0.0
    """The time for which it neither ran nor waited for a core, as a share of its CPU time."""
    shared_core: bool = False
    """It ran at the same moment as its partner, on the same core."""
    is_stalled: bool = False
    """It was stopped on purpose, so only its output means anything."""
    tool: str = ""
    words: int = 0
    output: tuple[int, ...] = ()
    """Checksums of the `words` that it printed: one for each, or for each stretch if many."""


class Measurement(Record):
    """What one run of the evaluator showed about the objective. It has a score or a failure."""

    score: float | None = None
    metrics: dict[str, float] = {}
    """Every finite metric. Those that the objective names are in the objective's units."""
    failure: str | None = None
    """Why there is no score."""
    cheated: bool = False
    """The failure is a breach of the rules, which makes the experiment invalid."""
    diagnostics: str = ""
    """An excerpt of what the evaluator printed, for the next agent to read."""
    seconds: float = 0.0
    """How long the run took, without the build and the tests."""
    build_seconds: float = 0.0
    timing: Timing | None = None


class Evaluation(Record):
    """One run of the evaluator on an experiment's code. An experiment can have many."""

    experiment: int
    purpose: Purpose
    measurement: Measurement
    partner: int | None = None
    """For the second run of a pair, the place of the first among the campaign's evaluations."""


class Tested(Record):
    """One run of `--test-command`. Code is tested once, and is known by its git tree."""

    tree: str
    failure: str | None = None
    cheated: bool = False
    diagnostics: str = ""
    seconds: float = 0.0
    has_summary: bool = False
    """A test runner printed its closing line, so the code did not end the run early."""

    def as_measurement(self) -> Measurement:
        """Return failed tests as a measurement without a score."""
        return Measurement(**self.model_dump(include={"failure", "cheated", "diagnostics"}))


Judgement = Literal["better", "not_better", "inconclusive"]
"""Whether code beats other code.

- better: the gain is beyond the noise.
- not_better: a worthwhile gain is ruled out, or it breaks a constraint.
- inconclusive: there was too much noise, or there were too few runs.
"""


class MetricChange(Record):
    """A metric before and after a change. What is unknown, or has no meaning, is None."""

    before: float | None = None
    after: float | None = None
    ratio: float | None = None
    ratio_interval: tuple[float, float] | None = None


class Result(Record):
    """How an experiment ended. A later result for the same experiment replaces this one."""

    experiment: int
    status: ExperimentStatus
    score: float | None = None
    metrics: dict[str, float] = {}
    reason: str | None = None
    """Why it has no score or did not win, in words that the next agent can act on."""
    diagnostics: str = ""
    gain: float = 0.0
    """0 unless it became the best. Then it is how far the score moved, or 1 if that did not."""
    seconds: float = 0.0
    cost_usd: float = 0.0
    """As far as it is known."""
    verdict: Judgement | None = None
    """What paired runs against the best said, if there were any. They then give the metrics too."""

    @classmethod
    def of(cls, experiment: int, measurement: Measurement) -> "Result":
        """Return the result that `measurement` alone gives the experiment."""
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
    """What the closing runs, which repeat the best code and the baseline, say about the gain."""

    winner: int
    """The experiment whose code is delivered, or `BASELINE`."""
    baseline_score: float | None
    final_score: float | None
    score_interval: tuple[float, float] | None
    """The 95% confidence interval of `final_score`, or None if it is unknown.

    Both ends are the score when the evaluator is deterministic.
    """
    metrics: dict[str, float]
    improved: bool | None
    """Whether the winner beats the baseline. None if that is inconclusive."""
    note: str
    """One sentence on the evidence."""
    changes: dict[str, MetricChange] = {}
    """Each metric and workload, from the baseline to the winner."""


class Note(Record):
    """A few words from one agent to the others."""

    experiment: int
    text: str


ReferenceKind = Literal["card", "page"]
"""A card is a lesson from the lesson bank, and a page belongs to the wiki."""


class BankPinned(Record):
    """The commit of the lesson bank from which the campaign takes lessons, also after a resume."""

    path: str
    head: str


class Consulted(Record):
    """A lesson or a wiki page that reached an experiment's agent."""

    experiment: int
    kind: ReferenceKind
    id: str
    title: str
    how: Literal["shown", "opened", "used"]
    """shown: offered in the brief. opened: read with a tool. used: the agent says it applied it."""


class Hint(Record):
    """Advice from the user, for all experiments that start after it is given."""

    key: str
    """A unique id, which tells a hint that is delivered twice from one that is given twice."""
    text: str


class Request(Record):
    """Something that an agent needs from the user, such as a key, before it can go on."""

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
    """The work so far of an experiment that waits for the user. It goes on from this commit."""

    experiment: int
    commit: str
    idea: str
    """The agent's account of what it was doing."""


class Answered(Record):
    """The user has replied to a request.

    The reply may hold a secret, so its text is kept out of the journal.
    """

    request: int
