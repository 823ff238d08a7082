"""Fixes the objective: from arguments first, then the goal's words, then a model's reading."""

import math
import re
from collections.abc import Awaitable, Callable
from importlib.resources import files
from string import Template

from kapso.errors import InputError
from kapso.evaluation.goal_reader import GoalReader
from kapso.evaluation.names import (
    stem,
    usual_direction,
)
from kapso.evaluation.output import EvaluatorOutput
from kapso.evaluation.readings import SCORE
from kapso.evaluation.wishes import read_wishes
from kapso.journal.objective import Direction, Objective
from kapso.text import json_object

Ask = Callable[[str], Awaitable[str]]

_TEST_RUNNER = re.compile(r"\b(?:pytest|unittest|ctest|tox|jest|(?:cargo|go|npm|make|mvn) test)\b")
_DIRECTIONS: dict[str, Direction] = {"maximize": "maximize", "minimize": "minimize"}


async def fix_objective(
    goal: str,
    baseline: EvaluatorOutput | None,
    *,
    metric: str | None = None,
    direction: str | None = None,
    target: float | None = None,
    ask: Ask | None = None,
) -> Objective:
    """Raises InputError when the metric or its direction cannot be told, or is not reported."""
    if direction is not None and direction not in _DIRECTIONS:
        raise InputError(f"unknown direction {direction!r}; use --maximize or --minimize")
    if target is not None and not math.isfinite(target):
        raise InputError(f"the target {target} is not a finite number; give another --target")
    reader = GoalReader(goal, baseline, metric)
    name = reader.printed_name(metric) if metric else reader.score_name()
    side = _DIRECTIONS.get(direction or "") or (reader.direction(name) if name else None)
    if ask and not (name and side):
        suggested, its_side = await _ask_model(ask, goal, [name] if name else reader.choices())
        if suggested:
            name, side = suggested, side or reader.direction(suggested) or its_side
    if not name:
        raise InputError(
            f"the goal does not say which metric to optimise, and the evaluator reports "
            f"{', '.join(reader.choices()[:20])}. Name one with --metric, and pass "
            "--maximize or --minimize"
        )
    if not side:
        raise InputError(
            f"the goal does not say whether a higher or a lower {metric or name} is better. "
            "Pass --maximize or --minimize"
        )
    return reader.objective(name, metric or name, side, target)


def metric_to_print(goal: str, metric: str | None) -> str:
    """The name under which an evaluator that is yet to be written should print the score."""
    return metric or GoalReader(goal, None).score_name() or SCORE


def names_a_metric(goal: str) -> bool:
    """The goal has a number to reach, or speaks of a quantity that is known to be one."""
    name = metric_to_print(goal, None)
    known = SCORE in stem(goal) if name == SCORE else usual_direction(name)
    return bool(known) or any(wish.amount for wish in read_wishes(goal))


def passing_as_objective(
    goal: str, command: str | None, baseline: EvaluatorOutput
) -> Objective | None:
    """When tests fail and the goal names no quantity, the job is to make them pass."""
    if baseline.failure and _TEST_RUNNER.search(command or "") and not names_a_metric(goal):
        return Objective(metric="passed", direction="maximize", target=1, pass_fail=True)
    return None


def reports_the_metric(goal: str, metric: str | None, output: EvaluatorOutput) -> bool:
    reader = GoalReader(goal, output, metric)
    try:
        name = reader.printed_name(metric) if metric else reader.score_name()
    except InputError:
        return False
    return bool(name or reader.choices())


async def _ask_model(ask: Ask, goal: str, names: list[str]) -> tuple[str | None, Direction | None]:
    template = Template(files(__package__).joinpath("read_goal.md").read_text("utf-8"))
    answer = await ask(template.substitute(goal=goal[:6000], metrics=", ".join(names)))
    reply = json_object(answer)
    chosen = stem(str(reply.get("metric", names[0] if len(names) == 1 else "")))
    suggested = next((name for name in names if stem(name) == chosen), None)
    return suggested, _DIRECTIONS.get(str(reply.get("direction")).lower().replace("ise", "ize"))
