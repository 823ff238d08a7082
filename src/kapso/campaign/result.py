"""A `SolutionResult` is what a campaign gives back. It is a view of the journal."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kapso.formatting import counted, duration, headline, number, ratio_in_words, table, why
from kapso.journal.history import History
from kapso.journal.launch import Launch, Outcome
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, EvaluatorSpec, Judgement, MetricChange, Verdict
from kapso.journal.store import Journal
from kapso.scoring.checks import checks_of
from kapso.scoring.final_verdict import IMPROVED
from kapso.scoring.metric_names import is_cost
from kapso.text import one_line
from kapso.workspace.repository import BASELINE_BRANCH

_RESUME_FLAGS = {
    "experiment": "--iterations",
    "evaluation": "--max-evaluations",
    "time budget": "--time-budget-minutes",
    "cost budget": "--cost-budget",
}
"""The flag that raises each cap, by the words that name the cap in a stored `stop_detail`."""


@dataclass(frozen=True)
class FeedbackResult:
    """The campaign's last word: its score, the evidence for it, and whether the goal is met."""

    stop: bool = False
    evaluation_valid: bool = False
    feedback: str = ""
    score: float | None = None


@dataclass(frozen=True)
class SolutionResult:
    """The delivered code and the evidence for its score. What is unknown is None, and never 0."""

    goal: str
    code_path: str
    experiment_logs: list[str] = field(default_factory=list)
    final_feedback: FeedbackResult = field(default_factory=FeedbackResult)
    metadata: dict[str, Any] = field(default_factory=dict)
    requests: list[dict[str, Any]] = field(default_factory=list)
    final_score: float | None = None
    succeeded: bool = False
    baseline_score: float | None = None
    score_interval: tuple[float, float] | None = None
    holdout_score: float | None = None
    improved: bool | None = None
    """None when the verdict is inconclusive."""
    ratio: float | None = None
    """The winner's score over the baseline's. For a noisy score it comes from paired runs."""
    ratio_interval: tuple[float, float] | None = None
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each metric and workload: `before`, `after`, `ratio` and `ratio_interval`."""
    checks: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each check of the winner: its `status`, and `why`."""

    @property
    def verdict(self) -> Judgement:
        """`better`, `not_better` or `inconclusive`."""
        return next(name for name, improved in IMPROVED.items() if improved is self.improved)

    def to_dict(self) -> dict[str, Any]:
        """Return what `kapso evolve --json` prints."""
        own = ["goal", "code_path", "baseline_score", "final_score", "score_interval"]
        own += ["holdout_score", "improved", "succeeded", "requests"]
        own += ["verdict", "ratio", "ratio_interval", "metrics", "checks"]
        return {name: getattr(self, name) for name in own} | self.metadata

    def explain(self) -> str:
        """Return the result as text, with one line for each experiment."""
        lines = [
            ("" if index else "Experiments", log) for index, log in enumerate(self.experiment_logs)
        ]
        return table([("Goal", one_line(self.goal)), *self._verdict_rows(), *lines])

    def summary(self) -> str:
        """Return the result as text, without the experiments."""
        return table(self._verdict_rows())

    def _repr_html_(self) -> str:
        """Return what a notebook shows."""
        from kapso.report.notebook import notebook_html

        return notebook_html(self.to_dict(), self._verdict_rows())

    def evidence_rows(self) -> list[tuple[str, str]]:
        """Return labelled lines on what an ended campaign found, and on what that took."""
        facts = self.metadata
        holdout = self.holdout_score, facts["holdout_baseline_score"]
        counts = {
            "iterations": "experiment",
            "evaluations": "evaluation",
            "model_calls": "model call",
        }
        spent = [counted(facts[key], noun) for key, noun in counts.items()]
        cost = "cost unknown" if facts["cost_usd"] is None else f"${facts['cost_usd']:.2f}"
        rows = [
            ("Result", headline(self.improved, self.succeeded, facts["target"])),
            ("Score", self._scores()),
            ("Evidence", self.final_feedback.feedback),
            *self._workload_rows(),
            ("Checks", self._passed_checks()),
            ("Holdout", ", from ".join(map(number, holdout)) * (holdout != (None, None))),
            ("Audit", facts["audit"]),
            ("Spent", ", ".join([*spent, cost, duration(facts["seconds"])])),
        ]
        return [(label, text) for label, text in rows if text]

    def _workload_rows(self) -> list[tuple[str, str]]:
        prefix = f"{self.metadata['metric']} of "
        lines = [
            f"{one_line(name.removeprefix(prefix))}: "
            + ratio_in_words(each["ratio"], each["ratio_interval"])
            for name, each in self.metrics.items()
            if name.startswith(prefix) and each["ratio"]
        ]
        return [("" if index else "Workloads", line) for index, line in enumerate(lines)]

    def _passed_checks(self) -> str:
        """Say whether the tests and the output were checked, if Kapso could check them."""
        checks = {name: self.checks[name] for name in ("tests", "output") if name in self.checks}
        is_relevant = "peak_memory_mb" in self.metrics or any(
            check["status"] != "not_run" for check in checks.values()
        )
        if not is_relevant or self.metadata["branch"] == BASELINE_BRANCH:
            return ""
        return "; ".join(
            f"{name} {check['status'].replace('_', ' ')} ({one_line(check['why'])})"
            for name, check in checks.items()
        )

    def _verdict_rows(self) -> list[tuple[str, str]]:
        facts, folder = self.metadata, shlex.quote(self.code_path)
        if "stopped_reason" not in facts:
            return [("Score", number(self.final_score)), ("Code", self.code_path)]
        if facts["stopped_reason"] is None:
            baseline = f"{facts['metric']} {number(self.baseline_score)}"
            return [("Baseline", baseline), ("Next", f"kapso experiment start {folder}")]
        has_gain = facts["branch"] != BASELINE_BRANCH and self.improved is not False
        return [
            *self.evidence_rows(),
            ("Stopped", f"{facts['stopped_reason']}: {facts['stop_detail']}"),
            ("Code", f"{self.code_path} (branch {facts['branch']})"),
            *[("Review", f"kapso diff {folder}"), ("Take it", f"kapso apply {folder}")] * has_gain,
            *self._remeasure_row(),
            *self._next_steps(),
        ]

    def _remeasure_row(self) -> list[tuple[str, str]]:
        """Return the command for more runs of the winner, or else of the likeliest lead."""
        facts = self.metadata
        open_ = [each for each in facts["experiments"] if each["verdict"] == "inconclusive"]
        open_.sort(key=lambda each: each["score"], reverse=facts["direction"] == "maximize")
        ids = [each["id"] for each in facts["experiments"] if each["branch"] == facts["branch"]]
        ids += [each["id"] for each in open_]
        if self.improved is not None or not ids or facts["stopped_reason"] == "budget_exhausted":
            return []
        return [("To decide", f"kapso experiment remeasure {shlex.quote(self.code_path)} {ids[0]}")]

    def _next_steps(self) -> list[tuple[str, str]]:
        folder, reason = shlex.quote(self.code_path), self.metadata["stopped_reason"]
        if self.requests:
            asks = [
                (f"Request {r['id']}", one_line(f"{r['key']}: {r['fix']}", 400))
                for r in self.requests
            ]
            return [
                *asks,
                ("To go on", f"kapso inbox reply {folder} {self.requests[0]['id']} [NOTE]"),
            ]
        if reason in ("goal_achieved", "finished"):
            return []
        if reason == "data_changed":
            return [("To go on", f"kapso evolve --resume -o {folder}, once the data is back")]
        flags = [
            flag for words, flag in _RESUME_FLAGS.items() if words in self.metadata["stop_detail"]
        ]
        more = f" with a larger {flags[-1]}" if flags and reason != "agent_unavailable" else ""
        return [("To go on", f"kapso evolve --resume -o {folder}{more}")]

    def _scores(self) -> str:
        low, high = self.score_interval or (None, None)
        spread = f" (95%: {number(low)} to {number(high)})" if low != high else ""
        judged = " (model-judged)" if self.metadata["model_judged"] else ""
        start = f"from {number(self.baseline_score)}"
        if self.baseline_score is None:
            start = "from a baseline that failed"
        elif self.metadata["branch"] == BASELINE_BRANCH:
            start = "the baseline's"
        if self.ratio and self.ratio_interval and low != high and is_cost(self.metadata["metric"]):
            spread, start = "", f"{start}: {ratio_in_words(self.ratio, self.ratio_interval)}"
        return f"{self.metadata['metric']} {number(self.final_score)}{spread}, {start}{judged}"


def solution(journal: Journal, root: Path) -> SolutionResult:
    """Read the result of the campaign in `root` from its journal."""
    history, objective = journal.history, journal.latest(Objective)
    outcome = journal.find(Outcome) or _standing(journal)
    verdict = outcome.verdict
    finished = sorted(history.results.keys() - {BASELINE})
    winner = history.experiments.get(verdict.winner)
    score = verdict.changes.get(objective.metric, MetricChange())
    metadata = {
        "metric": objective.metric,
        "direction": objective.direction,
        "target": objective.target,
        "holdout_baseline_score": outcome.holdout_baseline_score,
        "stopped_reason": outcome.stopped_reason if journal.find(Outcome) else None,
        "model_judged": bool(journal.latest(EvaluatorSpec).criteria),
        "stop_detail": outcome.stop_detail,
        "evidence": verdict.note,
        "audit": outcome.audit,
        "branch": winner.branch if winner else BASELINE_BRANCH,
        "cost_usd": journal.cost_usd,
        "model_calls": history.usage.model_calls,
        "evaluations": len(history.evaluations),
        "iterations": len(finished),
        "seconds": outcome.seconds,
        "final_evaluation": verdict.metrics,
        "experiments": [entry(history, id_) for id_ in finished],
    }
    return SolutionResult(
        goal=journal.latest(Launch).goal,
        code_path=str(root),
        experiment_logs=[describe(history, id_) for id_ in finished],
        final_feedback=FeedbackResult(
            stop=outcome.stopped_reason == "goal_achieved",
            evaluation_valid=verdict.final_score is not None,
            feedback=verdict.note,
            score=verdict.final_score,
        ),
        metadata=metadata,
        requests=[request.model_dump() for request in journal.open_requests],
        final_score=verdict.final_score,
        succeeded=outcome.succeeded,
        baseline_score=verdict.baseline_score,
        score_interval=verdict.score_interval,
        holdout_score=outcome.holdout_score,
        improved=verdict.improved,
        ratio=score.ratio,
        ratio_interval=score.ratio_interval,
        metrics={name: each.model_dump() for name, each in verdict.changes.items()},
        checks={
            name: each.model_dump() for name, each in checks_of(journal, verdict.winner).items()
        },
    )


def _standing(journal: Journal) -> Outcome:
    """Return a stand-in outcome for a campaign that an external agent has yet to finish."""
    verdict = Verdict(
        winner=BASELINE,
        baseline_score=journal.history.results[BASELINE].score,
        final_score=None,
        score_interval=None,
        metrics={},
        improved=None,
        note="The campaign is set up, and waits for experiments.",
    )
    return Outcome(
        stopped_reason="waiting_for_user",
        stop_detail="",
        verdict=verdict,
        succeeded=False,
        seconds=journal.elapsed,
    )


def describe(history: History, experiment: int, *, best: bool = False) -> str:
    """Describe one experiment in one line."""
    result, summary = history.results[experiment], history.submissions[experiment].summary
    name = f"Experiment {experiment}" if experiment else "Baseline"
    if result.status == "scored":
        outcome = f"scored {number(result.score)}{', the best so far' if best else ''}"
        outcome += f" ({result.reason})" if result.reason else ""
    else:
        outcome = f"{result.status} ({one_line(why(result), 240)})"
    return f"{name}: {outcome}" + (f". {one_line(summary)}" if summary else "")


def entry(history: History, id_: int) -> dict[str, Any]:
    """Return one experiment as the result's `experiments` lists it."""
    result = history.results[id_]
    return history.experiments[id_].model_dump(exclude={"advice", "trials"}) | {
        "status": result.status,
        "score": result.score,
        "summary": history.submissions[id_].summary or result.reason or "",
        "reason": result.reason,
        "verdict": result.verdict,
    }
