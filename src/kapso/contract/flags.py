"""This module reads the flags that set the objective, such as `--metric` and `--constraint`.

It also decides when the flags can stand for a goal that nobody could read, and otherwise writes the
refusal that says which flags to add.
"""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from kapso.contract.grammar import asks_to_write
from kapso.contract.terms import Baseline, Bound, GoalKind, Terms
from kapso.errors import InputError
from kapso.journal.launch import Launch
from kapso.journal.objective import Comparison, Direction, operator_for
from kapso.journal.units import unit_named
from kapso.scoring.measurement import not_reported
from kapso.scoring.metric_names import (
    QUALIFIERS,
    candidates,
    matching_names,
    meaning,
    same_name,
    stem,
    usual_direction,
)
from kapso.scoring.readings import SCORE
from kapso.text import one_line, printable
from kapso.workspace.edit_rules import EditRules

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
        """Return the launch's flags. Raise `InputError` if one names a metric not reported."""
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
    name, operator = _printed(found["metric"], baseline), cast(Comparison, found["operator"])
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
    if not (metric and flags.direction) or uncovered_files(goal, flags, baseline, frozen):
        return None
    if _uncovered_metrics(goal, metric, flags, baseline):
        return None
    task: GoalKind = "write_or_mend" if asks_to_write(goal) else "improve"
    return Terms(task, metric, flags.direction, source="the flags alone")


def refusal(why: str, goal: str, flags: Flags, baseline: Baseline, frozen: EditRules) -> InputError:
    """Return the error for a goal that cannot be read, with the flags that would settle it."""
    lines = [f"Kapso will not guess what the goal means: {why}."]
    if baseline.readings is not None:
        lines.append(f"The evaluator reports {baseline.reported()}.")
    lines.append(
        "Reword the goal, or add the line that says what you mean. Put any number that must be "
        "reached or kept in --target or --constraint."
    )
    open_sided: dict[str, None] = {}
    for name in [flags.metric] if flags.metric else _likely_scores(goal, baseline):
        holds = []
        for other in _uncovered_metrics(goal, name, flags, baseline):
            if len(sides := _directions(other, baseline)) == 1:
                holds += ["--constraint", f"{other} {operator_for(sides[0])} baseline"]
            else:
                open_sided[other] = None
        for side in [flags.direction] if flags.direction else _directions(name, baseline):
            lines.append("  " + shlex.join(["--metric", name, f"--{side}", *holds]))
    if open_sided:
        lines.append("Unless it is the score, also say which way each of these may not move:")
        choices = (
            [shlex.quote(f"{n} {sign} baseline") for sign in ("<=", ">=")] for n in open_sided
        )
        lines += [f"  --constraint {low}   or   --constraint {high}" for low, high in choices]
    if files := uncovered_files(goal, flags, baseline, frozen):
        lines.append("Also say whether only these files may change, or whether they must not:")
        lines += [
            f"  --editable {path}   or   --protect {path}" for path in map(shlex.quote, files)
        ]
    return InputError(printable("\n".join(lines)))


def named_metrics(text: str, baseline: Baseline) -> list[str]:
    """Return the reported metrics whose words all occur in `text`, in any language's sentence."""
    in_text = _metric_words(text, baseline)
    return [
        name
        for name in candidates(baseline.readings or {})
        if (words := _key_words(name, baseline)) and words <= in_text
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


def _uncovered_metrics(goal: str, score: str, flags: Flags, baseline: Baseline) -> list[str]:
    """Return the metrics that the goal names, other than the score, and no constraint covers."""
    covered = [score, *(bound.metric for bound in flags.constraints)]
    covered_words = frozenset().union(*(_key_words(name, baseline) for name in covered))
    return [
        name
        for name in named_metrics(goal, baseline)
        if name not in covered
        # With `val_loss` as the score, "loss" is no word about `test_loss`. Its full name is.
        and (
            (name in goal.lower() and stem(name)[1:]) or _key_words(name, baseline) - covered_words
        )
    ]


def _likely_scores(goal: str, baseline: Baseline) -> list[str]:
    """Return a few metrics to offer, those first that share the most words with the goal."""
    in_text = _metric_words(goal, baseline)
    names = candidates(baseline.readings or {}) or [SCORE]
    return sorted(names, key=lambda name: -len(meaning(name) & in_text))[:4]


def _directions(name: str, baseline: Baseline) -> list[Direction]:
    """Return the metric's usual direction, or both if it has none."""
    usual = usual_direction(name, baseline.reading(name).unit)
    return [usual] if usual else ["maximize", "minimize"]


def _key_words(name: str, baseline: Baseline) -> frozenset[str]:
    """Return the words by which a goal would name this metric: p99 for `p99_ms`."""
    words = meaning(name, baseline.reading(name).unit) - QUALIFIERS
    return words - {"time", "throughput", "per"} or words


def _metric_words(text: str, baseline: Baseline) -> frozenset[str]:
    """Return the words of `text` that could name a metric, which those of file names cannot."""
    files = {path.rpartition("/")[2] for path in baseline.files}
    words = (word for word in _PATH.findall(text) if word.rstrip(".").split("/")[-1] not in files)
    return meaning(" ".join(words))


def _printed(wanted: str, baseline: Baseline) -> str:
    """Return the name under which the evaluator prints `wanted`, or raise `InputError`."""
    if (readings := baseline.readings) is None:
        return wanted
    names = [same] if (same := same_name(wanted, readings)) else matching_names(wanted, readings)
    if not names:
        raise InputError(f"There is {not_reported(wanted, readings)}, or name one of those.")
    if names[1:]:
        raise InputError(f"{wanted} could be {' or '.join(names[:10])}. Name one of them in full.")
    return names[0]
