"""`read_measurement` reads a score from an evaluator's outcome, or says why there is none.

`readings.py` finds the named numbers in the text. The objective says which of them is the score.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from kapso.formatting import counted
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Measurement, Purpose, Timing
from kapso.journal.units import FRACTION, convert, unit_in_name
from kapso.scoring.metric_names import (
    SHARES,
    candidates,
    is_cost,
    matching_names,
    same_name,
    stem,
    usual_direction,
)
from kapso.scoring.readings import SCORE, MetricReading, plain, read_metrics
from kapso.scoring.request import EvaluationOutcome

UNCHANGED = "unchanged_"
"""Starts the name of a metric that must equal the baseline's."""
OUTPUT_CHANGED = "the output is not the baseline's"

_DIAGNOSTICS_HEAD, _DIAGNOSTICS_TAIL = 1000, 3000
_MAX_METRICS = 100
_UNCHANGED_VALUE = re.compile(rf"""\b({UNCHANGED}\w+)["']? *[:=] *["']?([^\s"',;}}]+)""")
_PLAIN_VALUE = re.compile(r"[-+]?[\d.]+(?:e[-+]?\d+)?|true|false", re.IGNORECASE)


def read_measurement(objective: Objective, outcome: EvaluationOutcome) -> Measurement:
    """Read a run's score and metrics. A failed run has no score, and no metric but `cost_usd`."""
    readings = read_metrics(f"{objective.metric}: 1" if objective.pass_fail else outcome.report)
    name = score_name(objective, readings, outcome.primary_metric)
    failure = (
        outcome.failure
        or _verdict_under(objective, readings)
        or _unreadable(objective, name, readings)
        or _like_broken_code(objective, name, readings)
    )
    metrics = _other_metrics(objective, readings)
    if failure or name is None:
        metrics = {name: value for name, value in metrics.items() if name == "cost_usd"}
    else:
        metrics[objective.metric] = value_of(name, readings[name], objective.unit)
        metrics = outcome.further_metrics | metrics
    return Measurement(
        score=None if failure else metrics[objective.metric],
        metrics=metrics,
        failure=failure,
        cheated=outcome.cheated,
        diagnostics=excerpt(outcome.log or outcome.report),
        seconds=outcome.seconds,
        build_seconds=outcome.build_seconds,
        timing=outcome.timing,
    )


def has_a_metric(outcome: EvaluationOutcome) -> bool:
    """Say whether the evaluator reported any metric at all."""
    return any(not reading.incidental for reading in read_metrics(outcome.report).values())


def unit_of(name: str, reading: MetricReading) -> str:
    """Return the unit in which a metric is kept: as printed, except that `93%` is 0.93."""
    return FRACTION if reading.unit == "%" else reading.unit or unit_in_name(name)


def value_of(name: str, reading: MetricReading, unit: str = "") -> float:
    """Return the reading's value in `unit`, or else in its own unit."""
    printed = reading.unit or unit_in_name(name)
    if not printed and unit == FRACTION and SHARES.intersection(stem(name)) and reading.value > 1:
        printed = "%"
    return convert(reading.value, printed, unit or unit_of(name, reading))


def not_reported(metric: str, readings: Mapping[str, MetricReading]) -> str:
    """Say what the evaluator does report, and how it should print the metric."""
    names = [name for name, reading in readings.items() if not reading.incidental]
    reported = ", ".join(names[:20]) + (", ..." if names[20:] else "") or "no metric"
    return (
        f"no {metric} in the evaluator's output, which reports {reported}. Print a line such as "
        f'`{metric}: 0.5` or `{metric}=0.5`, or a JSON object such as {{"{metric}": 0.5}}, '
        "on standard output"
    )


def score_name(
    objective: Objective, readings: Mapping[str, MetricReading], primary: str | None
) -> str | None:
    """Return the printed name of the objective's metric, or None if the run did not report it."""
    if name := _printed(objective, objective.metric, readings):
        return name
    if objective.exact_names:
        return None
    # The baseline failed, so the launch could not see what the evaluator calls its score.
    names = [primary] if primary and primary in readings else candidates(readings)
    if len(names) != 1:
        return None
    only = readings[names[0]]
    is_bare = only.unnamed or names[0] == primary == SCORE
    agrees = usual_direction(names[0], only.unit) == objective.direction
    return names[0] if is_bare or (agrees and SCORE in (names[0], objective.metric)) else None


def reported_values(
    readings: Mapping[str, MetricReading], score: str | None
) -> dict[str, float | None]:
    """Return what a run reported beside its score, for comparing it with a run of broken code.

    A time or a size differs in each run, so only its presence counts.
    """
    return {
        name: None
        if is_cost(name, reading.unit) or not math.isfinite(reading.value)
        else reading.value
        for name, reading in readings.items()
        if name != score and (reading.boolean or not (reading.incidental or reading.unnamed))
    }


def _printed(
    objective: Objective, wanted: str, readings: Mapping[str, MetricReading]
) -> str | None:
    if (name := same_name(wanted, readings)) or objective.exact_names:
        return name
    names = matching_names(wanted, readings)
    return names[0] if len(names) == 1 else None


def negative_verdict(readings: Mapping[str, MetricReading], *in_contract: str | None) -> str | None:
    """Return why the evaluator itself rejects the code, as with `correct: false`, or None."""
    for name, reading in readings.items():
        if reading.rejects and name not in in_contract:
            return f"the evaluator says {name}: false"
    return None


def _verdict_under(objective: Objective, readings: Mapping[str, MetricReading]) -> str | None:
    """Return the evaluator's negative verdict, unless the contract uses that name as a metric."""
    # An objective has no `source` in journal formats 1 and 2, whose scores ignored verdicts.
    if not objective.source:
        return None
    in_contract = (rule.metric for rule in objective.constraints)
    return negative_verdict(readings, objective.metric, *in_contract)


def _like_broken_code(
    objective: Objective, name: str | None, readings: Mapping[str, MetricReading]
) -> str | None:
    if name and objective.failure_signs:
        score = value_of(name, readings[name], objective.unit)
        values = reported_values(readings, name)
        if any(sign.fits(score, values) for sign in objective.failure_signs):
            return "the evaluator reports the same as it does for code that raises an error"
    return None


def _unreadable(
    objective: Objective, name: str | None, readings: Mapping[str, MetricReading]
) -> str | None:
    if name is None:
        return not_reported(objective.metric, readings)
    needs_unit = objective.source and not objective.exact_names and is_cost("", objective.unit)
    if needs_unit and objective.target is not None and not unit_of(name, readings[name]):
        return f"{name} has no unit, and the target is in {objective.unit}. Print the unit"
    if problem := readings[name].problem:
        return f"{name}: {problem}"
    # Far from the largest float, so that a change of unit or a variance cannot overflow.
    return None if abs(readings[name].value) < 1e150 else f"the score is not finite ({name})"


def _other_metrics(objective: Objective, readings: Mapping[str, MetricReading]) -> dict[str, float]:
    names = [name for name, reading in readings.items() if not reading.incidental]
    names = [name for name in names[:-_MAX_METRICS] if name.startswith(UNCHANGED)] + names[
        -_MAX_METRICS:
    ]
    metrics = {name: value_of(name, readings[name]) for name in names}
    if cost := same_name("cost_usd", readings):
        metrics["cost_usd"] = readings[cost].value
    for constraint in objective.constraints:
        if name := _printed(objective, constraint.metric, readings):
            metrics[constraint.metric] = value_of(name, readings[name], constraint.unit)
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def excerpt(log: str) -> str:
    """Return both ends of the log, for the next agent."""
    text = plain(log).strip()
    left_out = len(text) - _DIAGNOSTICS_HEAD - _DIAGNOSTICS_TAIL
    if left_out <= 0:
        return text
    head, tail = text[:_DIAGNOSTICS_HEAD], text[-_DIAGNOSTICS_TAIL:]
    return f"{head}\n[{left_out} characters left out]\n{tail}"


def fail_if_output_changed(
    history: History, experiment: int, purpose: Purpose, run: Measurement
) -> Measurement:
    """Return `run`, or a failure if its output is not the baseline's.

    The output is each `unchanged_*` metric, or all that a benchmark prints.
    """
    if run.score is None or experiment == BASELINE:
        return run
    is_holdout = purpose == "holdout"
    references = baseline_runs(history, holdout=is_holdout)[:1]
    differences = [
        f"{name} differs"
        for name, is_steady in steadiness(history).items()
        if is_steady and any(run.metrics.get(name) != other.get(name) for other in references)
    ]
    if run.timing and (steady := steady_output(history, holdout=is_holdout)):
        differences += filter(None, [steady.difference(run.timing)])
    if not differences:
        return run
    return Measurement(
        failure=f"{OUTPUT_CHANGED} ({differences[0]})",
        metrics={key: value for key, value in run.metrics.items() if key == "cost_usd"},
        diagnostics=f"{run.diagnostics}\nthe results must stay as they were",
        seconds=run.seconds,
    )


@dataclass(frozen=True)
class SteadyOutput:
    """What a benchmark printed in every run of the baseline."""

    words: int
    checksums: dict[int, int]
    """By their place, those of `Timing.output` that were always the same."""
    share: float
    """The part of the output that they cover."""

    def difference(self, run: Timing) -> str | None:
        """Say how a run's output differs, if it does."""
        if run.words != self.words:
            return f"it has {counted(run.words, 'word')}, not {self.words}"
        place = next((at for at, value in self.checksums.items() if run.output[at] != value), None)
        if place is None:
            return None
        stretch = math.ceil(self.words / len(run.output))
        return f"it differs {'at' if stretch == 1 else 'near'} word {place * stretch + 1}"


def steady_output(history: History, *, holdout: bool = False) -> SteadyOutput | None:
    """Return what a benchmark's output is compared with. None if even its length varies."""
    evaluations = history.evaluations_of.get(BASELINE, [])
    timings = (e.measurement.timing for e in evaluations if (e.purpose == "holdout") == holdout)
    # Two runs at the same moment may spoil each other's output, which must not loosen the check.
    runs = [timing for timing in timings if timing and not timing.shared_core]
    if len({run.words for run in runs}) != 1:
        return None
    columns = enumerate(zip(*(run.output for run in runs), strict=True))
    steady = {place: values[0] for place, values in columns if len(set(values)) == 1}
    return SteadyOutput(runs[0].words, steady, len(steady) / max(1, len(runs[0].output)))


def unreadable_checksum(outcome: EvaluationOutcome, measurement: Measurement) -> str | None:
    """Return an `unchanged_*` name that was printed, but whose whole value is not a metric."""
    metrics = {name.lower() for name in measurement.metrics}
    for name, value in _UNCHANGED_VALUE.findall(outcome.log):
        if name.lower() not in metrics or not _PLAIN_VALUE.fullmatch(value):
            return str(name)
    return None


def steadiness(history: History) -> dict[str, bool]:
    """Say for each `unchanged_*` metric whether all the baseline's runs agree on it."""
    runs = baseline_runs(history)
    names = (name for run in runs[:1] for name in run if name.startswith(UNCHANGED))
    return {name: len({run.get(name) for run in runs}) == 1 for name in names}


def baseline_runs(history: History, *, holdout: bool = False) -> list[dict[str, float]]:
    """Return the metrics of the baseline's scored runs, on the evaluator or on the holdout."""
    return [
        each.measurement.metrics
        for each in history.evaluations_of.get(BASELINE, [])
        if each.measurement.score is not None and (each.purpose == "holdout") == holdout
    ]
