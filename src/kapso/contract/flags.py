"""The contract's flags: parsing `--constraint`, and deciding when flags can stand for the goal."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from kapso.contract.grammar import asks_to_write
from kapso.contract.terms import Baseline, Bound, Task, Terms
from kapso.errors import InputError
from kapso.evaluation.names import (
    QUALIFIERS,
    candidates,
    matching_names,
    meaning,
    same_name,
    stem,
    usual_direction,
)
from kapso.evaluation.readings import SCORE
from kapso.evaluation.rules import EditRules
from kapso.evaluation.scores import not_reported
from kapso.journal.launch import Launch
from kapso.journal.objective import Direction, Operator, operator_for
from kapso.journal.units import unit_named
from kapso.text import one_line

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CONSTRAINT = re.compile(
    rf"""(?P<metric>[^<>=]+?)\ ?(?P<operator>[<>]=?)\ ?
    (?: (?P<number>{_NUMBER})\ ?(?P<unit>%|[^\W\d]*(?:/\w+)?)
      | (?P<factor>{_NUMBER})\ ?\*\ ?baseline
      | baseline(?:\ ?(?P<sign>[-+*])\ ?(?P<other>{_NUMBER}))? )""",
    re.VERBOSE,
)
_PATH = re.compile(r"[\w./-]+", re.ASCII)


@dataclass(frozen=True)
class Flags:
    """What the arguments say of the contract, with names as the evaluator prints them."""

    metric: str | None
    direction: Direction | None
    target: float | None
    constraints: Sequence[Bound]
    editable: Sequence[str]
    protect: Sequence[str]

    @classmethod
    def of(cls, launch: Launch, baseline: Baseline) -> "Flags":
        """Raises `InputError` if a flag names a metric that the evaluator does not report."""
        return cls(
            metric=launch.metric and _printed(launch.metric, baseline),
            direction=launch.direction,
            target=launch.target,
            constraints=[parse_constraint(text, baseline) for text in launch.constraint],
            editable=launch.editable,
            protect=launch.protect,
        )


def parse_constraint(text: str, baseline: Baseline) -> Bound:
    """Read the value of one `--constraint`."""
    found = _CONSTRAINT.fullmatch(" ".join(text.split())) if len(text) < 500 else None
    unit = unit_named(found["unit"] or "") if found else ""
    numbers = filter(None, found.group("number", "factor", "other")) if found else ()
    number = float(next(iter(numbers), 1))
    if not found or (found["unit"] and not unit) or not math.isfinite(number):
        raise InputError(
            f"Cannot read --constraint {one_line(text)!r}. Write one comparison, in quotes, such "
            "as 'p99_ms < 50', 'accuracy >= baseline' or 'seconds <= 1.1 * baseline'."
        )
    name, operator = _printed(found["metric"], baseline), cast(Operator, found["operator"])
    if found["number"]:
        return Bound(name, operator, number, unit=unit)
    if found["sign"] in ("+", "-"):
        return Bound(name, operator, -number if found["sign"] == "-" else number, "change")
    return Bound(name, operator, number, "times_baseline")


def terms_from_flags(
    goal: str, flags: Flags, baseline: Baseline, frozen: EditRules
) -> Terms | None:
    """Return the terms of a goal that nobody could read, or None if the flags leave it open.

    They must give the score and its direction, and cover each metric and file that the goal names.
    """
    only_score = SCORE if candidates(baseline.readings or {}) == [SCORE] else None
    metric = flags.metric or baseline.primary or only_score
    if not (metric and flags.direction) or _missing(goal, metric, flags, baseline, frozen):
        return None
    task: Task = "write_or_mend" if asks_to_write(goal) else "improve"
    return Terms(task, metric, flags.direction, source="the flags alone")


def refusal(why: str, goal: str, flags: Flags, baseline: Baseline, frozen: EditRules) -> InputError:
    """Return the error for a goal that cannot be read, with the flags that would settle it."""
    readings = baseline.readings or {}
    likely = named_metrics(goal, baseline) or candidates(readings) or [SCORE]
    lines = []
    for name in [flags.metric] if flags.metric else likely[:4]:
        usual = flags.direction or usual_direction(name, baseline.reading(name).unit)
        for side in [usual] if usual else ["maximize", "minimize"]:
            missing = _missing(goal, name, flags, baseline, frozen)
            lines.append("  " + shlex.join(["--metric", name, f"--{side}", *missing]))
    reports = f" The evaluator reports {baseline.reported()}." * (baseline.readings is not None)
    return InputError(
        f"Kapso will not guess what the goal means: {why}.{reports}\n"
        "Reword the goal, or add the line that says what you mean, with a --target and a "
        "--constraint for any number that must be reached or kept:\n" + "\n".join(lines)
    )


def named_metrics(text: str, baseline: Baseline) -> list[str]:
    """Return the reported metrics whose words all occur in `text`, in any language's sentence."""
    spoken = meaning(" ".join(re.findall("[A-Za-z0-9]+", _without_files(text, baseline))))
    return [
        name
        for name in candidates(baseline.readings or {})
        if (words := _telling(name, baseline)) and words <= spoken
    ]


def named_files(text: str, baseline: Baseline) -> list[str]:
    """Return the repository's files, and folders with their final slash, that `text` names."""
    words = {word.removeprefix("./").rstrip(".") for word in _PATH.findall(text)}
    # "Makefile" names a file, and "run" is just a word.
    words = {word for word in words if not word.islower() or "." in word or "/" in word}
    named = (
        path
        for file in baseline.files
        for path in (file, file.partition("/")[0] + "/", file.rpartition("/")[0] + "/")
        if path != "/" and (path in words or path.rpartition("/")[2] in words - {""})
    )
    return list(dict.fromkeys(named)) if words else []


def uncovered_files(goal: str, flags: Flags, baseline: Baseline, frozen: EditRules) -> list[str]:
    """Return the files that the goal names, which may change and of which no flag speaks."""
    protected = EditRules(protect=flags.protect)
    return [
        path
        for path in ([] if flags.editable else named_files(goal, baseline))
        if not any(
            rules.refusal(f"{path}_" if path[-1] == "/" else path) for rules in (frozen, protected)
        )
    ]


def _missing(
    goal: str, score: str, flags: Flags, baseline: Baseline, frozen: EditRules
) -> list[str]:
    """Return flags for the other metrics and the files that the goal names and no flag covers."""
    covered = [score, *(bound.metric for bound in flags.constraints)]
    spoken_for = frozenset().union(*(_telling(name, baseline) for name in covered))
    missing = []
    for name in named_metrics(goal, baseline):
        spelled_out = name in goal.lower() and len(stem(name)) > 1
        if name not in covered and (spelled_out or not _telling(name, baseline) <= spoken_for):
            side = usual_direction(name, baseline.reading(name).unit) or "maximize"
            missing += ["--constraint", f"{name} {operator_for(side)} baseline"]
    for path in uncovered_files(goal, flags, baseline, frozen):
        missing += ["--editable", path]
    return missing


def _telling(name: str, baseline: Baseline) -> frozenset[str]:
    """Return the words by which a goal would name this metric: p99 for `p99_ms`."""
    words = meaning(name, baseline.reading(name).unit) - QUALIFIERS
    return words - {"time", "throughput", "per"} or words


def _without_files(text: str, baseline: Baseline) -> str:
    names = {path.rpartition("/")[2] for path in baseline.files}
    return _PATH.sub(lambda at: " " if at[0].rstrip(".").split("/")[-1] in names else at[0], text)


def _printed(wanted: str, baseline: Baseline) -> str:
    if (readings := baseline.readings) is None:
        return wanted
    names = [same] if (same := same_name(wanted, readings)) else matching_names(wanted, readings)
    if not names:
        raise InputError(f"There is {not_reported(wanted, readings)}, or name one of those.")
    if names[1:]:
        raise InputError(f"{wanted} could be {' or '.join(names[:10])}. Name one of them in full.")
    return names[0]
