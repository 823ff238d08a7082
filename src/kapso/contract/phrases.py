"""`Phrases` reads the open slots of the grammar's forms: names of metrics, of code and of files."""

import re

from kapso.contract.terms import Baseline, Unclear
from kapso.journal.objective import Direction
from kapso.journal.units import kind_of, unit_named
from kapso.scoring.metric_names import (
    QUALIFIERS,
    candidates,
    matching_names,
    meaning,
    stem,
    usual_direction,
    vocabulary,
)
from kapso.scoring.readings import SCORE

_ARTICLES = vocabulary("the a an this these my our its")
_LINK = re.compile(" (?:of|in|on|for|that|with which) ", re.IGNORECASE)
_FUNCTION_WORDS = vocabulary(
    "of in on for that which and or but nor not no never none only just alone except unless if "
    "when while so as than then with without within to by at from into under over above below "
    "between per via vs up down is are be was were must should may can cannot will shall do does "
    "dont all any each every same more less most least fewer half twice keep keeping use using "
    "leave leaving"
)
"""Words that can start a condition. English has few of them, and no name of code needs one."""
_COMPARING = vocabulary(
    "maximize maximise minimize minimise reduce increase improve "
    "fast faster slow slower small smaller big bigger large larger better worse"
)
_WHOLE_PROGRAMS = vocabulary(
    "it code program result model solution solver algorithm heuristic classifier"
)
_SPLITS = vocabulary("val test")
_WORD = re.compile(r"[a-z_][\w./@-]*(?:\(\))?", re.IGNORECASE | re.ASCII)
_MAX_WORDS = 4


class Phrases:
    """The meaning of a goal's phrases, given what the baseline reported and which files it has.

    Each method returns what a phrase surely means, or raises `Unclear`.
    """

    def __init__(self, baseline: Baseline, score: str | None) -> None:
        """`score` is the metric that a flag names, which settles a choice between several."""
        self._baseline = baseline
        self._readings = baseline.readings or {}
        self._score = score

    def metric(self, phrase: str, side: Direction | None = None, *, alone: bool = False) -> str:
        """Return the metric in "the test accuracy of the model", as the evaluator prints it.

        `side` is given where the goal says "maximize" or "minimize" of the phrase. With `alone`,
        no code may be named after the metric.
        """
        links = [] if alone else _LINK.finditer(phrase)
        splits = [(phrase[: at.start()], phrase[at.end() :]) for at in links]
        for wanted, code in [(phrase, "it"), *reversed(splits)]:
            if names := self._printed(" ".join(_without_article(wanted))):
                name = self._only(names, wanted)
                self.check_code(code, name)
                return name
        wanted, code = splits[0] if splits else (phrase, "it")
        self.check_code(code)
        return self._unprinted(_without_article(wanted), side)

    def speed(self, code: str) -> tuple[str, Direction]:
        """Return the one time or rate that the evaluator reports, and the way to faster."""
        kinds = {name: kind_of(name, self._readings[name].unit) for name in self._scores()}
        if self._baseline.readings is None:
            kinds = {(name := self._score or "seconds"): kind_of(name)}
        timed = [name for name, kind in kinds.items() if kind in ("duration", "rate")]
        if not timed:
            self.check_code(code)
            raise Unclear("it asks for speed, and the score is not known to be a time or a rate")
        name = self._only(timed, "speed")
        self.check_code(code, name)
        if not (self._baseline.usual_direction(name) or name == self._score):
            raise Unclear(f"it is not clear whether a higher or a lower {name} is faster")
        if kinds[name] == "duration" and name != self._score and _times_other_code(name, code):
            raise Unclear(f'{name} may not be the time of "{code}"')
        return name, "maximize" if kinds[name] == "rate" else "minimize"

    def files(self, phrase: str) -> list[str]:
        """Return a glob for each of the files in "a.py, b.py and src/"."""
        paths = re.split(",? (?:and|or) |, ", phrase)
        if any(" " in path for path in paths):
            raise Unclear
        return [self._baseline.glob_for(path) for path in paths]

    def check_whole_program(self, code: str) -> None:
        """Accept "the model", whose score is meant, but not "the fairness", which is a metric."""
        self.check_code(code)
        last = code.split()[-1].lower()
        is_named = self._score or self._baseline.primary
        if not (is_named or last in _WHOLE_PROGRAMS or code in self._baseline.files):
            raise Unclear

    def check_code(self, code: str, metric: str = "") -> None:
        """Accept only a phrase that must name code or its input: "the parser in json.py".

        Such a phrase is a chain of short noun phrases, with no word that could bring in a condition
        or a metric other than `metric`.
        """
        code = re.sub(r" for n [<>]=? \d+$", " for n", code)  # the size of the input
        own = meaning(metric)
        taken = {word for name in self._scores(every=True) for word in meaning(name)}
        taken = (taken | _SPLITS if own & _SPLITS else taken) - own
        for place, phrase in enumerate(_LINK.split(code)):
            words = _without_article(phrase)
            if place and len(words) > 1 and words[0].isdigit():
                del words[0]  # "on 510 contracts"
            if re.search(r"\.[a-z]\w* (?!\w+s$)", phrase):  # only a verb may follow a file
                raise Unclear
            if not _is_noun_phrase(words):
                raise Unclear
            plain = [word for word in words if word.isalpha() and not meaning(word) <= own]
            if any(meaning(word) & taken or _is_quantity(word) for word in plain):
                raise Unclear
            if any(self._printed(word) not in ([], [metric]) for word in words):
                raise Unclear

    def _scores(self, every: bool = False) -> list[str]:
        """Return the metrics that could be the score.

        `every` ignores the evaluator's own choice.
        """
        if self._baseline.primary and not (every or self._score):
            return [self._baseline.primary]
        return candidates(self._readings)

    def _printed(self, wanted: str) -> list[str]:
        """Return the printed names that `wanted` may mean."""
        if self._score and set(stem(wanted)) == set(stem(self._score)):
            return [self._score]
        return matching_names(wanted, self._readings)

    def _only(self, names: list[str], wanted: str) -> str:
        """Return the one of `names` that is meant, or raise `Unclear`."""
        if self._score in names:
            return self._score
        if names[1:]:
            raise Unclear(f'"{wanted}" could be {" or ".join(names[:10])}')
        return names[0]

    def _unprinted(self, words: list[str], side: Direction | None) -> str:
        """Return the metric for a name that the evaluator has not printed."""
        name = "_".join(words).lower()
        if not _is_noun_phrase(words):
            raise Unclear
        if not (side or "_" in words[-1] or _is_quantity(words[-1])) or "speed" in words:
            raise Unclear
        if self._baseline.readings is None:
            if not (side or QUALIFIERS.issuperset(stem(" ".join(words[:-1])))):
                raise Unclear  # "We need accuracy" is no name, and nothing printed could show that.
            return name
        if self._scores(every=True) == [SCORE]:
            has_no_name = self._readings[SCORE].unnamed or self._baseline.primary
            if has_no_name or (side or usual_direction(name)) == "maximize":
                return SCORE
        raise Unclear(f"{name} is not reported")


def _times_other_code(metric: str, code: str) -> bool:
    """Say whether the two name different things, as `train_seconds` and "inference" do."""
    timed = {word for word in meaning(metric) - QUALIFIERS if not _is_quantity(word)}
    named = {word for word in _without_article(code) if word.isalpha()} - _WHOLE_PROGRAMS
    stems = {word[:4] for each in named for word in stem(each)}
    return bool(timed and named) and stems.isdisjoint(word[:4] for word in timed)


def _without_article(phrase: str) -> list[str]:
    words = phrase.split()
    return words[1:] if words[1:] and words[0].lower() in _ARTICLES else words


def _is_noun_phrase(words: list[str]) -> bool:
    """Say whether these are a few words, of which none could start a condition or a comparison."""
    reserved = _FUNCTION_WORDS | _COMPARING | _ARTICLES
    are_plain = all(_WORD.fullmatch(word) and word.lower() not in reserved for word in words)
    return are_plain and 0 < len(words) <= _MAX_WORDS


def _is_quantity(word: str) -> bool:
    return bool(usual_direction(word) or unit_named(word))
