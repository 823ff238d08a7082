"""These classes are what `Kapso.learn` and `Kapso.memory` return."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from kapso.formatting import table


@dataclass(frozen=True)
class LessonResult:
    """What learning from one campaign did to the bank."""

    trajectory_id: str
    bank_head_after: str
    """Empty if the lesson was refused by a bank that has no commit yet."""
    cards_created: list[str] = field(default_factory=list)
    cards_updated: list[str] = field(default_factory=list)
    exam_report_path: str | None = None
    lesson_report_path: str | None = None
    admitted: bool = True
    learner_version: str = ""
    already_learned: bool = False
    problems: list[str] = field(default_factory=list)
    """Why it was not admitted."""
    pushed: bool = False
    push_error: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON values."""
        return asdict(self)

    def explain(self) -> str:
        """Return the result as a table for a person to read."""
        admitted = "already in the bank" if self.already_learned else "admitted"
        rows = [
            ("Lesson", f"{self.trajectory_id}: {admitted if self.admitted else 'not admitted'}"),
            *(("Problem", problem) for problem in self.problems),
            ("Created", ", ".join(self.cards_created) or "no cards"),
            ("Updated", ", ".join(self.cards_updated) or "no cards"),
            ("Bank head", self.bank_head_after),
            ("Exam", self.exam_report_path),
            ("Report", self.lesson_report_path),
            ("Push", "done" if self.pushed else self.push_error),
        ]
        return table([(label, value) for label, value in rows if value])


@dataclass(frozen=True)
class MemoryStatus:
    """What Kapso remembers: its knowledge index and its lesson bank."""

    knowledge_index: str | None
    knowledge_enabled: bool
    bank_path: str
    bank_head: str | None
    bank_cards: int | None
    store_trajectories: int | None
    """The last three are None while there is no bank."""

    @classmethod
    def read(cls, kg_index: Path | None, bank: Path) -> Self:
        """Look at the bank, and return its status together with that of the index."""
        head = cards = stored = None
        if (bank / ".git").exists():
            from kapso.lessons.bank import TRAJECTORIES, Bank

            opened = Bank(bank)
            head = opened.head
            cards = len(opened.changed_cards(None, head))
            stored = len(list((bank / TRAJECTORIES).glob("*.json")))
        index = str(kg_index) if kg_index else None
        return cls(index, index is not None, str(bank), head, cards, stored)

    def to_dict(self) -> dict[str, Any]:
        """Return the status as JSON values."""
        return asdict(self)

    def explain(self) -> str:
        """Return the status as a table for a person to read."""
        rows = [("Knowledge", self.knowledge_index or "off: no index is loaded")]
        if self.bank_head is None:
            return table([*rows, ("Lessons", f"none yet in {self.bank_path}")])
        held = f"cards: {self.bank_cards}, stored trajectories: {self.store_trajectories}"
        where = f"{self.bank_path} at {self.bank_head[:12]}"
        return table([*rows, ("Lessons", held), ("Bank", where)])
