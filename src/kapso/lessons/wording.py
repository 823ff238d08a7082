"""This module asks a model to word new cards, and to say which of them are the same idea.

That is a model's only part in a lesson. All figures and verdicts are computed.
"""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from kapso.errors import InputError
from kapso.lessons.analysis import without_claimed_gain
from kapso.lessons.bank import LEARNERS
from kapso.lessons.cards import Card
from kapso.lessons.lesson import Lesson, Wording
from kapso.text import json_object, one_line
from kapso.user_files import read_user_text

_MOST_KNOWN = 20
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?")


def instructions(version: str, bank: Path) -> str:
    """Return the prompt of a learner version: the bank's own, or else a packaged one."""
    folders = (Path(__file__).with_name(LEARNERS), bank / LEARNERS)
    files = {file.stem: file for folder in folders for file in folder.glob("*.md")}
    if version not in files:
        raise InputError(
            f"Unknown learner_version {version!r}. Choose from: {', '.join(sorted(files))}; "
            f"or write its prompt in {folders[1]}."
        )
    return read_user_text(files[version], "learner's prompt")


def cards_to_word(cards: Iterable[Card]) -> list[Card]:
    """Return the cards that need words. A card of values says all with its figures."""
    return [card for card in cards if not card.values]


def question(prompt: str, lesson: Lesson, room: int) -> str:
    """Return the prompt with the lesson's cards, cut to fit about `room` characters."""
    new, known = (
        cards_to_word(lesson.new.values()),
        cards_to_word(lesson.known.values())[:_MOST_KNOWN],
    )
    share = max(100, room // (2 * (len(new) + len(known))) - 150)

    def shown(card: Card) -> dict[str, str]:
        expects, text = card.header.expects, card.body[:share]
        return {"id": card.id, "expects": expects, "title": card.title, "text": text}

    material = {
        "goal": lesson.trajectory.goal[:600],
        "new": list(map(shown, new)),
        "known": list(map(shown, known)),
    }
    return f"{prompt.strip()}\n\n{json.dumps(material, indent=1, ensure_ascii=False)}"


def read_answer(answer: str, lesson: Lesson, redact: Callable[[str], str]) -> dict[str, Wording]:
    """Return the wording for each new card in a model's answer, without what fails the checks."""
    listed = json_object(redact(answer)).get("cards")
    items = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    given = {str(item.get("id")): item for item in items}
    return {
        card.id: Wording(
            _checked_text(item.get("title"), card, 140),
            _checked_text(item.get("claim"), card, 400),
            str(item.get("same_as") or ""),
        )
        for card in cards_to_word(lesson.new.values())
        if (item := given.get(card.id))
    }


def _checked_text(given: object, card: Card, most: int) -> str:
    """Return `given` as one line, or "" if it has a number that the card's own code lacks."""
    text = one_line(given, most).lstrip("#`~|- ") if isinstance(given, str) else ""
    honest = set(_NUMBER.findall(text)) <= set(_NUMBER.findall(card.body))
    return text if honest and without_claimed_gain(text) == text else ""
