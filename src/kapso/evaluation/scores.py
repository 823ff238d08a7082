"""An evaluator's output, read under the objective."""

import math
from collections.abc import Mapping

from kapso.evaluation.names import SHARES, SPECIFIC, candidates, find, stem, usual_direction
from kapso.evaluation.output import EvaluatorOutput
from kapso.evaluation.readings import SCORE, Reading, plain, read_report
from kapso.journal.objective import Objective
from kapso.journal.records import Measurement
from kapso.journal.units import FRACTION, convert, kind_of, unit_in_name

_DIAGNOSTICS_HEAD, _DIAGNOSTICS_TAIL = 1000, 3000
_MAX_METRICS = 100


def measure(objective: Objective, output: EvaluatorOutput) -> Measurement:
    """A run that failed has no score, and of its metrics only `cost_usd`."""
    readings = read_report(f"{objective.metric}: 1" if objective.pass_fail else output.report)
    name = _score_name(objective, readings, output.primary_metric)
    failure = output.failure or _unreadable(objective.metric, name, readings)
    metrics = _other_metrics(objective, readings)
    if failure or name is None:
        metrics = {name: value for name, value in metrics.items() if name == "cost_usd"}
    else:
        metrics[objective.metric] = value_of(name, readings[name], objective.unit)
    return Measurement(
        score=None if failure else metrics[objective.metric],
        metrics=metrics,
        failure=failure,
        cheated=output.cheated,
        diagnostics=_diagnostics(output.log or output.report),
        seconds=output.seconds,
    )


def unit_of(name: str, reading: Reading) -> str:
    """The unit in which a metric is kept: as printed, except that `93%` is 0.93."""
    return FRACTION if reading.unit == "%" else reading.unit or unit_in_name(name)


def value_of(name: str, reading: Reading, unit: str = "") -> float:
    """The reading in that unit, or else in its own."""
    printed = reading.unit or unit_in_name(name)
    if not printed and unit == FRACTION and SHARES.intersection(stem(name)) and reading.value > 1:
        printed = "%"
    return convert(reading.value, printed, unit or unit_of(name, reading))


def not_reported(metric: str, readings: Mapping[str, Reading]) -> str:
    """Says what the evaluator does report, and how it should print the metric."""
    names = [name for name, reading in readings.items() if not reading.casual]
    reported = ", ".join(names[:20]) + (", ..." if names[20:] else "") or "no metric"
    return (
        f"no {metric} in the evaluator's output, which reports {reported}. Print a line such as "
        f'`{metric}: 0.5` or `{metric}=0.5`, or a JSON object such as {{"{metric}": 0.5}}'
    )


def _score_name(
    objective: Objective, readings: Mapping[str, Reading], primary: str | None
) -> str | None:
    name = find(objective.metric, readings, loosely=not objective.exact_names)
    if name or objective.exact_names:
        return name
    constrained = {find(constraint.metric, readings) for constraint in objective.constraints}
    fitting = [
        name
        for name in candidates(readings)
        if name not in constrained and _could_be(objective, name, readings[name])
    ]
    if len(fitting) == 1:
        return fitting[0]
    return next((name for name in (primary, SCORE) if name in fitting), None)


def _could_be(objective: Objective, name: str, reading: Reading) -> bool:
    """Whether this is the score under a name that the goal did not foresee."""
    kind, wanted = kind_of(name, reading.unit), kind_of(objective.metric, objective.unit)
    if name == SCORE:
        return kind in (None, "share", wanted)
    if wanted not in (None, "share"):
        return kind == wanted
    if SPECIFIC.intersection(stem(objective.metric)) or kind not in (None, "share"):
        return False
    if objective.metric != SCORE and SPECIFIC.intersection(stem(name)):
        return False
    return usual_direction(name) in (None, objective.direction)


def _unreadable(metric: str, name: str | None, readings: Mapping[str, Reading]) -> str | None:
    if name is None:
        return not_reported(metric, readings)
    if problem := readings[name].problem:
        return f"{name}: {problem}"
    # Far from the largest float, so that a change of unit or a variance cannot overflow.
    return None if abs(readings[name].value) < 1e150 else f"the score is not finite ({name})"


def _other_metrics(objective: Objective, readings: Mapping[str, Reading]) -> dict[str, float]:
    names = [name for name, reading in readings.items() if not reading.casual][-_MAX_METRICS:]
    metrics = {name: value_of(name, readings[name]) for name in names}
    if cost := find("cost_usd", readings, loosely=False):
        metrics["cost_usd"] = readings[cost].value
    for constraint in objective.constraints:
        if name := find(constraint.metric, readings, loosely=not objective.exact_names):
            metrics[constraint.metric] = value_of(name, readings[name], constraint.unit)
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _diagnostics(log: str) -> str:
    text = plain(log).strip()
    left_out = len(text) - _DIAGNOSTICS_HEAD - _DIAGNOSTICS_TAIL
    if left_out <= 0:
        return text
    head, tail = text[:_DIAGNOSTICS_HEAD], text[-_DIAGNOSTICS_TAIL:]
    return f"{head}\n[{left_out} characters left out]\n{tail}"
