"""This module decides whether a card bears on a task, and how much."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from kapso.journal.objective import Objective
from kapso.lessons.cards import Card, Scope
from kapso.lessons.keywords import distinctive_names, similarity, subject_words

MOST_GOAL_WORDS = 24
_HALF, _NEARLY_ALL = 0.5, 0.75
"""These are shares of a card's names that the task's code must have."""


@dataclass(frozen=True)
class TaskProfile:
    """What cards are matched against: a task's objective, its goal's words and its scope."""

    objective: Objective
    words: Collection[str]
    scope: Scope

    def shares_aim(self, card: Card) -> bool:
        """Tell whether the card is about the same metric or the same goal."""
        return self._same_metric(card) or self._same_goal(card)

    def relevance(self, card: Card, names: Collection[str]) -> float:
        """Rate the card for a task whose code has `names`. An unrelated card gets 0."""
        present = _share_present(card, names)
        if card.values and present < _HALF:
            return 0.0
        alike = similarity(card.words, self.words)
        declared = bool(self.scope) and (alike > 0 or present >= _HALF or self._same_metric(card))
        related = declared or self._same_code(card, present) or self._same_goal(card)
        return 0.5 + present + alike if related else 0.0

    def may_see_code(self, card: Card, names: Collection[str]) -> bool:
        """Tell whether the agent may be shown the card's code.

        Similar words alone are no reason to show one project's code to another's agent.
        """
        return bool(self.scope) or self._same_code(card, _share_present(card, names))

    def _same_code(self, card: Card, present: float) -> bool:
        ours, theirs = self._subjects(card)
        # Names that any program has cannot outweigh goals that have nothing in common.
        distinctive = distinctive_names(" ".join(card.names)) or not (
            card.header.goal_words or self.words
        )
        enough = _HALF if ours & theirs else _NEARLY_ALL if distinctive else math.inf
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
        return len(ours & theirs) > 1 and similarity(ours, theirs) >= 0.5

    def _subjects(self, card: Card) -> tuple[set[str], set[str]]:
        metric = self.objective.metric
        return subject_words(self.words, metric), subject_words(card.words, metric)


def _share_present(card: Card, names: Collection[str]) -> float:
    return sum(name in names for name in card.names) / (len(card.names) or 1)
