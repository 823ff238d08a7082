"""A model reads a goal that the grammar does not take, and this module checks its answer.

The model must quote the words behind each term. So a term that it invents, and a metric or a file
that it overlooks, can be found by comparing the quotations with the goal.
"""

import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pydantic import ValidationError

from kapso.contract.bounds import constraint_for, is_met_already
from kapso.contract.flags import Flags, named_files, named_metrics
from kapso.contract.terms import Baseline, Bound, BoundKind, GoalKind, Terms, Unclear
from kapso.journal.objective import Comparison, Direction
from kapso.journal.units import FRACTION, unit_named
from kapso.record import Record
from kapso.scoring.metric_names import usual_direction
from kapso.text import json_object, macros, one_line

ATTEMPTS = 2
_FILES_SHOWN = 150
_METRICS_SHOWN = 200
_DIGITS = re.compile(r"(?<![A-Za-z_\d])\d+(?:[.,' ]\d+)*")


@dataclass(frozen=True)
class GoalModel:
    """The model that reads goals."""

    ask: Callable[[str], Awaitable[str]]
    room: int
    """How many characters a question may hold."""


class _Quoted(Record):
    quote: str


class _Metric(_Quoted):
    metric: str


class _Score(_Metric):
    direction: Direction


class _Number(_Quoted):
    operator: Comparison
    number: float
    kind: BoundKind
    unit: str | None = None
    printed_unit: str | None = None


class _Limit(_Number):
    metric: str


class _Path(_Quoted):
    path: str


class _Answer(Record):
    """The JSON object that the prompt asks for."""

    task: GoalKind
    score: _Score | None
    target: _Number | None = None
    constraints: list[_Limit] = []
    released: list[_Metric] = []
    editable: list[_Path] = []
    protect: list[_Path] = []
    background: list[str] = []


async def read_with_model(goal: str, flags: Flags, baseline: Baseline, model: GoalModel) -> Terms:
    """Return the model's reading once it passes the checks. Raises `Unclear` if none does."""
    if len(goal) > model.room:
        raise Unclear("it is too long for the model. Move the background to --context")
    files = list(dict.fromkeys([*named_files(goal, baseline), *baseline.files]))
    metrics = None
    if (readings := baseline.readings) is not None:
        shown = dict.fromkeys([*named_metrics(goal, baseline), *reversed(list(readings))])
        metrics = [
            f"{name} = {readings[name].value:.10g} {readings[name].unit}".rstrip()
            for name in list(shown)[:_METRICS_SHOWN]
        ]
    prompts = macros("kapso.contract", "reading.md.j2")
    question = prompts.question(goal, metrics, baseline.primary, files[:_FILES_SHOWN], flags)
    prompt, problem = question, ""
    for _ in range(ATTEMPTS):
        reply = await model.ask(prompt)
        fields = json_object(reply)
        if doubt := fields.pop("unclear", None):
            raise Unclear(f"the model says: {one_line(str(doubt), 400).rstrip('.')}")
        try:
            return _checked(_Answer.model_validate(fields), goal, baseline)
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"
        except Unclear as error:
            problem = str(error)
        prompt = prompts.again(question, reply[-6000:], problem)
    raise Unclear(f"the model's reading did not pass the checks ({one_line(problem, 300)})")


def _checked(answer: _Answer, goal: str, baseline: Baseline) -> Terms:
    """Return the answer as terms. Raise `Unclear` if the goal or the baseline contradicts it."""
    score, target = answer.score, answer.target
    about_metrics: list[_Metric | _Limit] = [
        *filter(None, [score]),
        *answer.constraints,
        *answer.released,
    ]
    items = [*about_metrics, *filter(None, [target]), *answer.editable, *answer.protect]
    quotes = [*(item.quote for item in items), *answer.background]
    for quote in quotes:
        if not quote.strip() or _flat(quote) not in _flat(goal):
            raise Unclear(f"{quote!r} is not a quotation from the goal")
    for name in (item.metric for item in about_metrics):
        if baseline.readings is not None and name not in baseline.readings:
            raise Unclear(f"{name} is not reported")
    quoted = "\n".join(quotes)
    for find in (named_metrics, named_files):
        if dropped := [name for name in find(goal, baseline) if name not in find(quoted, baseline)]:
            raise Unclear(f"the goal names {dropped[0]}, and no quotation accounts for it")
    may_be_new = answer.task == "write_or_mend"
    return Terms(
        task=answer.task,
        metric=score.metric if score else None,
        direction=score.direction if score else None,
        constraints=[_bound(limit.metric, limit, baseline) for limit in answer.constraints],
        released=[item.metric for item in answer.released],
        editable=[baseline.glob_for(item.path, may_be_new=may_be_new) for item in answer.editable],
        protect=[baseline.glob_for(item.path) for item in answer.protect],
        target=_target(target, score, baseline) if target else None,
        source="the goal, as the model read it",
    )


def _target(target: _Number, score: _Score | None, baseline: Baseline) -> Bound:
    if score is None:
        raise Unclear("there is a target and no score")
    name, reading = score.metric, baseline.reading(score.metric)
    bound = _bound(name, target, baseline)
    if bound.side != score.direction:
        raise Unclear(f"a target of {bound.operator} does not fit {score.direction}")
    # "Latency above 100 ms is a problem", read as a target, would be achieved at once.
    is_unusual = usual_direction(name, reading.unit) not in (None, score.direction)
    if is_unusual and is_met_already(bound, baseline):
        raise Unclear(f"to {score.direction} {name} is unusual, and the baseline meets that target")
    return bound


def _bound(metric: str, item: _Number, baseline: Baseline) -> Bound:
    is_hold = item.kind == "times_baseline" and item.number == 1
    if not (is_hold or _states(item.quote, item.number)):
        raise Unclear(f"{item.number:g} is not the number in {item.quote!r}")
    printed = FRACTION if item.printed_unit == FRACTION else unit_named(item.printed_unit or "")
    unit = unit_named(item.unit or "")
    bound = Bound(metric, item.operator, item.number, item.kind, unit, printed)
    if baseline.readings is not None:
        constraint_for(bound, baseline)
    return bound


def _states(quote: str, number: float) -> bool:
    """Say whether the quote has the number's digits, as "10k" has for 10000, or has no numerals."""
    groups = [part for run in _DIGITS.findall(quote) for part in (run, *re.split("[, ]", run))]
    written = {"".join(str(int(c)) for c in part if c.isdecimal()).strip("0") for part in groups}
    digits = f"{math.fabs(number):.12e}".partition("e")[0].replace(".", "").strip("0")
    return not written or digits in written


def _flat(text: str) -> str:
    """Remove spaces and case, in which a quotation may differ from the goal."""
    return "".join(text.split()).casefold()
