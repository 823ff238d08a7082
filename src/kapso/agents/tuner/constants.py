"""This module describes a constant in a file's text, and reads and spells its values."""

import math
import re
from dataclasses import dataclass
from enum import IntEnum

Value = int | float | str
"""A number, or one of a set of choices as it is spelled in the file."""

_SWITCHES = (("false", "true"), ("no", "yes"), ("off", "on"))
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][\d_]*)")
_FLOAT = re.compile(r"[-+]?(?:\d[\d_]*\.[\d_]*|\.\d[\d_]*|\d[\d_]*(?=[eE]))(?:[eE][-+]?\d+)?")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class Role(IntEnum):
    """How a constant is used. The higher, the likelier that it is meant to be tuned."""

    INLINE = 0
    LOCAL = 2
    ARGUMENT = 3
    SETTING = 4
    NAMED = 5
    DECLARED = 100


@dataclass(frozen=True)
class Bounds:
    """A declared range. With `log`, it is searched on a logarithmic scale."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Constant:
    """A number, boolean or choice that is spelled at `start:end` of a file's text."""

    start: int
    end: int
    name: str
    """Its name, with what it is nested in, as in `optimizer.rate`."""
    value: Value
    role: Role
    choices: tuple[str, ...] = ()
    bounds: Bounds | None = None

    def count_values(self) -> float:
        """Count the values that it can take: infinitely many for a float or a guessed range."""
        if self.bounds and isinstance(self.value, int):
            return float(self.bounds.high - self.bounds.low + 1)
        return float(len(self.choices)) or math.inf


def constant_at(text: str, start: int, end: int, name: str, role: Role) -> Constant | None:
    """Return the decimal number or boolean that is spelled at `start:end`, or None."""
    literal = text[start:end]
    for pair in _SWITCHES:
        for case in (str.lower, str.title, str.upper):
            if literal in (choices := tuple(map(case, pair))):
                return Constant(start, end, name, literal, role, choices)
    number = read_number(literal)
    return None if number is None else Constant(start, end, name, number, role)


def read_number(literal: str) -> int | float | None:
    """Parse a decimal literal. Return None for other text, and for a huge hash or sentinel."""
    digits = literal.replace("_", "")
    if not (_INTEGER.fullmatch(literal) or _FLOAT.fullmatch(literal)) or abs(float(digits)) > 1e15:
        return None
    return int(digits) if _INTEGER.fullmatch(literal) else float(digits)


def spell(value: Value) -> str:
    """Return a value as source text.

    A float always gets a point, without which YAML 1.1 reads `1e-05` as a string.
    """
    literal = str(value)
    return literal.replace("e", ".0e") if type(value) is float and "." not in literal else literal


def words(name: str) -> list[str]:
    """Split a name into words: `maxDepth` and `MAX_DEPTH_2` both give `max` and `depth`."""
    return [word.lower() for word in _WORD.findall(name)]


def own_words(name: str) -> set[str]:
    """Return the words of the last part of a dotted name."""
    return set(words(name.rpartition(".")[2]))


def vocabulary(text: str) -> frozenset[str]:
    """Return the set of the words in `text`."""
    return frozenset(text.split())
