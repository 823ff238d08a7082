"""This module compares a campaign's experiments, to find evidence for cards and draft new ones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import groupby

from kapso.lessons.cards import (
    Card,
    EntryVerdict,
    Expectation,
    Header,
    LedgerEntry,
    LinkKind,
    format_values,
    names_touched,
)
from kapso.lessons.code_change import CodeChange
from kapso.lessons.effects import Effect, Effects, level
from kapso.lessons.keywords import goal_words, identifiers, slug
from kapso.lessons.relevance import MOST_GOAL_WORDS
from kapso.lessons.trajectory import Step, Trajectory, short_hash
from kapso.text import fence, one_line

_CODING_ERRORS = ("SyntaxError", "IndentationError", "NameError", "TypeError", "AttributeError")
"""These say that an idea was badly written, not that it is bad."""
_CLAIMED_GAIN = re.compile(
    r"\d ?(?:%|\u00d7|x\b|times\b|percent)|\b(?:score|accuracy|loss)\W{1,4}\d", re.I
)
_CLAUSE = re.compile(r"[,;:.] | \(| (?=(?:for|to|by|which|giving|making) )")
_VERDICTS: dict[Expectation, dict[str, EntryVerdict]] = {
    "gain": {"gain": "for", "loss": "against", "flat": "against", "no gain": "against"},
    "dead end": {"gain": "against", "loss": "for", "flat": "for"},
    "fix": {"gain": "for", "loss": "against"},
}
"""By what a card expects, whether each kind of effect counts for it or against it."""


@dataclass(frozen=True)
class Comparison:
    """One change, from `base` to `step`, and what it did to the score."""

    step: Step
    base: Step
    change: CodeChange
    effect: Effect

    def entry(self, trajectory: Trajectory, expects: Expectation, link: LinkKind) -> LedgerEntry:
        """Return this comparison as evidence for a card that `expects` that effect."""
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
        """How far the score moved, in either direction. 0 if either side failed."""
        before, after = self.effect.before, self.effect.after
        return 0.0 if before is None or after is None else abs(after - before)


class CampaignAnalysis:
    """All the comparisons in one trajectory: its `changes`, `tunings` and `repairs`."""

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
        """Yield the comparisons that could make a new card, the largest of each kind first."""
        ideas = sorted(
            (each for each in self.changes if each.change.diff and each.step.operator != "prune"),
            key=lambda each: -each.size,
        )
        gains = [*self.tunings, *(each for each in ideas if not each.change.new)]
        yield from (("gain", each) for each in gains if each.effect.outcome == "gain")
        fixes = (each for each in self.repairs if each.effect.outcome == "gain")
        yield from (("fix", each) for each in fixes if each.change.diff)
        repaired = {each.base.id for each in self.repairs if each.effect.outcome == "gain"}
        dead_ends = (each for each in ideas if self._is_dead_end(each))
        yield from (("dead end", each) for each in dead_ends if each.step.id not in repaired)

    def trials(self, card: str) -> Iterator[Comparison]:
        """Yield the tuner's trials of a card's values.

        A loss is left out unless it is one against the baseline too: values that lose only to code
        that is already better have not been refuted.
        """
        for step in self._steps.values():
            if (runs := step.trials.get(card)) and (base := self._steps.get(step.base)):
                effect = self._effects.of(step, base, runs)
                fair = self._effects.of(step, self._steps[0], runs).outcome == effect.outcome
                if fair or effect.outcome == "gain":
                    yield Comparison(step, base, CodeChange(), effect)

    def draft(self, expects: Expectation, found: Comparison) -> Card:
        """Return a new card for a finding. The same change gets the same id in any campaign."""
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
            code_names=[] if names_touched("", values) else names or _all_names(change.diff),
            error=error or None,
        )
        family = trajectory.family_scope
        mark = short_hash([change.signature(), objective.metric, objective.direction, family], 6)
        lead = "values" if values and expects == "gain" else slug(expects, 8)
        failure = f"It failed: {error}\n\n" if error and expects == "dead end" else ""
        body = failure + ("" if values else fence(change.diff, "diff"))
        ledger = (found.entry(trajectory, expects, "matched"),)
        return Card(f"{lead}-{mark}", header, _title(expects, found), body.strip(), ledger)

    def _compare(self, step: Step, base: int, change: CodeChange) -> Comparison:
        before = self._steps[base]
        return Comparison(step, before, change, self._effects.of(step, before))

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
                yield Comparison(step, self._steps[step.parent], step.repair, effect)

    def _is_dead_end(self, each: Comparison) -> bool:
        by_chance = each.effect.after is None and self._effects.flaky
        miswritten = each.step.error.startswith(_CODING_ERRORS)
        guess = each.step.operator == "tune"  # one of many, and not an idea
        return each.effect.outcome == "loss" and not (by_chance or miswritten or guess)


def _title(expects: Expectation, found: Comparison) -> str:
    if expects == "fix":
        return f"Get past {found.base.error or 'a failure'}"
    if values := found.change.new:
        named = f"Values for {', '.join(values)}" if expects == "gain" else format_values(values)
        return one_line(named, 120)
    place = found.change.diff.partition("\n")[0].removeprefix("@@ ")
    return one_line(without_claimed_gain(found.step.summary), 140) or f"A change to {place}"


def without_claimed_gain(summary: str) -> str:
    """Cut an agent's summary before the clause in which it gives a figure for its gain."""
    if not (claim := _CLAIMED_GAIN.search(summary)):
        return summary
    clauses = [clause.start() for clause in _CLAUSE.finditer(summary[: claim.start()])]
    return summary[: max(clauses, default=0)]


def _all_names(diff: str) -> list[str]:
    """Return every name in the old code, for a diff that has no distinctive one to match by."""
    return identifiers("\n".join(line for line in diff.splitlines() if line[:1] in "- "))[:16]
