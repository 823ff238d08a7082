"""What the other workers have said lately."""

from collections import Counter
from collections.abc import Callable

from kapso.brief.agent_report import LONGEST
from kapso.journal.history import History
from kapso.text import one_line

_LOOK_BACK = 200
_FROM_ONE_AUTHOR = 2


def latest_notes(
    history: History, reader: int, count: int, redact: Callable[[str], str]
) -> list[str]:
    """Newest first. No author can crowd out the others."""
    lines: dict[str, str] = {}
    heard: Counter[int] = Counter()
    for note in reversed(history.notes[-_LOOK_BACK:]):
        heard[note.experiment] += 1
        if note.experiment != reader and heard[note.experiment] <= _FROM_ONE_AUTHOR:
            text = one_line(redact(note.text), LONGEST)
            lines.setdefault(text, f"#{note.experiment}: {text}")
        if len(lines) == count:
            break
    return list(lines.values())
