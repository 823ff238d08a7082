"""A model's one part in a lesson: to word new cards, and to say which are the same idea."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from kapso.errors import InputError
from kapso.lessons.analysis import without_boasts
from kapso.lessons.cards import Card
from kapso.lessons.layout import LEARNERS
from kapso.lessons.lesson import Lesson, Wording
from kapso.text import json_object, one_line
from kapso.user_files import read_user_text

_MOST_KNOWN = 20
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?")


def instructions(version: str, bank: Path) -> str:
    """The prompt of that learner: the bank's own, or else a packaged one."""
    folders = (Path(__file__).with_name(LEARNERS), bank / LEARNERS)
    files = {file.stem: file for folder in folders for file in folder.glob("*.md")}
    if version not in files:
        raise InputError(
            f"Unknown learner_version {version!r}. Choose from: {', '.join(sorted(files))}; "
            f"or write its prompt in {folders[1]}."
        )
    return read_user_text(files[version], "learner's prompt")


def wordable(cards: Iterable[Card]) -> list[Card]:
    """A card of values is its figures, so it needs no words."""
    return [card for card in cards if not card.values]


def question(prompt: str, lesson: Lesson, room: int) -> str:
    new, known = wordable(lesson.new.values()), wordable(lesson.known.values())[:_MOST_KNOWN]
    share = max(100, room // (2 * (len(new) + len(known))) - 150)

    def shown(card: Card) -> dict[str, str]:
        return {
            "id": card.id,
            "expects": card.header.expects,
            "title": card.title,
            "text": card.body[:share],
        }

    material = {
        "goal": lesson.trajectory.goal[:600],
        "new": list(map(shown, new)),
        "known": list(map(shown, known)),
    }
    return f"{prompt.strip()}\n\n{json.dumps(material, indent=1, ensure_ascii=False)}"


def read_answer(answer: str, lesson: Lesson, redact: Callable[[str], str]) -> dict[str, Wording]:
    listed = json_object(redact(answer)).get("cards")
    items = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    given = {str(item.get("id")): item for item in items}
    return {
        card.id: Wording(
            _words(item.get("title"), card, 140),
            _words(item.get("claim"), card, 400),
            str(item.get("same_as") or ""),
        )
        for card in wordable(lesson.new.values())
        if (item := given.get(card.id))
    }


def _words(given: object, card: Card, most: int) -> str:
    """Empty unless it is plain text whose every number comes from the card's own code."""
    text = one_line(given, most).lstrip("#`~|- ") if isinstance(given, str) else ""
    honest = set(_NUMBER.findall(text)) <= set(_NUMBER.findall(card.body))
    return text if honest and without_boasts(text) == text else ""
