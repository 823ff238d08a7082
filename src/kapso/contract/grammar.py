"""The grammar reads a goal with no model, if every word of it fits one of a few forms.

It skips nothing: a goal with one word too many is `Unclear`, and goes to a model or is refused. A
goal that it does not take is therefore no reason to extend it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from kapso.contract.bounds import is_met_already, is_share
from kapso.contract.phrases import Phrases
from kapso.contract.terms import Baseline, Bound, BoundKind, Terms, Unclear
from kapso.journal.objective import Comparison, Direction, operator_for
from kapso.journal.units import unit_named
from kapso.scoring.metric_names import candidates, is_cost
from kapso.text import one_line

MAX_CHARACTERS = 1000

_OPERATORS: dict[str, Comparison] = {
    **dict.fromkeys((">=", "\u2265", "at least"), ">="),
    **dict.fromkeys(("<=", "\u2264", "at most"), "<="),
    **dict.fromkeys((">", "above", "over"), ">"),
    **dict.fromkeys(("<", "below", "under"), "<"),
}
_VERBS: dict[str, Direction | None] = {
    **dict.fromkeys(("maximize", "maximise", "increase", "raise"), "maximize"),
    **dict.fromkeys(("minimize", "minimise", "reduce", "lower", "decrease"), "minimize"),
    **dict.fromkeys(("cut", "shorten", "shrink"), "minimize"),
    **dict.fromkeys(("improve", "optimize", "optimise"), None),
}
# The capital words in `_FORMS` stand for these patterns.
_PARTS = {
    "VERB": f"(?P<verb>{'|'.join(_VERBS)})",
    "NAME": "(?P<name>.+?)",
    "CODE": "(?P<code>.+?)",
    "FILES": "(?P<files>.+)",
    "COMPARED": f"(?P<operator>{'|'.join(_OPERATORS)})",
    "AMOUNT": r"(?P<number>-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?) ?(?P<unit>%|[a-z/]*)",
    "FACTOR": r"(?P<number>\d+\.?\d*) ?(?P<unit>x|\u00d7|times|%)",
    "EDIT": "(?:edit|change|modify|touch)",
    "WRITE": "(?:build|write|implement|create|train|fine-tune|fix|mend|repair)",
}
# What `kapso init` puts in a goal. The evaluator that it writes checks both.
_KEEP_BEHAVIOUR = "Keep the code's behaviour and the command's output."
_BETWEEN_CLAUSES = re.compile(
    r"[.!;]+(?: |$)|\n|(?:, |,? (?:and|but|while) )(?!\S+[./]\S*(?:[,.;]? |$)(?![<>]))"
    r"|,? (?=without |with (?!which )|keeping |maintaining |subject to |at the same )"
    r"|,? (?=by (?:changing|editing) )"
)


def parse(goal: str, baseline: Baseline, metric: str | None = None) -> Terms:
    """Read the whole goal, or raise `Unclear`. `metric` is the score, if a flag names it."""
    if len(goal) > MAX_CHARACTERS:
        raise Unclear("it is too long to read without a model")
    try:
        return _GoalParser(baseline, metric).read(_clauses(goal))
    except Unclear as reason:
        with suppress(Unclear):  # A line may end in the middle of a clause.
            return _GoalParser(baseline, metric).read(_clauses(" ".join(goal.split())))
        raise reason from None


def asks_to_write(goal: str) -> bool:
    """Say whether the goal's first word asks to write or mend the code."""
    return bool(re.match(rf"\W*{_PARTS['WRITE']}\b", goal, re.IGNORECASE))


def _clauses(goal: str) -> list[str]:
    """Split the goal into clauses, each of which must fit one form."""
    text = goal.lstrip("\ufeff").replace(_KEEP_BEHAVIOUR, "")
    # A quoted word may be a metric or a file. A quoted command is just the code.
    text = re.sub("`([^`]*)`", lambda quoted: "it" if " " in quoted[1] else quoted[1], text)
    text = re.sub(r"\bw/o\b", "without", re.sub(r"[<>]=?|[\u2264\u2265]", r" \g<0> ", text))
    lines = (" ".join(line.split()) for line in text.splitlines())
    pieces = _BETWEEN_CLAUSES.split("\n".join(lines))
    clauses = (re.sub("(?i)^(?:(?:and|but|while|please) )+", "", piece) for piece in pieces)
    return list(filter(None, clauses))


class _GoalParser:
    """Collects the terms of a goal, one clause at a time.

    The methods that `_FORMS` names each read one kind of clause, given its pattern's named groups.
    An `Unclear` without a message only means that this form does not fit.
    """

    def __init__(self, baseline: Baseline, metric: str | None) -> None:
        self._baseline = baseline
        self._phrases = Phrases(baseline, metric)
        self._terms = Terms()
        self._to_reach: list[Bound] = []
        self._to_keep: list[Bound] = []
        self._maybe_limits: list[Bound] = []
        """The bounds after "with" or "keep", which are the target only if there is no other."""
        self._improves_code = False

    def read(self, clauses: list[str]) -> Terms:
        for clause in clauses:
            self._read_clause(clause)
        return self._finish()

    def _read_clause(self, clause: str) -> None:
        reasons = []
        for pattern, handle in _FORMS:
            if found := pattern.fullmatch(clause):
                parts = {key: text for key, text in found.groupdict().items() if text}
                try:
                    return handle(self, parts)
                except Unclear as reason:
                    reasons.append(str(reason))
        raise Unclear(next(filter(None, reasons), f'it cannot parse "{one_line(clause)}"'))

    def _finish(self) -> Terms:
        """Decide which bound, if any, is the target. The others are constraints."""
        terms, bounds = self._terms, [*self._to_reach, *self._to_keep]
        if terms.metric is None and bounds and not self._improves_code:
            first = bounds[0]
            if not self._to_reach and (first.kind != "absolute" or len(bounds) > 1):
                raise Unclear("it says what to keep, and not what to improve")
            has_others = len(candidates(self._baseline.readings or {})) > 1
            if first in self._maybe_limits and has_others and is_met_already(first, self._baseline):
                raise Unclear(f"its bound on {first.metric} may be a target or a constraint")
            terms.metric, terms.direction, terms.target = first.metric, first.side, first
        elif about_score := [each for each in self._to_reach if each.metric == terms.metric]:
            terms.target, *more = about_score
            terms.direction = terms.direction or terms.target.side
            if more or terms.target.side != terms.direction:
                raise Unclear(f"it says different things of {terms.metric}")
        terms.constraints = [bound for bound in bounds if bound is not terms.target]
        return terms

    def aim(self, parts: dict[str, str]) -> None:
        """Read "minimize the loss of the model", perhaps with "below 0.5" or "by 10%"."""
        verb = parts["verb"].lower()
        side = _VERBS[verb]
        is_explicit = verb.startswith(("maximi", "minimi"))
        name = self._metric(parts, side if is_explicit else None)
        side = side or self._baseline.usual_direction(name)
        target = self._target(name, side, parts) if "number" in parts else None
        self._improve(name, side, target, shrinks=not is_explicit and _VERBS[verb] == "minimize")

    def extreme(self, parts: dict[str, str]) -> None:
        """Read "get the error as low as possible" and "find the highest score"."""
        side: Direction = "minimize" if parts["way"].lower() == "low" else "maximize"
        self._improve(self._phrases.metric(parts["name"], side), side)

    def multiple(self, parts: dict[str, str]) -> None:
        """Read "halve the memory" and "double the throughput"."""
        halves, name = parts["way"].lower() != "double", self._phrases.metric(parts["name"])
        target = Bound(name, "<=" if halves else ">=", 0.5 if halves else 2, "times_baseline")
        self._improve(name, target.side, target, shrinks=halves)

    def less_memory(self, _: dict[str, str]) -> None:
        self._improve(self._phrases.metric("memory"), "minimize", shrinks=True)

    def faster(self, parts: dict[str, str]) -> None:
        """Read "make the parser 2x faster" and "speed it up"."""
        name, side = self._phrases.speed(parts.get("code", "it"))
        kind: BoundKind = "percent_faster" if parts.get("unit") == "%" else "times_faster"
        number = 2 if "twice" in parts else float(parts.get("number", 0))
        self._improve(name, side, Bound(name, operator_for(side), number, kind) if number else None)
        self._terms.task = "make_faster_or_smaller"

    def speed(self, parts: dict[str, str]) -> None:
        """Read "optimize inference speed to < 10 ms" and "get the build under 5 minutes"."""
        name, side = self._phrases.speed(parts.get("code", "it"))
        if "number" in parts and not unit_named(parts.get("unit", "")):
            raise Unclear
        self._improve(name, side, self._target(name, side, parts) if "number" in parts else None)

    def improve_code(self, parts: dict[str, str]) -> None:
        """Read "improve the model", which leaves the score to the evaluator."""
        self._phrases.check_whole_program(parts["code"])
        self._improves_code = True

    def write(self, parts: dict[str, str]) -> None:
        """Read "write a solver" and "make the tests pass"."""
        self._phrases.check_code(parts.get("code", "it"))
        if re.match(r"the \w+est ", parts.get("code", ""), re.IGNORECASE):  # "the fastest parser"
            raise Unclear
        if self._terms.task == "improve":
            self._terms.task = "write_or_mend"

    def bound(self, parts: dict[str, str]) -> None:
        """Read "accuracy above 90%", "reach 92% accuracy" and "keeping p99_ms < 50"."""
        name = self._metric(parts)
        operator = _OPERATORS.get(parts.get("operator", "").lower())
        side = self._baseline.usual_direction(name) or (operator and Bound(name, operator, 0).side)
        bound = self._target(name, side or None, parts)
        if not operator and "to" in parts and is_met_already(bound, self._baseline):
            raise Unclear(f"the baseline's {name} is already beyond {bound.number:g}")
        (self._to_keep if "keep" in parts else self._to_reach).append(bound)
        self._maybe_limits += [bound] if parts.keys() & {"keep", "with"} else []

    def hold(self, parts: dict[str, str]) -> None:
        """Read "without hurting recall or precision" and "without making it slower"."""
        names = [self._phrases.metric(each) for each in parts.get("name", "").split(" or ") if each]
        bounds = [
            Bound(name, operator_for(self._side_of(name)), 1, "times_baseline")
            for name in names or [self._phrases.speed("it")[0]]
        ]
        self._to_keep += bounds

    def allowance(self, parts: dict[str, str]) -> None:
        """Read "with at most 10% more memory"."""
        name = self._phrases.metric(parts["name"])
        if self._side_of(name) != "minimize" or is_share(name, self._baseline.reading(name)):
            raise Unclear
        self._to_keep.append(Bound(name, "<=", float(parts["number"]), "percent_change"))

    def editable(self, parts: dict[str, str]) -> None:
        """Read "only edit model.py" and "by changing the loss in train.py"."""
        self._phrases.check_code(parts.get("code", "it"))
        self._terms.editable += self._phrases.files(parts["files"])

    def protect(self, parts: dict[str, str]) -> None:
        """Read "do not edit data.py" and "without changing config.yaml"."""
        self._terms.protect += self._phrases.files(parts["files"])

    def _improve(
        self, name: str, side: Direction | None, target: Bound | None = None, shrinks: bool = False
    ) -> None:
        """Make `name` the score. `shrinks` is true for verbs such as "reduce" and "halve"."""
        terms = self._terms
        if terms.metric and (terms.metric, terms.direction) != (name, side):
            raise Unclear(f"it asks to improve both {terms.metric} and {name}")
        terms.metric, terms.direction = name, side
        self._to_reach += [target] if target else []
        if shrinks and is_cost(name, self._baseline.reading(name).unit):
            terms.task = "make_faster_or_smaller"

    def _metric(self, parts: dict[str, str], side: Direction | None = None) -> str:
        # In "accuracy for ages over 65", the comparison is not about the metric.
        is_compared = "operator" in parts and "to" not in parts and "first" not in parts
        return self._phrases.metric(parts["name"], side, alone=is_compared)

    def _side_of(self, name: str) -> Direction:
        if not (side := self._baseline.usual_direction(name)):
            raise Unclear(f"it does not say whether a higher or a lower {name} is better")
        return side

    def _target(self, name: str, side: Direction | None, parts: dict[str, str]) -> Bound:
        """Return the clause's number as a bound on `name`, which improves toward `side`."""
        side, unit = side or self._side_of(name), unit_named(parts.get("unit", ""))
        operator = _OPERATORS.get(parts.get("operator", "").lower(), operator_for(side))
        bound = Bound(name, operator, float(parts["number"]), unit=unit)
        # "Accuracy below 0.9" is more likely a complaint than a target.
        if bound.side != side or (parts.get("unit") and not unit):
            raise Unclear
        if "by" not in parts:
            return bound
        if is_share(name, self._baseline.reading(name)):
            raise Unclear(f"a change in {name} may be in percent or in points")
        change = bound.number if side == "maximize" else -bound.number
        return replace(bound, number=change, kind="percent_change" if unit == "%" else "change")


def _form(text: str) -> re.Pattern[str]:
    return re.compile(re.sub("[A-Z]{4,}", lambda part: _PARTS[part[0]], text), re.IGNORECASE)


_GET = "(?:get|bring|reach|achieve|target:?)"
_KEEP = "(?P<keep>keep|keeping|subject to)"
# Each clause is read by the first form that matches it whole and whose method raises no `Unclear`.
_FORMS: list[tuple[re.Pattern[str], Callable[[_GoalParser, dict[str, str]], None]]] = [
    (_form(text), handle)
    for text, handle in [
        ("VERB NAME (?P<to>to )?COMPARED AMOUNT", _GoalParser.aim),
        ("VERB NAME (?:to|(?P<by>by)(?: at least)?) AMOUNT", _GoalParser.aim),
        ("VERB NAME", _GoalParser.aim),
        ("(?:get|make) NAME as (?P<way>low|high) as possible", _GoalParser.extreme),
        ("(?:get|find) the (?P<way>low|high)est NAME", _GoalParser.extreme),
        ("(?P<way>halve|double) NAME", _GoalParser.multiple),
        ("(?P<way>cut) NAME in half", _GoalParser.multiple),
        ("use less memory", _GoalParser.less_memory),
        ("make CODE (?:at least )?(?:FACTOR faster|(?P<twice>twice) as fast)", _GoalParser.faster),
        ("make CODE (?:fast|faster|as fast as possible)", _GoalParser.faster),
        ("speed (?:it up|up CODE)(?: by (?:at least )?FACTOR)?", _GoalParser.faster),
        (
            f"(?:(?:{_GET}|(?P<with>with)|{_KEEP}) )?NAME (?:(?:of|to) )?COMPARED AMOUNT",
            _GoalParser.bound,
        ),
        ("NAME (?P<keep>must (?:be|stay)) COMPARED AMOUNT", _GoalParser.bound),
        (f"{_GET} NAME (?:of|(?P<to>to)) AMOUNT", _GoalParser.bound),
        (f"{_GET} (?P<first>COMPARED )?AMOUNT NAME", _GoalParser.bound),
        ("(?:improve|optimi[sz]e) (?:CODE )?speed(?: to COMPARED AMOUNT)?", _GoalParser.speed),
        ("get CODE COMPARED AMOUNT", _GoalParser.speed),
        ("(?:improve|optimi[sz]e) CODE", _GoalParser.improve_code),
        ("WRITE CODE|make (?:all )?(?:the )?tests pass", _GoalParser.write),
        ("without making it slower|no slower", _GoalParser.hold),
        (
            "(?:without (?:hurting|losing)|maintaining|keep|(?:at|with) the same) NAME",
            _GoalParser.hold,
        ),
        (r"with at most (?P<number>\d+\.?\d*) ?% more NAME", _GoalParser.allowance),
        ("(?:only EDIT|EDIT only) FILES", _GoalParser.editable),
        ("by (?:changing|editing) (?:only |CODE in )?FILES", _GoalParser.editable),
        ("(?:do not|don['\u2019]?t|never) EDIT FILES", _GoalParser.protect),
        ("without (?:editing|changing|modifying|touching) FILES", _GoalParser.protect),
    ]
]
