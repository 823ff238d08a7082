"""`ContractReader` reads a launch's goal: by the grammar, else by a model, else from the flags."""

import math
from collections.abc import Iterator
from dataclasses import replace

from kapso.contract import grammar
from kapso.contract.bounds import constraint_for, target_for
from kapso.contract.flags import Flags, named_metrics, parse_constraint, refusal, terms_from_flags
from kapso.contract.model_reading import GoalModel, read_with_model
from kapso.contract.terms import Baseline, Bound, Terms, Unclear
from kapso.errors import AgentFailed, InputError
from kapso.journal.launch import Launch
from kapso.journal.objective import Constraint, Objective, operator_for
from kapso.journal.units import FRACTION, unit_in_name
from kapso.scoring.measurement import UNCHANGED, negative_verdict, unit_of
from kapso.scoring.metric_names import (
    FAULTS,
    candidates,
    is_cost,
    matching_names,
    stem,
    usual_direction,
)
from kapso.scoring.readings import SCORE, is_verdict, read_metrics
from kapso.scoring.request import EvaluationOutcome
from kapso.workspace.edit_rules import EditRules


class ContractReader:
    """Turns a goal into `Terms`, and those into the campaign's `Objective`.

    These are two steps because the terms may be needed to write the evaluator, before there is a
    baseline to count from. Every refusal is an `InputError` that holds the flags to paste.
    """

    def __init__(self, launch: Launch, model: GoalModel | None) -> None:
        """`model` is None if there is none, or if it is too small to be trusted with this."""
        self._launch = launch
        self._model = model

    async def terms(self, baseline: Baseline, frozen: EditRules) -> Terms:
        """Return what the goal asks for. `frozen` knows the files that can never change."""
        goal, flags = self._launch.goal, Flags.of(self._launch, baseline)
        parsed = None
        try:
            parsed = grammar.parse(goal, baseline, flags.metric)
            if baseline.readings is not None:  # A model may know what the grammar leaves open.
                _objective(parsed, flags, baseline)
            return parsed
        except Unclear as reason:
            why = f"{reason}, and there is no capable model to ask"
        if self._model:
            try:
                return await read_with_model(goal, flags, baseline, self._model)
            except (Unclear, AgentFailed) as reason:
                why = str(reason).rstrip(".")
        if terms := parsed or terms_from_flags(goal, flags, baseline, frozen):
            return terms
        raise refusal(why, goal, flags, baseline, frozen)

    def objective(self, terms: Terms, baseline: Baseline, frozen: EditRules) -> Objective:
        """Return the objective: the terms, overridden by the flags, with each bound worked out."""
        flags = Flags.of(self._launch, baseline)
        if both := set(terms.editable) & set(terms.protect):
            raise InputError(f"The goal both allows and forbids changes to {min(both)}. Reword it.")
        try:
            return _objective(terms, flags, baseline)
        except _UnknownScore as reason:
            raise refusal(str(reason), self._launch.goal, flags, baseline, frozen) from None
        except Unclear as reason:
            raise InputError(
                f"The contract cannot be fixed: {reason}. Reword the goal, or give that bound "
                "with --target or --constraint, as a plain number in the evaluator's own unit."
            ) from None


class _UnknownScore(Unclear):
    """The metric or its direction is not known."""


def _objective(terms: Terms, flags: Flags, baseline: Baseline) -> Objective:
    terms = _with_printed_names(terms, baseline)
    name = flags.metric or terms.metric or _only_score(baseline, terms)
    is_same = terms.metric == name
    side = flags.direction or (terms.direction if is_same else None)
    if not (side := side or baseline.usual_direction(name)):
        raise _UnknownScore(f"it does not say whether a higher or a lower {name} is better")
    stated, target = list(terms.constraints), None
    if terms.target and not is_same:
        stated.append(terms.target)
    elif terms.target and flags.target is None:
        if terms.target.side != side:
            raise _UnknownScore(f"its target for {name} does not fit --{side}")
        target = target_for(terms.target, baseline)
    flagged = {bound.metric for bound in flags.constraints}
    bounds = [*flags.constraints, *(bound for bound in stated if bound.metric not in flagged)]
    # Kapso adds constraints of its own, on the metrics of which the user says nothing.
    implied = [*_validity_bounds(baseline)]
    if is_cost(name, baseline.reading(name).unit):
        implied += _quality_bounds(baseline)
    mentioned = {name, *terms.released, *(bound.metric for bound in bounds)}
    bounds += [each for each in implied if each.metric not in mentioned]
    if is_cost(name, baseline.reading(name).unit):
        _refuse_unknown_share(baseline, mentioned | {bound.metric for bound in bounds})
    scales = target and terms.target and terms.target.kind != "change"
    return Objective(
        metric=name,
        direction=side,
        target=target.bound if target else flags.target,
        relative_to=target.relative_to if target and scales else None,
        strict=target is not None and "=" not in target.operator,
        unit=target.unit if target else unit_of(name, baseline.reading(name)),
        constraints=tuple(dict.fromkeys(_constraint(bound, baseline) for bound in bounds)),
        exact_names=baseline.readings is not None,
        editable=() if flags.editable else tuple(terms.editable),
        protect=tuple(terms.protect),
        source=terms.source,
    )


def _constraint(bound: Bound, baseline: Baseline) -> Constraint:
    """Work out the bound, and note its offset so that it can follow the baseline's value."""
    fixed = constraint_for(bound, baseline)
    if bound.kind != "change" or fixed.relative_to is None:
        return fixed
    return fixed.model_copy(update={"offset": fixed.bound - fixed.relative_to})


def _with_printed_names(terms: Terms, baseline: Baseline) -> Terms:
    """Match the names in terms that were read before the evaluator was written."""
    if (readings := baseline.readings) is None:
        return terms

    def printed(name: str) -> str:
        names = [name] if name in readings else matching_names(name, readings)
        if len(names) != 1:
            raise InputError(f"The goal names {name}, but it reports {baseline.reported()}.")
        return names[0]

    return replace(
        terms,
        metric=terms.metric and printed(terms.metric),
        target=terms.target and replace(terms.target, metric=printed(terms.target.metric)),
        constraints=[replace(each, metric=printed(each.metric)) for each in terms.constraints],
    )


def _only_score(baseline: Baseline, terms: Terms) -> str:
    """Return the score for a goal that names none, such as "improve the model"."""
    if baseline.readings is None:
        return SCORE
    names = [baseline.primary] if baseline.primary else candidates(baseline.readings)
    names = [name for name in names if all(name != each.metric for each in terms.constraints)]
    if SCORE in names and not baseline.readings[SCORE].unnamed:
        return SCORE
    if len(names) != 1:
        raise _UnknownScore("it does not say which metric is the score")
    return names[0]


def _validity_bounds(baseline: Baseline) -> Iterator[Bound]:
    """Yield bounds that keep what shows the baseline to be valid, such as `violations: 0`."""
    for name, reading in (baseline.readings or {}).items():
        last = "".join(stem(name)[-1:])
        # A verdict that is true or false needs no constraint, since a false one fails the run.
        says_valid = is_verdict(last) and reading.boolean != is_verdict(name)
        if says_valid and reading.value == 1 and "." not in name:
            yield Bound(name, ">=", 1, "times_baseline")
        elif last in FAULTS and reading.value == 0 and not reading.incidental:
            yield Bound(name, "<=", 1, "times_baseline")


def _quality_bounds(baseline: Baseline) -> Iterator[Bound]:
    """Yield bounds that keep each reported measure of quality at the baseline's value."""
    readings = baseline.readings or {}
    for name in candidates(readings):
        reading = readings[name]
        side = usual_direction(name, reading.unit)
        is_quality = not (is_cost(name, reading.unit) or reading.unnamed or "train" in stem(name))
        if side and is_quality and math.isfinite(reading.value):
            yield Bound(name, operator_for(side), 1, "times_baseline")


def _refuse_unknown_share(baseline: Baseline, covered: set[str]) -> None:
    """Refuse a share, which may measure quality, if its name does not say which way is better."""
    readings = baseline.readings or {}
    for name in candidates(readings):
        reading = readings[name]
        is_share = reading.unit == "%" or (not reading.unit and 0 < reading.value <= 1)
        is_exempt = is_cost(name, reading.unit) or reading.unnamed or reading.boolean
        is_checked = name in covered or name.startswith(UNCHANGED)
        if (
            is_share
            and not (is_exempt or is_checked or "train" in stem(name))
            and not usual_direction(name, reading.unit)
        ):
            raise InputError(
                f"The evaluator reports {name}, and Kapso cannot tell whether it may "
                f"get worse. Pass --constraint '{name} >= baseline' if higher is better, "
                f"--constraint '{name} <= baseline' if lower is, "
                f"or --constraint '{name} >= 0' if it does not matter."
            )


def names_to_print(terms: Terms, launch: Launch) -> list[str]:
    """Return the metrics that an evaluator which is yet to be written must print, score first."""
    name = launch.metric or terms.metric or SCORE
    unit = terms.target.unit if terms.target and not launch.metric else ""
    limits = [
        *(parse_constraint(each, Baseline()) for each in launch.constraint),
        *terms.constraints,
    ]
    wanted = [(name, unit), *((bound.metric, bound.unit) for bound in limits)]
    return list(dict.fromkeys(_with_unit(*each) for each in wanted))


def _with_unit(name: str, unit: str) -> str:
    """Return the name with the unit as its suffix, such as `latency_ms`, unless it needs none."""
    has_unit = unit in ("", "%", FRACTION) or unit_in_name(name)
    return name if has_unit else f"{name}_{unit.replace('/', '_per_').strip('_').lower()}"


def reports_the_score(goal: str, metric: str | None, output: EvaluationOutcome) -> bool:
    """Say whether the evaluator's own text holds the score, and not just the rest of the log."""
    own = read_metrics(output.report)
    if metric:
        return bool(matching_names(metric, own))
    if named_metrics(goal, Baseline(readings=own)):
        return True
    is_in_log = named_metrics(goal, Baseline(readings=read_metrics(output.log[-50_000:])))
    return bool(candidates(own)) and not is_in_log


def failure_of(launch: Launch, output: EvaluationOutcome) -> str | None:
    """Return why a run failed, as far as that is known before the goal has been read."""
    limited = (parse_constraint(text, Baseline()).metric for text in launch.constraint)
    return output.failure or negative_verdict(read_metrics(output.report), launch.metric, *limited)
