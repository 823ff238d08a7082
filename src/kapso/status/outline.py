"""The experiments as an outline in which the line to the best one runs straight down."""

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


class Place(NamedTuple):
    id: int
    rails: str
    """The lines to its left, two characters for each lane."""


def leader(journal: Journal) -> int:
    """The delivered experiment, or else the best so far."""
    outcome = journal.find(Outcome)
    return outcome.verdict.winner if outcome else journal.history.best


def ancestry(history: History, experiment: int) -> list[int]:
    """From the baseline to this experiment."""
    return [*history.ancestry(experiment), BASELINE][::-1]


def outline(history: History, best: int) -> Iterator[Place]:
    """Each experiment's heaviest child keeps its lane, so thousands need only a few lanes."""
    children: dict[int, list[int]] = {id_: [] for id_ in (BASELINE, *history.experiments)}
    weights = dict.fromkeys(children, 1)
    for id_ in sorted(history.experiments, reverse=True):
        parent = history.experiments[id_].parent
        children[parent].append(id_)
        weights[parent] += weights[id_]
    weights |= dict.fromkeys(ancestry(history, best), len(children) + 1)
    pending = [(BASELINE, "", "")]
    while pending:
        id_, own, below = pending.pop()
        yield Place(id_, own)
        if not (latest_first := children[id_]):
            continue
        if id_ == best:  # its line ends here
            heir = latest_first[0]
            pending.append((heir, f"{below}╰─", f"{below}  "))
        else:
            heir = max(latest_first, key=weights.__getitem__)
            pending.append((heir, below, below))
        pending += [(each, f"{below}├─", f"{below}│ ") for each in latest_first if each != heir]


def node(history: History, id_: int) -> dict[str, Any]:
    """What is known of an experiment, or of the baseline, whether it has ended or not."""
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
    """For a terminal: each line with its style."""
    history, best = journal.history, leader(journal)
    trunk = set(ancestry(history, best))
    for id_, rails in outline(history, best):
        facts = node(history, id_)
        status, reason = facts["status"], facts["reason"]
        mark = "★" if id_ == best else "●" if id_ in trunk else _MARKS[status]
        outcome = number(facts["score"]) if status == "scored" else status
        about = one_line(facts["summary"] + (f" ({reason})" if reason else ""), 200)
        line = f"{rails}{mark} {id_ or 'baseline'}  {outcome}  {about}".rstrip()
        yield line, "green" if id_ in trunk else _STYLES.get(status, "")
