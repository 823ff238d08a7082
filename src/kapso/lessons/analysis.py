"""Finds, in a trajectory, the comparisons that bear on cards and those that deserve one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import groupby

from kapso.lessons.cards import Card, Expectation, Header, names_touched, spell_values
from kapso.lessons.code_change import CodeChange
from kapso.lessons.effects import Effect, Effects, level
from kapso.lessons.keywords import goal_words, identifiers, slug
from kapso.lessons.ledger import EntryVerdict, LedgerEntry, LinkKind
from kapso.lessons.relevance import MOST_GOAL_WORDS
from kapso.lessons.trajectory import Step, Trajectory, short_hash
from kapso.text import fence, one_line

_SLIPS = ("SyntaxError", "IndentationError", "NameError", "TypeError", "AttributeError")
"""These say that an idea was badly written, not that it is bad."""
_BOAST = re.compile(r"\d ?(?:%|×|x\b|times\b|percent)|\b(?:score|accuracy|loss)\W{1,4}\d", re.I)  # noqa: RUF001
_CLAUSE = re.compile(r"[,;:.] | \(| (?=(?:for|to|by|which|giving|making) )")
_VERDICTS: dict[Expectation, dict[str, EntryVerdict]] = {
    "gain": {"gain": "for", "loss": "against", "flat": "against", "no gain": "against"},
    "dead end": {"gain": "against", "loss": "for", "flat": "for"},
    "fix": {"gain": "for", "loss": "against"},
}


@dataclass(frozen=True)
class Comparison:
    step: Step
    base: Step
    change: CodeChange
    effect: Effect
    is_repair: bool = False

    def entry(self, trajectory: Trajectory, expects: Expectation, link: LinkKind) -> LedgerEntry:
        verdict = _VERDICTS[expects].get(self.effect.outcome, "unclear")
        return LedgerEntry(
            campaign=trajectory.campaign,
            trajectory=trajectory.id,
            experiment=self.step.id,
            base=self.base.id,
            verdict=verdict,
            link=link,
            before=self.effect.before,
            after=self.effect.after,
            margin=self.effect.margin,
            values=self.change.new if link == "matched" and expects != "fix" else {},
        )

    @property
    def size(self) -> float:
        before, after = self.effect.before, self.effect.after
        return 0.0 if before is None or after is None else abs(after - before)


class CampaignAnalysis:
    def __init__(self, trajectory: Trajectory) -> None:
        self.trajectory = trajectory
        self._effects = Effects(trajectory)
        self._steps = steps = trajectory.steps
        self._measured = [s for s in steps.values() if s.id and (s.runs.scores or s.runs.failures)]
        self.changes = [
            self._compare(step, step.base, step.change)
            for step in self._measured
            if step.base in steps and steps[step.base].runs.scores
        ]
        self.tunings = list(self._tunings())
        """The winner's constants, with each unbroken series of changes to them taken as one."""
        self.repairs = [] if self._effects.flaky else list(self._repairs())

    def findings(self) -> Iterator[tuple[Expectation, Comparison]]:
        """What could make a new card, the largest of each kind first."""
        ideas = sorted(
            (each for each in self.changes if each.change.diff and each.step.operator != "prune"),
            key=lambda each: -each.size,
        )
        gains = [*self.tunings, *(each for each in ideas if not each.change.new)]
        yield from (("gain", each) for each in gains if each.effect.outcome == "gain")
        fixes = (each for each in self.repairs if each.effect.outcome == "gain")
        yield from (("fix", each) for each in fixes if each.change.diff)
        mended = {each.base.id for each in self.repairs if each.effect.outcome == "gain"}
        yield from (
            ("dead end", e) for e in ideas if self._is_dead_end(e) and e.step.id not in mended
        )

    def trials(self, card: str) -> Iterator[Comparison]:
        """Values that lose only to code that is already better have not been refuted."""
        for step in self._steps.values():
            if (runs := step.trials.get(card)) and (base := self._steps.get(step.base)):
                effect = self._effects.of(step, base, runs)
                fair = self._effects.of(step, self._steps[0], runs).outcome == effect.outcome
                if fair or effect.outcome == "gain":
                    yield Comparison(step, base, CodeChange(), effect)

    def draft(self, expects: Expectation, found: Comparison) -> Card:
        trajectory, change = self.trajectory, found.change
        objective, values = trajectory.objective, change.new if expects != "fix" else {}
        words = goal_words(trajectory.goal)[:MOST_GOAL_WORDS]
        names = names_touched(change.diff, values)
        error = (found.base if expects == "fix" else found.step).error
        header = Header(
            kind="procedure" if expects == "fix" or (values and expects == "gain") else "insight",
            expects=expects,
            scope=trajectory.scope,
            metric=objective.metric,
            direction=objective.direction,
            goal_words=words,
            code_names=[] if names_touched("", values) else names or _any_names(change.diff),
            error=error or None,
        )
        home = trajectory.home
        mark = short_hash([change.signature(), objective.metric, objective.direction, home], 6)
        lead = "values" if values and expects == "gain" else slug(expects, 8)
        failure = f"It failed: {error}\n\n" if error and expects == "dead end" else ""
        body = failure + ("" if values else fence(change.diff, "diff"))
        return Card(
            f"{lead}-{mark}",
            header,
            _title(expects, found),
            body.strip(),
            (found.entry(trajectory, expects, "matched"),),
        )

    def _compare(self, step: Step, base: int, change: CodeChange) -> Comparison:
        return Comparison(
            step, self._steps[base], change, self._effects.of(step, self._steps[base])
        )

    def _tunings(self) -> Iterator[Comparison]:
        line = (self._steps[id_] for id_ in self.trajectory.lineage)
        for tuned, group in groupby(line, key=lambda step: bool(step.change.new)):
            series = list(group)
            if tuned and (change := reduce(CodeChange.then, (step.change for step in series))).new:
                yield self._compare(series[-1], series[0].base, change)

    def _repairs(self) -> Iterator[Comparison]:
        for step in self._measured:
            if step.repair:
                score = level(step.runs)
                effect = Effect(None, score, None, "loss" if score is None else "gain")
                yield Comparison(step, self._steps[step.parent], step.repair, effect, True)

    def _is_dead_end(self, each: Comparison) -> bool:
        by_chance = each.effect.after is None and self._effects.flaky
        slip = each.step.error.startswith(_SLIPS)
        probe = each.step.operator == "tune"  # one of many guesses, and no idea
        return each.effect.outcome == "loss" and not (by_chance or slip or probe)


def _title(expects: Expectation, found: Comparison) -> str:
    if expects == "fix":
        return f"Get past {found.base.error or 'a failure'}"
    if values := found.change.new:
        named = f"Values for {', '.join(values)}" if expects == "gain" else spell_values(values)
        return one_line(named, 120)
    place = found.change.diff.partition("\n")[0].removeprefix("@@ ")
    return one_line(without_boasts(found.step.summary), 140) or f"A change to {place}"


def without_boasts(summary: str) -> str:
    """Up to the clause in which an agent gives a figure of its own for the gain."""
    if not (boast := _BOAST.search(summary)):
        return summary
    return summary[
        : max((c.start() for c in _CLAUSE.finditer(summary[: boast.start()])), default=0)
    ]


def _any_names(diff: str) -> list[str]:
    """For code with no telling name at all, so that at least its like is recognised."""
    return identifiers("\n".join(line for line in diff.splitlines() if line[:1] in "- "))[:16]
