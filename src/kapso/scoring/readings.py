"""`read_metrics` finds the named numbers in what an evaluator printed.

It reads JSON objects, and lines such as `accuracy: 0.93`, `time=12 ms` or a number alone. Which of
them is the score is for `measurement` to decide.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from kapso.journal.units import FRACTION, tidy, unit_named, words

SCORE = "score"
BLOCK_CHARACTERS = 16 * 2**20

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?")
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufeff]")
_VALUE = re.compile(
    r"""[ \t*`]{0,80}+(?:[A-Za-z][\w.]{0,24}\(\[?)?["']?\$?
    (?: (?P<clock>\d{1,3}(?::\d\d){1,2}(?:\.\d{1,9})?
        |(?:\d{1,3}\ ?h\ ?)?\d{1,4}\ ?m(?:in)?\ ?\d\d?(?:\.\d{1,9})?\ ?s(?:ec)?
        |\d{1,3}\ ?h\ ?\d\d?\ ?m(?:in)?)
        (?![\w:])
      | (?!0[xX][\da-fA-F])
        (?P<number>[-+\u2212]?(?:\d++(?:[,_.'\u202f\u00a0]\d++)*+\.?|\.\d++)(?:[eE][-+]?\d{1,4})?+)
        (?![-:]\d)
        (?:\ ?/\ ?(?P<whole>\d{1,12}+)(?![/.]\d))?
        (?P<times>[kKMG](?![A-Za-z]))?
        (?P<gap>\ ?)(?P<unit>%|[^\W\d]{0,16}+(?:(?:\ ?/\ ?|\ per\ )[^\W\d]{1,12}+)?)
        (?P<label>\w*+\ ?[:=])?
      | (?P<word>(?i:[-+]?(?:nan|inf(?:inity)?)|none|null|n/a|true|false)
        |np\.(?:True|False)_)\b )""",
    re.VERBOSE,
)
"""Matches a value: a time such as `1:30`, a number with its unit, or a word such as `nan`."""
_VERDICT = re.compile(
    "(?:(?:is|all|tests)_){0,2}(?:correct|correctness|valid|validity|feasible|passed|success)"
)
_SEPARATOR = re.compile(r"=>|->|[:=]")
_SPACED = re.compile(
    r"[ \t|*#-]{0,20}+([A-Za-z_][\w ()%/@.-]{0,60}?)(?: is| of| was)?[ \t|]++(?=[-+.\d])"
)
_LABEL_WORD = re.compile(
    r"(?:top[ -])?[\w@./\u00b2^-]+|\([\w %/\u00b5-]{1,20}\)|\[[\w%/\u00b5]{1,8}\]|\S"
)
_NOT_IN_LABELS = frozenset(
    words("info debug warning warn with the a an is was in and got has at for after")
)
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}


@dataclass(frozen=True)
class MetricReading:
    """One value that an evaluator printed, and how it was printed."""

    value: float
    """NaN when there is a `problem`."""
    unit: str = ""
    """The unit that was printed after the number, in its usual spelling."""
    problem: str = ""
    """Why the number cannot be read, as when `1,234` could be read two ways."""
    whole: float | None = None
    """The 50 of `45/50`."""
    incidental: bool = False
    """It hardly looks like a metric, so it counts only when it is asked for by name."""
    unnamed: bool = False
    """It was a number alone on its line, and is filed under `SCORE`."""
    boolean: bool = False
    """It was printed as true or false."""
    rejects: bool = False
    """It is a false verdict, as in `correct: false`, which no later value takes back."""


class LongReport(str):
    """The start and end of a long output, together with the readings of all of it.

    Text made from it is an ordinary string again, so give `read_metrics` the report itself.
    """

    readings: dict[str, MetricReading]

    @classmethod
    def of(cls, excerpt: str, readings: dict[str, MetricReading]) -> Self:
        """Return `excerpt` as a report that carries the `readings` of the whole output."""
        report = cls(excerpt)
        report.readings = readings
        return report


class OutputTooLong(Exception):
    """An output cannot be read in bounded memory."""

    def __init__(self, why: str = "") -> None:
        super().__init__(why or f"it printed a line or object of over {BLOCK_CHARACTERS >> 20} MB")


def plain(text: str) -> str:
    """Return what a terminal would have left on the screen, without colours."""
    lines = _ESCAPES.sub("", text).split("\n")
    return _CONTROLS.sub("", "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def read_metrics(report: str) -> dict[str, MetricReading]:
    """Return the last value printed under each name, unless an earlier has more `precedence`."""
    if isinstance(report, LongReport):
        return dict(report.readings)
    readings: dict[str, MetricReading] = {}
    for block in blocks(without_codes(report).splitlines(), math.inf):
        for name, reading in read_block(block):
            earlier = readings.get(name)
            if earlier is None or precedence(reading) >= precedence(earlier):
                readings[name] = reading
    return with_marked_score(readings)


def with_marked_score(readings: dict[str, MetricReading]) -> dict[str, MetricReading]:
    """Let a value printed as `__score__` take the place of `score`."""
    if marked := readings.pop("__score__", None):
        readings[SCORE] = marked
    return readings


def precedence(reading: MetricReading) -> int:
    """Rank how much the reading looks like a metric. One that ranks lower replaces no other."""
    return 3 if reading.rejects else 0 if reading.unnamed else 1 if reading.incidental else 2


def without_codes(text: str) -> str:
    """Remove terminal codes and control characters."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def read_block(block: str) -> Iterator[tuple[str, MetricReading]]:
    """Yield each name and its reading in one of the texts that `blocks` yields."""
    for name, reading in _named_values(block):
        is_false = reading.boolean and not reading.value
        yield name, replace(reading, rejects=True) if is_false and is_verdict(name) else reading


def is_verdict(name: str) -> bool:
    """Say whether an evaluator accepts or rejects the whole solution under this name."""
    return bool(_VERDICT.fullmatch(name.lower()))


def _named_values(block: str) -> Iterator[tuple[str, MetricReading]]:
    """Yield the readings of the block's lines, and then those of its JSON object."""
    start, end = block.find("{"), block.rfind("}") + 1
    try:
        document = json.loads(block[start:end], parse_int=float) if 0 <= start < end else None
    except (ValueError, RecursionError):
        document = None
    if document is not None:
        block = f"{block[:start]}\n{block[end:]}"
    for line in block.splitlines():
        yield from _read_line(line.strip())
    if document is not None:
        yield from _read_json(document, ())


def blocks(lines: Iterable[str], limit: float = BLOCK_CHARACTERS) -> Iterator[str]:
    """Yield single lines, except that an indented JSON object, up to `limit`, stays together."""
    block: list[str] = []
    size = 0
    for line in lines:
        if block and (line[:1] in ' \t"}'):
            block.append(line)
            if (size := size + len(line) + 1) > limit:
                raise OutputTooLong
            if line[:1] != "}":
                continue
            line = ""
        if block:
            yield "\n".join(block)
            block, size = [], 0
        if line.endswith("{"):
            block = [line]
        elif line:
            yield line
    yield "\n".join(block)


def _read_json(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, MetricReading]]:
    """Yield the numbers in a JSON value, named by their keys joined with dots."""
    name = ".".join(path[1:] if path[:1] == ("metrics",) and path[1:] else path)
    if isinstance(value, dict) and len(path) < 4:
        for key, inner in value.items():
            yield from _read_json(inner, (*path, key[:200]))
    elif isinstance(value, bool | float):
        yield (
            name,
            MetricReading(float(value), incidental=(flag := isinstance(value, bool)), boolean=flag),
        )
    elif value is None and path:
        yield name, MetricReading(math.nan)
    elif isinstance(value, str) and (reading := _reading(_VALUE.fullmatch(value))):
        yield name, reading


def _read_line(line: str) -> Iterator[tuple[str, MetricReading]]:
    if (reading := _reading(match := _VALUE.fullmatch(line))) and _is_whole_line(match, reading):
        yield SCORE, MetricReading(reading.value, reading.unit, reading.problem, unnamed=True)
        return
    start = 0
    for separator in _SEPARATOR.finditer(line):
        if separator.start() < start:
            continue
        before = line[max(start, separator.start() - 120) : separator.start()]
        start = separator.end()
        if (reading := _reading(match := _VALUE.match(line, start))) and match:
            start = match.start("gap") if match["label"] else match.end()
            if name := _label(before):
                yield name, reading
    if start == 0 and (spaced := _SPACED.match(line)):
        match = _VALUE.fullmatch(line.rstrip(" |."), spaced.end())
        if (reading := _reading(match)) and (name := _label(spaced[1])):
            yield name, MetricReading(reading.value, reading.unit, reading.problem, incidental=True)


def _is_whole_line(match: re.Match[str] | None, reading: MetricReading) -> bool:
    """Say whether a value alone on its line is a score.

    `0.75` and `12 ms` are, while `3 passed`, `5/10` and `None` are just part of the log.
    """
    if match is None or match["whole"] or match["clock"] or match["label"]:
        return False
    if match["word"]:
        return match["word"].lower().lstrip("+-")[:3] in ("nan", "inf")
    return bool(reading.unit) or match["unit"] in ("", "x")


def _label(text: str) -> str:
    """Return the name at the end of the text: `test_accuracy` for `epoch 3, Test Accuracy`."""
    parts: list[str] = []
    for word in reversed(_LABEL_WORD.findall(text.lower().rstrip(" \t.*`\"'"))):
        if word in _NOT_IN_LABELS or len(parts) == 5 or not re.match(r"[(\[]?(?:[^\W\d]|%)", word):
            break
        if word[0] in "([" and parts:
            break
        parts.append(word.strip("()[]").replace(" ", "_"))
    return "_".join(reversed(parts))


def _reading(match: re.Match[str] | None) -> MetricReading | None:
    """Turn a match of `_VALUE` into a reading. Return None if it is no value after all."""
    if match is None:
        return None
    if word := match["word"]:
        truth = {"true": 1.0, "false": 0.0}.get(word.lower().removeprefix("np.").rstrip("_"))
        return (
            MetricReading(math.nan)
            if truth is None
            else MetricReading(truth, incidental=True, boolean=True)
        )
    if clock := match["clock"]:
        parts = reversed(re.findall(r"[\d.]+", clock + " 0" * clock.endswith(("m", "min"))))
        return MetricReading(tidy(sum(float(part) * 60**i for i, part in enumerate(parts))), "s")
    unit = "" if match["label"] and match["gap"] else match["unit"]
    if not match["gap"] and unit not in ("", "x", "X") and not unit_named(unit):
        return None  # A hash or an ordinal.
    try:
        value = _number(match["number"])
    except ValueError as problem:
        return MetricReading(math.nan, problem=str(problem), incidental="," not in match["number"])
    if whole := float(match["whole"] or 0):
        return MetricReading(value / whole, FRACTION, whole=whole)
    if times := match["times"]:
        value = tidy(value * _MULTIPLES[times])
    return MetricReading(value, "bytes" if unit == "B" else unit_named(unit))


def _number(text: str) -> float:
    """Parse a number with any country's separators. Raise `ValueError` if it is ambiguous."""
    digits = re.sub("[_'\u202f\u00a0]", "", text.replace("\u2212", "-")).rstrip(".")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", digits):
        raise ValueError(f"{text} can be read two ways; print it without a separator")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", digits):
        digits = digits.replace(",", "")
    elif re.fullmatch(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?", digits):
        digits = digits.replace(".", "").replace(",", ".")
    if "," in digits or digits.count(".") > 1:
        raise ValueError(f"{text[:40]} is not one number")
    return float(digits)
