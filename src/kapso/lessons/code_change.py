"""This module describes a change to code, and tells whether it is the one that a card holds."""

import math
import re
from collections import Counter
from functools import lru_cache
from itertools import pairwise
from typing import Self

from kapso.lessons.cards import Card, Values
from kapso.record import Record

_TOKEN = re.compile(r"\w+(?:\.\d\w*)?|[^\w\s]")
_COMMENT = re.compile(r"(?:^|\s)(?:# |// ).*")
_ALIKE, _CONTAINED, _FEWEST_TO_CONTAIN = 0.6, 0.85, 8
_SAME_VALUE, _SAME_REGION = 0.25, 0.67
"""How far apart two new values may be, as a share of the longer move from the old one."""


class CodeChange(Record):
    """What an experiment changed: the start of its diff, and any constants that it moved."""

    diff: str = ""
    """The first lines of the diff. Each hunk follows a line `@@ path`."""
    old: Values = {}
    new: Values = {}
    """`old` and `new` are empty unless nothing but constants changed."""

    def then(self, later: Self) -> "CodeChange":
        """Combine this change of constants and a later one into one."""
        old, new = later.old | self.old, self.new | later.new
        moved = [name for name in new if new[name] != old[name]]
        return CodeChange(old={n: old[n] for n in moved}, new={n: new[n] for n in moved})

    def signature(self) -> list[str]:
        """Return what stays the same when another campaign makes the same change."""
        moves = (f"{name} {_direction(self.old[name], value)}" for name, value in self.new.items())
        return sorted(moves if self.new else _features(self.diff))

    def matches(self, card: Card) -> bool:
        """Tell whether this is the change that the card describes, or contains it."""
        if card.values:
            close = self._close_to(card.values, _SAME_VALUE)
            return 2 * close > max(len(card.values), len(self.new))
        ours, theirs = _features(self.diff), _features(card.diff)
        shared = len(ours & theirs)
        contains = shared >= max(_FEWEST_TO_CONTAIN, _CONTAINED * len(theirs))
        return contains or shared > _ALIKE * len(ours | theirs)

    def is_near(self, values: Values) -> bool:
        """Tell whether half of those constants moved the same way, and about as far."""
        return 2 * self._close_to(values, _SAME_REGION) >= len(values) > 0

    def _close_to(self, values: Values, share: float) -> int:
        """Count the constants that ended close to `values`, within `share` of their move."""
        both = self.new.keys() & values.keys()
        return sum(_close(self.old[name], self.new[name], values[name], share) for name in both)


def _direction(old: float | str, new: float | str) -> object:
    return new if isinstance(old, str) or isinstance(new, str) else new > old


def _close(old: float | str, ours: float | str, theirs: float | str, share: float) -> bool:
    if isinstance(old, str) or isinstance(ours, str) or isinstance(theirs, str):
        return str(ours).lower() == str(theirs).lower()
    if min(old, ours, theirs) > 0:
        old, ours, theirs = map(math.log, (old, ours, theirs))
    return abs(ours - theirs) <= share * max(abs(ours - old), abs(theirs - old))


@lru_cache(maxsize=4096)
def _features(diff: str) -> frozenset[str]:
    """Return the pairs of neighbouring tokens that come and go, whatever layout and comments."""
    balance: Counter[tuple[str, str]] = Counter()
    for line in diff.splitlines():
        if line.startswith(("+", "-")) and not line.startswith(("+++ ", "--- ")):
            tokens = _TOKEN.findall(_COMMENT.sub("", line[1:]))
            for pair in pairwise(["", *tokens, ""] if tokens else []):
                balance[pair] += 1 if line[0] == "+" else -1
    return frozenset(f"{'+' if n > 0 else '-'}{a} {b}" for (a, b), n in balance.items() if n)
