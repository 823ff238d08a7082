"""Whether a card bears on a task, and how much."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from kapso.journal.objective import Objective
from kapso.lessons.cards import Card, Scope
from kapso.lessons.keywords import likeness, subject_words, telling_names

MOST_GOAL_WORDS = 24
_HALF, _NEARLY_ALL = 0.5, 0.75
"""Of a card's names, that the code must have."""


@dataclass(frozen=True)
class Subject:
    """A task, as far as cards are concerned."""

    objective: Objective
    words: Collection[str]
    scope: Scope

    def shares_aim(self, card: Card) -> bool:
        return self._same_metric(card) or self._same_goal(card)

    def relevance(self, card: Card, names: Collection[str]) -> float:
        """0 for an unrelated task. `names` are those in its code."""
        present = _share_present(card, names)
        if card.values and present < _HALF:
            return 0.0
        alike = likeness(card.words, self.words)
        declared = bool(self.scope) and (alike > 0 or present >= _HALF or self._same_metric(card))
        related = declared or self._same_code(card, present) or self._same_goal(card)
        return 0.5 + present + alike if related else 0.0

    def may_see_code(self, card: Card, names: Collection[str]) -> bool:
        """Like words alone are no reason to show one project's code to another's agent."""
        return bool(self.scope) or self._same_code(card, _share_present(card, names))

    def _same_code(self, card: Card, present: float) -> bool:
        ours, theirs = self._subjects(card)
        # Names that any program has cannot outweigh goals that have nothing in common.
        telling = telling_names(" ".join(card.names)) or not (card.header.goal_words or self.words)
        enough = _HALF if ours & theirs else _NEARLY_ALL if telling else math.inf
        return present >= enough and self.shares_aim(card)

    def _same_metric(self, card: Card) -> bool:
        metric, direction = card.header.metric, card.header.direction
        named = metric is None or metric.lower() == self.objective.metric.lower()
        return named and direction in (None, self.objective.direction)

    def _same_goal(self, card: Card) -> bool:
        named = (card.header.metric or "").lower() == self.objective.metric.lower()
        if named and not self._same_metric(card):
            return False  # the opposite goal
        if not card.header.goal_words:  # a person's card, which has only its own text to go by
            shared = len(set(card.words) & set(self.words))
            return shared >= max(min(2, len(self.words)), 0.3 * len(self.words), 1)
        ours, theirs = self._subjects(card)
        return len(ours & theirs) > 1 and likeness(ours, theirs) >= 0.5

    def _subjects(self, card: Card) -> tuple[set[str], set[str]]:
        metric = self.objective.metric
        return subject_words(self.words, metric), subject_words(card.words, metric)


def _share_present(card: Card, names: Collection[str]) -> float:
    return sum(name in names for name in card.names) / (len(card.names) or 1)
