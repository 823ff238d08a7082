"""The tuner agent runs a limited number of trials in each experiment, and submits the best.

Experiments on the same code continue one study, which is rebuilt from the journal on resume.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import JsonValue

from kapso.agents.base import AgentSetup, Report, Task
from kapso.agents.tuner.axes import Axis, axis_for
from kapso.agents.tuner.constants import Value
from kapso.agents.tuner.discovery import stable_names
from kapso.agents.tuner.saved_study import (
    LESSONS_KEY,
    STUDY_KEY,
    SavedStudy,
    load_study,
    storable,
    worth_keeping,
)
from kapso.agents.tuner.study import Study
from kapso.agents.tuner.trials import FAILED, Point, Rank, Trials
from kapso.agents.tuner.tuned_code import TunedCode
from kapso.brief.provider import Reference
from kapso.errors import AgentUnavailable, OutOfBudget
from kapso.journal.history import History
from kapso.journal.objective import Objective

_NO_EVALUATOR = (
    "The tuner cannot write an evaluator. Add an evaluate.py that prints the score, "
    "pass --eval-command, or use a model (--model)."
)
_NO_PARAMETERS = (
    "The tuner has no constants that it may change in the editable files. Declare one with a "
    "comment such as `# kapso: 1..64`, or name it with --tune."
)


@dataclass
class _SharedStudy:
    """The study that all workers on the same code use, so that none repeats another's trial."""

    history: History
    code: tuple[int, str]
    """The origin and the fingerprint of the code that is studied."""
    study: Study
    restored: set[int] = field(default_factory=set)
    """The finished experiments whose saved trials have been read."""


class TunerAgent:
    """An agent that changes only the values of permitted constants, and calls no model."""

    def __init__(self, setup: AgentSetup) -> None:
        self._evaluations = setup.settings.tuner.evaluations
        self._latest: _SharedStudy | None = None

    async def run(self, task: Task) -> Report:
        if task.objective is None:
            raise AgentUnavailable(_NO_EVALUATOR)
        code = await asyncio.to_thread(TunedCode, task)
        if not code.parameters:
            raise AgentUnavailable(_NO_PARAMETERS)
        search = _TuningRun(task, task.objective, code, self._study(task, task.objective, code))
        budget = self._evaluations if task.evaluations is None else task.evaluations
        return await search.run(budget)

    def _study(self, task: Task, objective: Objective, code: TunedCode) -> Study:
        """Return the study of this code, with the trials that the history holds for it."""
        shared, history = self._latest, task.history
        if not shared or shared.history is not history or shared.code != (code.origin, code.space):
            axes = [axis_for(parameter.constant) for parameter in code.parameters]
            trials = Trials(axes, _rank_of(code.origin, history, objective))
            shared = self._latest = _SharedStudy(history, (code.origin, code.space), Study(trials))
        for experiment in sorted(history.submissions.keys() - shared.restored):
            saved = load_study(history, experiment)
            if saved and (saved.origin, saved.space) == shared.code:
                _restore_trials(shared.study.trials, saved, experiment, history, objective)
            if experiment in history.results:
                shared.restored.add(experiment)
        return shared.study


class _TuningRun:
    """The trials of one experiment."""

    def __init__(self, task: Task, objective: Objective, code: TunedCode, study: Study) -> None:
        self._task, self._objective, self._code, self._study = task, objective, code, study
        self._trials = study.trials
        self._random = np.random.default_rng([abs(task.seed), task.id])
        self._tried: list[Point] = []
        names = stable_names(code.parameters, code.texts)
        self._lessons = lesson_points(task.brief.references, names, self._trials)
        self._lessons_tried: dict[str, JsonValue] = {}
        study.suggest(self._lessons)

    async def run(self, budget: int) -> Report:
        """Run at most `budget` trials, and leave the best point in the worktree."""
        with suppress(OutOfBudget):
            while len(self._tried) < budget:
                point = self._study.ask(self._random)
                self._task.announce(f"trial {len(self._tried) + 1} of {budget}")
                if point is None or await self._reaches_target(point):
                    break
        if not self._tried:  # the run that scores the experiment is then its one trial
            return self._submit_untested()
        best, inherited, ranks = self._trials.best, self._code.inherited, self._trials.ranks
        count = f"{len(self._tried)} trial{'s' * (len(self._tried) != 1)}"
        if ranks[best] <= ranks.get(inherited, FAILED):
            return self._submit(inherited, f"No better values in {count}")
        if best in self._trials.submitted:  # by another worker; a copy would waste this experiment
            return self._submit_untested()
        return self._submit(best, f"Tune {self._code.describe(best)} ({count})")

    def _submit_untested(self) -> Report:
        """Submit a new point without a trial. The run that scores the experiment tests it."""
        point = self._study.ask(self._random)
        if point is None:
            return self._submit(self._code.inherited, "No values are left to try")
        self._trials.running.add(point)  # its result arrives through the history
        report = self._submit(point, f"Try {self._code.describe(point)}")
        return replace(report, used=(*report.used, *self._lessons_at(point)))

    async def _reaches_target(self, point: Point) -> bool:
        """Run the trial of `point`, record it, and return whether it meets the objective."""
        self._code.write(point)
        self._trials.running.add(point)
        try:
            measurement = await self._task.evaluate()
        finally:
            self._trials.running.discard(point)
        metrics = {} if measurement.score is None else measurement.metrics
        self._trials.add(point, storable(self._objective.rank(metrics)))
        self._tried.append(point)
        self._lessons_tried |= {card: dict(metrics) for card in self._lessons_at(point)}
        return self._objective.met(metrics)

    def _lessons_at(self, point: Point) -> tuple[str, ...]:
        """Return the ids of the lesson cards whose own values are `point`."""
        return tuple(card for card, points in self._lessons.items() if points[0] == point)

    def _submit(self, point: Point, summary: str) -> Report:
        """Write `point` into the worktree, and report it with what a later experiment needs."""
        self._trials.submitted.add(point)
        saved = SavedStudy(
            origin=self._code.origin,
            space=self._code.space,
            trials=worth_keeping(self._tried, self._trials),
            point=point,
            edits=self._code.write(point),
            tune=tuple(self._task.tune),
            exhausted=self._code.is_finite and self._study.ask(self._random) is None,
        )
        tried = self._lessons_tried
        memo: dict[str, JsonValue] = {STUDY_KEY: saved.model_dump(mode="json")}
        if tried:
            memo[LESSONS_KEY] = tried
        return Report(summary, memo, used=tuple(tried))


def _restore_trials(
    trials: Trials, saved: SavedStudy, experiment: int, history: History, objective: Objective
) -> None:
    """Add the trials that an experiment saved, and its own result if it has one."""
    for point, rank in saved.trials:
        trials.add(point, rank)
    trials.submitted.add(saved.point)
    result = history.results.get(experiment)
    if result and result.status != "duplicate":
        trials.revise(saved.point, _rank_of(experiment, history, objective))
    else:
        trials.running.add(saved.point)


def _rank_of(experiment: int, history: History, objective: Objective) -> Rank:
    result = history.results.get(experiment)
    if result is None or result.score is None:
        return FAILED
    return storable(objective.rank(result.metrics))


def lesson_points(
    references: Sequence[Reference], names: Sequence[str], trials: Trials
) -> dict[str, list[Point]]:
    """Turn the values that worked in earlier campaigns into points to try first.

    For each card, the first point is the one that the card stands for. The others are worth a trial
    if that one proves good.
    """
    indices = {name: index for index, name in reversed(list(enumerate(names)))}
    found = {}
    for reference in references:
        given = reference.details.get("values")
        if not isinstance(given, list):
            continue
        points = [_point(each, indices, trials) for each in given if isinstance(each, dict)]
        if points and points[0]:
            found[reference.id] = points
    return found


def _point(values: Mapping[str, JsonValue], indices: Mapping[str, int], trials: Trials) -> Point:
    known = {indices[name]: value for name, value in values.items() if name in indices}
    fitted = {index: _fit_to_axis(value, trials.axes[index]) for index, value in known.items()}
    return trials.point({index: value for index, value in fitted.items() if value is not None})


def _fit_to_axis(value: JsonValue, axis: Axis) -> Value | None:
    """Return the nearest number in range or the matching choice, or else None.

    Nothing else is accepted, so a card cannot put text into the code.
    """
    if axis.choices:
        spelled = str(value).strip("\"'").lower()
        return next((each for each in axis.choices if each.strip("\"'").lower() == spelled), None)
    if not isinstance(value, int | float):
        return None
    inside = min(max(value, axis.low), axis.high)
    return round(inside) if axis.whole else float(inside)
