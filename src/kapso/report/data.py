"""This module gathers all that the report says, as JSON values. It only reads the campaign."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from kapso.errors import InputError
from kapso.formatting import change, title
from kapso.journal.history import History
from kapso.journal.launch import AgentChosen, Launch, Outcome
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Evaluation, EvaluatorSpec, Hint, Result
from kapso.journal.status import STATUS_FILE
from kapso.journal.store import Journal
from kapso.models.usage import Usage
from kapso.report.details import Details
from kapso.report.gains import Gains
from kapso.runtime.redaction import PublishingRedactor
from kapso.status.outline import ancestry, leader, node, outline
from kapso.status.view import OperationStatusView
from kapso.text import clip, printable
from kapso.workspace.layout import STATE_DIR
from kapso.workspace.stored import read_journal

VERSION = 1
IN_FULL, IN_BRIEF = 60_000, 1_000
"""The most characters of one diff, diagnostics or transcript."""
EXPERIMENTS_IN_FULL = 100
MAX_WORDS = 20_000
"""The most characters of any other text, such as a goal or a hint."""

_NO_OBJECTIVE = Objective(metric="score", direction="maximize")


def report_data(root: Path, *, details: bool = True) -> dict[str, Any]:
    """Return the report's data. The live page goes without `details`, and asks for them later."""
    with read_journal(root) as journal:
        builder = _ReportBuilder(root, journal)
        return builder.overview() | ({"details": builder.all_details()} if details else {})


def experiment_details(root: Path, experiment: int) -> dict[str, Any]:
    """Return one experiment's diff, diagnostics and transcript, for the live page."""
    with read_journal(root) as journal:
        return _ReportBuilder(root, journal).details(experiment, IN_FULL)


class _ReportBuilder:
    """Builds the report's data from an open journal."""

    def __init__(self, root: Path, journal: Journal) -> None:
        if (launch := journal.find(Launch)) is None:
            raise InputError(f"The campaign in {root} has not started. Try again once it has.")
        self._root, self._journal, self._launch = root, journal, launch
        self._history, self._outcome = journal.history, journal.find(Outcome)
        self._objective = journal.find(Objective) or _NO_OBJECTIVE
        self._best = leader(journal)
        self._gains = Gains(self._objective, self._history)
        self._redact = PublishingRedactor(launch.pass_env)
        self._details = Details(root, self._history, self._redact)

    def overview(self) -> dict[str, Any]:
        """Return all but the experiments' long texts, with every string masked."""
        journal, history, timeline = self._journal, self._history, _Timeline(self._journal)
        objective = journal.find(Objective)
        data = {
            "version": VERSION,
            "name": self._root.name,
            "written": time.time(),
            "started": timeline.started,
            "goal": self._launch.goal,
            "objective": objective and objective.model_dump() | {"words": objective.describe()},
            "setup": self._setup(),
            **self._state(),
            "verdict": self._verdict(),
            "spent": self._spent(timeline.seconds),
            "best": self._best,
            "champions": history.leaders,
            "noise": self._gains.noise,
            "gains": self._gains.steps(self._best),
            "experiments": [
                self._experiment(id_) | {"lane": len(rails) // 2, "ended": timeline.ends.get(id_)}
                for id_, rails in outline(history, self._best)
            ],
            "hints": timeline.hints,
            "references": _references(history),
            "requests": [request.model_dump() for request in journal.open_requests],
        }
        clean = cache(lambda text: clip(self._redact(printable(text)), MAX_WORDS))
        return dict(_map_strings(data, clean))

    def details(self, id_: int, limit: int) -> dict[str, Any]:
        """Return an experiment's long texts. The best also has its diff from the baseline."""
        found = self._details.of(id_, limit)
        if id_ == self._best and id_ != BASELINE:
            found["whole_diff"] = self._details.diff(BASELINE, id_, 4 * limit)
        return found

    def all_details(self) -> dict[str, Any]:
        """Return every experiment's details.

        Only those that a reader is likeliest to open are in full, so that the page stays small.
        """
        history, rank, third = self._history, self._objective.rank, EXPERIMENTS_IN_FULL // 3
        ranked = sorted(history.results, key=lambda id_: rank(history.results[id_].metrics))
        line = ancestry(history, self._best)
        order = dict.fromkeys(
            [BASELINE, *line[-third:], *ranked[-third:], *reversed(history.experiments)]
        )
        return {
            str(id_): self.details(id_, IN_FULL if place < EXPERIMENTS_IN_FULL else IN_BRIEF)
            for place, id_ in enumerate(order)
        }

    def _state(self) -> dict[str, Any]:
        views = OperationStatusView.find([self._root / STATE_DIR / STATUS_FILE])
        outcome, status = self._outcome, views[0].status if views else None
        state = views[0].state if views else "done" if outcome else "dead"
        return {
            "state": state,
            "phase": status and status.phase,
            "stopped_reason": outcome and outcome.stopped_reason,
            "stop_detail": outcome.stop_detail if outcome else status and status.detail,
            "workers": status.workers if status and state == "running" else {},
            "limits": {name: each.limit for name, each in status.budgets.items()} if status else {},
        }

    def _setup(self) -> dict[str, Any]:
        chosen, spec = self._journal.find(AgentChosen), self._journal.find(EvaluatorSpec)
        return {
            "agent": chosen and chosen.agent,
            "model": chosen and chosen.model,
            "evaluator": spec and (spec.command or spec.kind),
            "model_judged": bool(spec and spec.criteria),
            "holdout": self._launch.holdout_dir is not None,
        }

    def _verdict(self) -> dict[str, Any]:
        """Return the verdict. Before the closing runs, it is the best so far, unconfirmed."""
        found: dict[str, Any] = {
            "baseline_score": self._gains.level(BASELINE),
            "final_score": self._gains.level(self._best),
            "note": "The closing runs, which confirm a gain, have not been made.",
        } | dict.fromkeys(["improved", "succeeded", "score_interval", "audit"])
        found |= dict.fromkeys(["holdout_score", "holdout_baseline_score"])
        if outcome := self._outcome:
            known = outcome.model_dump() | outcome.verdict.model_dump()
            found = {name: known[name] for name in found}
        before, after = found["baseline_score"], found["final_score"]
        return found | {
            "final": outcome is not None,
            "title": title(self._objective.metric, before, after, found["improved"]),
            "change": change(before, after),
            "holdout_change": change(found["holdout_baseline_score"], found["holdout_score"]),
        }

    def _spent(self, seconds: float) -> dict[str, Any]:
        history = self._history
        return history.usage.model_dump() | {
            "experiments": len(history.results.keys() - {BASELINE}),
            "evaluations": len(history.evaluations),
            "cost_usd": self._journal.cost_usd,
            "seconds": self._outcome.seconds if self._outcome else seconds,
        }

    def _experiment(self, id_: int) -> dict[str, Any]:
        plan, result = self._history.experiments.get(id_), self._history.results.get(id_)
        facts = node(self._history, id_) | {
            "mean": self._gains.level(id_),
            "runs": len(self._gains.runs(id_)),
        }
        if plan:
            facts |= plan.model_dump(include={"branch", "agent", "operator", "merged"})
        if result:
            priced = self._journal.cost_usd is not None
            facts |= {
                "metrics": result.metrics,
                "feasible": self._objective.feasible(result.metrics),
                "seconds": result.seconds,
                "cost_usd": result.cost_usd if priced else None,
            }
        return facts


class _Timeline:
    """When each experiment ended and each hint was given, and what had been spent by then."""

    def __init__(self, journal: Journal) -> None:
        self.started: float | None = None
        self.seconds = dollars = 0.0
        self.ends: dict[int, dict[str, float | None]] = {}
        self.hints: list[dict[str, Any]] = []
        priced = journal.cost_usd is not None
        for moment, self.seconds, record in journal.events():
            self.started = self.started or moment
            now = {"seconds": self.seconds, "dollars": dollars if priced else None}
            match record:
                case Usage():
                    dollars += record.cost_usd or 0.0
                case Evaluation():
                    dollars += max(0.0, record.measurement.metrics.get("cost_usd", 0.0))
                case Result():
                    self.ends.setdefault(record.experiment, now | {"experiments": len(self.ends)})
                case Hint():
                    done = {"experiments": max(0, len(self.ends) - 1)}
                    self.hints.append({"text": record.text, "given": now | done})


def _references(history: History) -> list[dict[str, Any]]:
    """List each card and page once, with the experiments that saw it, opened it or used it."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for id_, consulted in history.consulted.items():
        for each in consulted:
            blank = {"kind": each.kind, "id": each.id, "shown": [], "opened": [], "used": []}
            entry = found.setdefault((each.kind, each.id), blank | {"title": each.title})
            if entry[each.how][-1:] != [id_]:
                entry[each.how].append(id_)
    return sorted(
        found.values(), key=lambda e: [-len(e[how]) for how in ("used", "opened", "shown")]
    )


def _map_strings(value: Any, clean: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {clean(name): _map_strings(each, clean) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(each, clean) for each in value]
    return clean(value) if isinstance(value, str) else value
