"""This module writes the two Markdown reports of `learn`.

The exam tells how well the bank foresaw a campaign. The lesson's report tells what the bank gained.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso.files import write_atomically
from kapso.lessons.bank import REPORTS
from kapso.lessons.cards import Card, LedgerEntry, describe_effect
from kapso.lessons.lesson import Lesson
from kapso.lessons.trajectory import Trajectory
from kapso.text import macros

_Rows = list[tuple[Card, LedgerEntry]]


@dataclass(frozen=True)
class Reports:
    """The reports on one trajectory, which stay in the bank's local folder."""

    bank: Path
    trajectory: Trajectory
    learner_version: str

    def existing(self, kind: str) -> str | None:
        """Return the path of the "exam" or "lesson" report, or None if it was not written."""
        return str(file) if (file := self._file(kind)).exists() else None

    def exam(self, lesson: Lesson, head: str | None) -> str:
        """Write the exam's report, and return its path.

        A retired card predicts nothing, so what it would have foreseen counts as lacking.
        """
        rows = [(lesson.known[id_], entry) for id_, entry in lesson.entries.items()]

        def having(verdict: str, *, retired: bool = False) -> _Rows:
            cards = (row for row in rows if (row[0].status == "retired") == retired)
            return [(card, entry) for card, entry in cards if entry.verdict == verdict]

        sections = {
            "Foresaw": having("for"),
            "Got wrong": having("against"),
            "Lacked": [*_latest(lesson.new.values()), *having("for", retired=True)],
            "Could not be told from noise": having("unclear"),
        }
        untested = [id_ for id_ in self.trajectory.served if id_ not in lesson.entries]
        return self._write("exam", head, sections, untested)

    def lesson(
        self, lesson: Lesson, head: str | None, model: str | None, problems: Sequence[str]
    ) -> str:
        """Write the lesson's report, and return its path."""
        sections = {
            "Created": _latest(lesson.new.values()),
            "Updated": _latest(lesson.updated().values()),
        }
        return self._write("lesson", head, model, problems, sections)

    def _write(self, kind: str, head: str | None, *facts: object) -> str:
        macro = getattr(macros("kapso.lessons", "reports.md.j2"), kind)
        text = macro(self.trajectory, head, self.learner_version, *facts, describe_effect)
        write_atomically(self._file(kind), f"{text.strip()}\n")
        return str(self._file(kind))

    def _file(self, kind: str) -> Path:
        return self.bank / REPORTS / f"{self.trajectory.id}.{kind}.md"


def _latest(cards: Iterable[Card]) -> _Rows:
    return [(card, card.ledger[-1]) for card in cards]
