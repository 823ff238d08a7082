"""Which metric a wish is about."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kapso.evaluation.names import (
    QUALIFIERS,
    SPECIFIC,
    candidates,
    ends_in_metric_word,
    find,
    is_bookkeeping,
    is_metric_word,
    stem,
    usual_direction,
    vocabulary,
    with_abbreviations,
)
from kapso.evaluation.readings import Reading
from kapso.evaluation.wishes import Weight, Wish
from kapso.journal.units import Kind, kind_of

_FILLER = vocabulary(
    "a an the its it our your their this that is are be of to and but with while ideally at in "
    "get gets bring push drive keep keeping make stay stays staying remain remains must should "
    "needs need has have reach reaches achieve hit target goal aim for down up not no never go "
    "drop fall until so we i want something well just strictly always least score value result "
    "which beat better than best "
    "record known previous current baseline comes maintaining subject s t"
)
_PLAIN_UNITS = vocabulary("km miles meters metres units usd dollars db nats bits cycles ops")
_PREPOSITIONS = vocabulary(
    "on in for at or if when by using of across to per as within after from than is so over would "
    "under below above"
)
_NOT_A_METRIC = re.compile(
    r"(?:n|num|max|min|batch|learning|random)_\w+|.{1,2}|python|numpy|torch|pytorch|node|java|cuda|"
    r"version|pandas|scipy|sklearn|gcc|rust"
)
_OVERALL = QUALIFIERS | vocabulary("time second elapsed duration latency clock")
_SPEEDS_UP = re.compile(r"\b(?:speed(?: \w+)? up|accelerate)\b")
_DEFAULT_NAMES = {"duration": "seconds", "rate": "throughput", "size": "memory_mb"}


@dataclass(frozen=True)
class Subject:
    reported: str | None = None
    """The evaluator's name for it."""
    named: bool = False
    """The goal uses that name, and not just a word or a unit of the same kind."""
    term: str = ""
    """The goal's name for it. Empty for a wish about the score, whatever that is."""
    kind: Kind | None = None
    definite: bool = False
    """It is surely a metric, and a different one will not do."""


def subject_of(wish: Wish, readings: Mapping[str, Reading]) -> Subject | None:
    """None when the wish is about no metric, like the number in "files over 10 MB"."""
    amount = wish.amount
    kind = kind_of("", amount.unit) if amount and amount.unit not in ("%", "points") else None
    before, after = _tokens(wish.subject)[-14:], _noun(amount.noun) if amount else []
    if wish.tolerance:
        after = [word for word in after if word not in ("drop", "loss")] or after
    if after and (subject := _mention(after, readings, kind, last=False)):
        return subject[0]
    if kind and before[-1:] == ["in"]:  # "Maximize x in under 5 s" says nothing about x.
        readings = {n: r for n, r in readings.items() if kind_of(n, r.unit) == kind}
    elif not amount and (name := find("_".join(before), readings, loosely=False)):
        return Subject(name, True, name, kind_of(name, readings[name].unit))
    mention = _mention(before, readings, kind, last=amount is not None)
    if amount is None:
        return _aim_subject(wish, before, mention[0] if mention else None, readings)
    if after and not (amount.unit or amount.change) and after[0] not in _PLAIN_UNITS:
        return None
    if mention and not (wish.speed and not mention[0].named):
        adjacent = _FILLER.issuperset(before[mention[1] :])
        if _SPEEDS_UP.search(wish.subject) and not (kind or amount.change):
            return None  # The number is the size of the job, as in "speed up primes below 100".
        arrives = wish.side is None and before[-1:] in (["to"], ["is"], ["of"])
        if arrives:
            return mention[0] if _is_plain(before[mention[1] :]) else None
        attached = adjacent or kind or (wish.firm and wish.side) or amount.change
        return mention[0] if attached else None
    return _unnamed_subject(wish, before, kind, readings)


def _is_plain(between: list[str]) -> bool:
    """False for "accuracy by setting dropout to"."""
    return not any(word == "by" or word.endswith("ing") for word in between)


def _aim_subject(
    wish: Wish, tokens: list[str], mention: Subject | None, readings: Mapping[str, Reading]
) -> Subject:
    if wish.speed and not (mention and mention.named):
        return _speed(readings)
    if mention and mention.kind == "duration" and not mention.reported:
        return replace(mention, reported=find("speedup", readings))
    if mention and not (mention.reported or mention.definite) and wish.side:
        return Subject(term=_phrase(tokens))
    if mention and (mention.reported or wish.side or "_" not in mention.term):
        return mention
    return Subject(term=_phrase(tokens) if wish.side else "")


def _unnamed_subject(
    wish: Wish, before: list[str], kind: Kind | None, readings: Mapping[str, Reading]
) -> Subject | None:
    if kind:
        of_inputs = re.search(r"\b(?:for|on|of|with) (?:\w+ ){0,2}\w+s $", wish.subject)
        demanded = wish.firm or wish.side == ("maximize" if kind == "rate" else "minimize")
        if (of_inputs and not wish.firm) or not (demanded or wish.speed):
            return None
        return _of_kind(kind, _DEFAULT_NAMES[kind], readings)
    if wish.speed and wish.amount and wish.amount.change:
        return _speed(readings)
    rest = [word for word in before if word not in _FILLER]
    if not rest or before[-1] in ("it", "this"):
        return Subject()
    if wish.tolerance or _NOT_A_METRIC.fullmatch(rest[-1]):
        return None
    listed = wish.firm and len(rest) <= 2 and (wish.weight == Weight.GUARD or before[0] == "with")
    term = _phrase([word for word in rest if not re.match(r"(m..imi|reduc|increas|improv)", word)])
    return Subject(term=term, definite=listed and wish.side is not None)


def _mention(
    tokens: list[str], readings: Mapping[str, Reading], kind: Kind | None, *, last: bool
) -> tuple[Subject, int] | None:
    """The first or last metric among the words, and the index after it."""
    spans = list(_spans(tokens, last))
    fitting = {
        name: reading
        for name, reading in readings.items()
        if not is_bookkeeping(name) or (name in tokens and "_" in name)
        if _may_measure(name, kind, reading.unit)
        or not (kind_of(name, reading.unit) or usual_direction(name))
    }
    for start, end in spans:
        term = "_".join(tokens[start:end])
        if tokens[end : end + 1] in (["loss"], ["gap"], ["drop"]) and not last:
            continue
        if name := find(term, fitting, loosely=False):
            return Subject(name, True, term, kind_of(name, fitting[name].unit)), end
        if _is_term(tokens[start:end]) and _may_measure(term, kind):
            longer = ("_".join(tokens[a:b]) for a, b in spans if a <= end - 1 < b)
            exact = next(filter(None, (find(t, fitting, loosely=False) for t in longer)), None)
            return _known_term(term, exact or find(term, fitting), kind, fitting), end
    return None


def _spans(tokens: list[str], last: bool) -> Iterator[tuple[int, int]]:
    """Runs of up to four words, the longest first at each place."""
    for at in reversed(range(len(tokens))) if last else range(len(tokens)):
        for size in (4, 3, 2, 1):
            start, end = (at + 1 - size, at + 1) if last else (at, at + size)
            ends = {tokens[start], tokens[end - 1]} if start >= 0 and end <= len(tokens) else {"a"}
            if not ends & (_FILLER - {"score", "value", "result"}):
                yield start, end


def _is_term(tokens: list[str]) -> bool:
    if len(tokens) == 1 and "_" in tokens[0]:
        return not _NOT_A_METRIC.fullmatch(tokens[0])
    parts = stem("_".join(tokens))
    known = all(is_metric_word(word) or word in QUALIFIERS or word == "train" for word in parts)
    return bool(parts) and known and is_metric_word(parts[-1]) and parts[-1] not in _VERBS


_VERBS = vocabulary("hit map correct win miss second took")


def _may_measure(term: str, kind: Kind | None, unit: str = "") -> bool:
    """False for a function's name in "make count_primes run in under 1 s"."""
    return kind is None or kind_of(term, unit) == kind or (kind == "size" and "size" in stem(term))


def _known_term(
    term: str, name: str | None, kind: Kind | None, readings: Mapping[str, Reading]
) -> Subject:
    kind = kind or kind_of(term)
    percentile = re.search(r"p\d\d", term)
    if name := name or (find(percentile[0], readings) if percentile else None):
        return Subject(name, True, term, kind)
    if kind in _DEFAULT_NAMES and kind and not percentile:
        return _of_kind(kind, term, readings)
    identifier = "_" in term and not ends_in_metric_word(term)
    definite = identifier or bool(kind or SPECIFIC.intersection(stem(term)))
    return Subject(term=term, kind=kind, definite=definite)


def _of_kind(kind: Kind, term: str, readings: Mapping[str, Reading]) -> Subject:
    names = candidates({n: r for n, r in readings.items() if kind_of(n, r.unit) == kind})
    overall = [name for name in names if _OVERALL.issuperset(stem(name))]
    chosen = next((group[0] for group in (names, overall) if len(group) == 1), None)
    return Subject(chosen, False, term, kind, definite=True)


def _speed(readings: Mapping[str, Reading]) -> Subject:
    duration = _of_kind("duration", "seconds", readings)
    if name := find("speedup", readings) or duration.reported:
        return Subject(name, term="seconds", kind=kind_of(name, readings[name].unit))
    rate = _of_kind("rate", "seconds", readings)
    return rate if rate.reported else duration


def _tokens(text: str) -> list[str]:
    """Without the names of files and of functions that are called."""
    tokens = re.findall(r"[\w@\u00b2]+(?:[./][\w]+)*", with_abbreviations(text.replace("-", " ")))
    return [token for token in tokens if not re.search(r"\.[a-z]{1,4}$", token)]


def _noun(text: str) -> list[str]:
    """The words that follow a number, up to the next preposition."""
    tokens = _tokens(text.removeprefix("of ").removeprefix("in ") if text[:3] != "in a" else "")
    ends = (at for at, word in enumerate(tokens) if word in _PREPOSITIONS or word[0].isdigit())
    return tokens[: min(3, next(ends, 3))]


def _phrase(tokens: list[str]) -> str:
    """A metric's name from an object such as "the sum of radii"."""
    text = " ".join(word for word in tokens if word == "of" or word not in _FILLER)
    head, _, tail = text.removeprefix("of ").partition(" of ")
    if head.endswith(("sum", "number", "count")):
        head = f"{head} of {tail.partition(' of ')[0]}"
    return "_".join(re.findall(r"\w+", head)[:4]).removesuffix("_of")
