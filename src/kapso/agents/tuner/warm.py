"""Values that worked in earlier campaigns, as points to try first."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic import JsonValue

from kapso.agents.tuner.axes import Axis
from kapso.agents.tuner.constants import Value
from kapso.agents.tuner.discovery import Knob
from kapso.agents.tuner.trials import Point, Trials
from kapso.brief.provider import Reference

MEMO_KEY = "lessons"
"""In a submission's memo: for each card, the metrics of the trial that ran its values."""

_NUMBER = re.compile(r"(?<![\w.])[-+]?\.?\d[\w.]*(?:(?<=[eE])[-+]\d+)?")


def lasting_names(knobs: Sequence[Knob], texts: Mapping[str, str]) -> list[str]:
    """A name for each knob that holds in other versions of the code, and in similar code."""
    lines = {path: texts[path].split("\n") for path in {knob.path for knob in knobs}}
    names: dict[Knob, str] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for knob in sorted(knobs, key=lambda knob: knob.constant.start):
        name = knob.constant.name
        if knob.label != name:
            line = lines[knob.path][knob.line - 1].strip("\ufeff \t\r")[:200]
            name = _NUMBER.sub("_", line)[:60]
        seen[knob.path, name] += 1
        names[knob] = name if (count := seen[knob.path, name]) == 1 else f"{name} ({count})"
    return [names[knob] for knob in knobs]


def suggestions(
    references: Sequence[Reference], names: Sequence[str], trials: Trials
) -> dict[str, list[Point]]:
    """By card: the point that it stands for, then others that are worth a trial if that one is."""
    numbers = {name: number for number, name in reversed(list(enumerate(names)))}
    found = {}
    for reference in references:
        given = reference.details.get("values")
        listed = (
            [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []
        )
        points = [_point(values, numbers, trials) for values in listed]
        if points and points[0]:
            found[reference.id] = points
    return found


def _point(values: Mapping[str, JsonValue], numbers: Mapping[str, int], trials: Trials) -> Point:
    known = {numbers[name]: value for name, value in values.items() if name in numbers}
    fitted = {knob: _fitted(value, trials.axes[knob]) for knob, value in known.items()}
    return trials.point({knob: value for knob, value in fitted.items() if value is not None})


def _fitted(value: JsonValue, axis: Axis) -> Value | None:
    """Only a number in the range or one of the choices, so a card can put no text into the code."""
    if axis.choices:
        spelled = str(value).strip("\"'").lower()
        return next((each for each in axis.choices if each.strip("\"'").lower() == spelled), None)
    if not isinstance(value, int | float):
        return None
    inside = min(max(value, axis.low), axis.high)
    return round(inside) if axis.whole else float(inside)
