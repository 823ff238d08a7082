"""This module lays a campaign's experiments out as a tree, with one row for each.

The trunk, from the baseline to the best experiment, runs straight down, and other experiments
branch off to the right. `kapso watch --tree` and the report both draw it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kapso.formatting import number, why
from kapso.journal.history import History
from kapso.journal.launch import Outcome
from kapso.journal.records import BASELINE
from kapso.journal.store import Journal
from kapso.text import one_line

_MARKS = {"scored": "○", "failed": "✗", "invalid": "⊘", "duplicate": "·", "unfinished": "…"}
_STYLES = {"failed": "red", "invalid": "yellow", "duplicate": "dim"}


class OutlineRow(NamedTuple):
    """One experiment's row in the outline."""

    id: int
    rails: str
    """The connecting lines to its left, two characters for each lane."""


def leader(journal: Journal) -> int:
    """Return the delivered experiment, or else the best so far."""
    outcome = journal.find(Outcome)
    return outcome.verdict.winner if outcome else journal.history.best


def ancestry(history: History, experiment: int) -> list[int]:
    """Return the experiments from the baseline to `experiment`, both included."""
    return [*history.ancestry(experiment), BASELINE][::-1]


def outline(history: History, best: int) -> Iterator[OutlineRow]:
    """Yield the rows from top to bottom.

    The child with the most descendants stays in its parent's lane, so that thousands of experiments
    need only a few lanes.
    """
    children: dict[int, list[int]] = {id_: [] for id_ in (BASELINE, *history.experiments)}
    sizes = dict.fromkeys(children, 1)
    for id_ in sorted(history.experiments, reverse=True):
        parent = history.experiments[id_].parent
        children[parent].append(id_)
        sizes[parent] += sizes[id_]
    sizes |= dict.fromkeys(ancestry(history, best), len(children) + 1)
    pending = [(BASELINE, "", "")]
    while pending:
        id_, rails, below = pending.pop()
        yield OutlineRow(id_, rails)
        if not (latest_first := children[id_]):
            continue
        if id_ == best:  # The trunk ends here, so every child branches off.
            continued = latest_first[0]
            pending.append((continued, f"{below}╰─", f"{below}  "))
        else:
            continued = max(latest_first, key=sizes.__getitem__)
            pending.append((continued, below, below))
        pending += [
            (each, f"{below}├─", f"{below}│ ") for each in latest_first if each != continued
        ]


def node(history: History, id_: int) -> dict[str, Any]:
    """Return what is known of an experiment or the baseline as JSON data, also if unfinished."""
    plan, work = history.experiments.get(id_), history.submissions.get(id_)
    result = history.results.get(id_)
    return {
        "id": id_,
        "parent": plan.parent if plan else None,
        "status": result.status if result else "unfinished",
        "score": result.score if result else None,
        "summary": work.summary if work else "",
        "reason": why(result) or None if result else None,
    }


def lines(journal: Journal) -> Iterator[tuple[str, str]]:
    """Yield the outline's lines for a terminal, each with its Rich style."""
    history, best = journal.history, leader(journal)
    trunk = set(ancestry(history, best))
    for id_, rails in outline(history, best):
        fields = node(history, id_)
        status, reason = fields["status"], fields["reason"]
        mark = "★" if id_ == best else "●" if id_ in trunk else _MARKS[status]
        outcome = number(fields["score"]) if status == "scored" else status
        description = one_line(fields["summary"] + (f" ({reason})" if reason else ""), 200)
        line = f"{rails}{mark} {id_ or 'baseline'}  {outcome}  {description}".rstrip()
        yield line, "green" if id_ in trunk else _STYLES.get(status, "")
