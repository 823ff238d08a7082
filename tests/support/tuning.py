"""Runs the tuner on real files, scored in this process by a function of the worktree."""

import asyncio
import json
from dataclasses import dataclass, field
from pathlib import Path

from kapso.agents.base import AgentSetup, Task
from kapso.agents.tuner.tuner_agent import TunerAgent
from kapso.brief.brief import Brief
from kapso.config import load_config
from kapso.errors import OutOfBudget
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Measurement, Result, Submission
from kapso.workspace.edit_rules import EditRules

LOSS = Objective(metric="loss", direction="minimize")


def new_tuner():
    return TunerAgent(AgentSetup(load_config().agents))


def python_values(function, file="model.py"):
    """Scores a worktree by calling `function` with the names that its Python file defines."""

    def score(worktree):
        names = {}
        exec((worktree / file).read_bytes(), names)
        return function(names)

    return score


@dataclass
class TuningCase:
    """`score` gives a loss, a mapping of metrics, or None for a failure."""

    root: Path
    files: dict
    score: object
    objective: Objective | None = LOSS
    budget: int = 10_000
    tune: tuple = ("*",)
    history: History = field(default_factory=History)
    tried: list = field(default_factory=list)

    def __post_init__(self):
        self.trees = {0: {path: text.encode() for path, text in self.files.items()}}
        self.rules = EditRules(self.files, evaluator_files=["evaluate.py"])
        self.agent = new_tuner()
        self._record(0, self._checkout(0, 0))

    @property
    def best(self):
        return min(self.history.results.values(), key=lambda r: (r.score is None, r.score))

    async def experiment(self, evaluations, *, parent=None, seed=0):
        number = len(self.trees)
        parent = self.best.experiment if parent is None else parent
        self.trees[number] = None
        worktree = self._checkout(number, parent)

        async def evaluate():
            if len(self.tried) >= self.budget:
                raise OutOfBudget("spent")
            self.tried.append(self._read(worktree))
            await asyncio.sleep(0)
            return self._measure(worktree)

        files = list(self.files)
        brief = Brief("Minimize the loss", "", self.rules, str, worktree, files)
        report = await self.agent.run(
            Task(
                id=number,
                parent=parent,
                worktree=worktree,
                files=files,
                brief=brief,
                rules=self.rules,
                objective=self.objective,
                history=self.history,
                seed=seed,
                shell=None,
                meter=None,
                evaluate=evaluate,
                evaluations=evaluations,
                announce=lambda _: None,
                tune=self.tune,
            )
        )
        self.trees[number] = self._read(worktree)
        stored = json.loads(json.dumps(report.memo, allow_nan=False))
        self.history.submissions[number] = Submission(
            experiment=number, commit="", tree="", summary=report.summary, memo=stored
        )
        self._record(number, worktree)
        return report

    def _checkout(self, number, parent):
        worktree = self.root / str(number)
        for path, content in self.trees[parent].items():
            (worktree / path).parent.mkdir(parents=True, exist_ok=True)
            (worktree / path).write_bytes(content)
        return worktree

    def _read(self, worktree):
        return {path: (worktree / path).read_bytes() for path in self.files}

    def _measure(self, worktree):
        outcome = self.score(worktree)
        if outcome is None:
            return Measurement(failure="crashed")
        metrics = outcome if isinstance(outcome, dict) else {"loss": outcome}
        return Measurement(score=metrics["loss"], metrics=metrics)

    def _record(self, number, worktree):
        measured = self._measure(worktree)
        self.history.results[number] = Result(
            experiment=number,
            status="failed" if measured.score is None else "scored",
            score=measured.score,
            metrics=measured.metrics,
        )
