"""This module picks the words of a goal, and the names in code, that tell one task from another."""

import re
from collections.abc import Collection
from functools import cache

from kapso.runtime.text_index import GOAL_WORDS

_WORD = re.compile(r"[^\W\d_]{3,40}")
_IDENTIFIER = re.compile(r"\b[^\W\d]\w*")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|e[sd]?|s)$")
_FILE_NAME = re.compile(r"\b\w+\.[a-z]{1,4}\b")
_COMMON_AIMS = """
    speed fast faster quicker slow slower time runtime second millisecond latency memory peak usage
    accuracy loss error rate mean average total performance quality efficient model train training
    test testing pass passing validation held data dataset benchmark bench behaviour behavior
    command output same correct unchanged run python pytest npm cargo main
"""
_COMMON_NAMES = """
    and not for while def class return import from else elif try except finally raise with pass
    lambda yield break continue assert global None True False self cls int float str bool list dict
    set tuple len range print min max sum abs sorted enumerate zip append the this that const let
    var void char double long static struct include define function func new null true false public
    main solve run data result results out value values item items args kwargs key name kapso
    redacted
"""


def goal_words(text: str) -> list[str]:
    """Return the stems of the words in `text`, in order, without filler words and file names."""
    found = _WORD.findall(_FILE_NAME.sub(" ", text[:4000]).lower())
    return list(dict.fromkeys(_ENDING.sub("", word) for word in found if word not in GOAL_WORDS))


def subject_words(words: Collection[str], metric: str) -> set[str]:
    """Return those of a goal's words that say what a project is about, not what is measured."""
    return set(words) - _common_aims(metric)


@cache
def _common_aims(metric: str) -> set[str]:
    return set(goal_words(f"{_COMMON_AIMS} {metric}"))


def identifiers(code: str) -> list[str]:
    """Return each name in `code` once, in order."""
    return list(dict.fromkeys(_IDENTIFIER.findall(code)))


def distinctive_names(code: str) -> list[str]:
    """Return the names in `code`, without those that any program has."""
    common = set(_COMMON_NAMES.split())
    long_enough = (name for name in identifiers(code) if len(name) > 2 or name.isupper())
    return [name for name in long_enough if name not in common and len(name) <= 60]


def similarity(these: Collection[str], those: Collection[str]) -> float:
    """Return how far two sets of words overlap, from 0 to 1 (Dice's coefficient)."""
    return 2 * len(set(these) & set(those)) / (len(these) + len(those) or 1)


def slug(text: str, most: int) -> str:
    """Turn `text` into lower-case words joined by dashes, in at most `most` characters."""
    return "-".join(re.findall(r"[a-z0-9]+", text[:200].lower()))[:most].strip("-")
