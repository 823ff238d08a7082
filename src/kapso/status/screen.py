"""This module turns a status into text: the screen of `kapso watch`, and the live footer."""

import shlex
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kapso.formatting import change, duration, number
from kapso.journal.status import Gauge, State, Status
from kapso.text import one_line

CURVE_WIDTH, CURVE_HEIGHT, BAR_WIDTH = 48, 4, 20
STATE_STYLES = {
    "running": "bold cyan",
    "done": "bold green",
    "waiting": "bold yellow",
    "stalled": "bold yellow",
    "dead": "bold red",
    "failed": "bold red",
}
_BLOCKS = " ▁▂▃▄▅▆▇█"


class Row(NamedTuple):
    """One line of the screen."""

    label: str
    text: str
    style: str = ""
    """The style of the text, as Rich names it."""


def screen(status: Status, state: State, campaign: Path | None) -> list[Row]:
    """Return the full screen for one operation. `campaign` is its folder, if it has one."""
    folder = shlex.quote(str(campaign or "CAMPAIGN"))
    workers = (f"{name}: {doing}" for name, doing in status.workers.items())
    is_resumable = campaign is not None and state in ("dead", "failed")
    return [
        Row("State", _state(status, state), STATE_STYLES[state]),
        *_rows("", [status.detail], limit=600),
        Row("Operation", one_line(f"{status.operation} {campaign or ''}", 400)),
        *_rows("Goal", [status.goal]),
        *_rows("Objective", [status.objective]),
        *(_scores(status) if status.operation == "evolve" else []),
        *_gauges(status),
        *_rows("Last doing" if state == "dead" else "Working", workers),
        *_requests(status, folder),
        *_rows("Recent", status.recent, "dim"),
        *_rows("To go on", [f"kapso evolve --resume -o {folder}"] if is_resumable else []),
    ]


def summary(status: Status, state: State, name: str) -> Row:
    """Return the single row that stands for an operation in a list of several."""
    scores = [_best_with_change(status), (_verdict(status) or "").partition(". ")[0]]
    parts = [name, *(scores if status.objective else []), one_line(status.goal, 100)]
    return Row(state, one_line(" · ".join(filter(None, parts)), 400))


def footer(status: Status) -> str:
    """Return the text below a running operation's events: phase, score, budgets and workers."""
    used = ", ".join(f"{name} {_used_of_limit(gauge)}" for name, gauge in status.budgets.items())
    facts = "; ".join(
        filter(None, [f"best {_best_and_baseline(status)}" * bool(status.objective), used])
    )
    lines = [f"{status.phase}: {facts}" if facts else status.phase]
    return "\n".join(lines + [f"{name}: {doing}" for name, doing in status.workers.items()])


def _rows(label: str, texts: Iterable[str | None], style: str = "", limit: int = 300) -> list[Row]:
    """Return a row for each text that is not empty, with the label on the first.

    Each text is kept to one line, so that none can pass for a row of its own.
    """
    lines = [one_line(text, limit) for text in texts if text]
    return [Row("" if index else label, line, style) for index, line in enumerate(lines)]


def _state(status: Status, state: State) -> str:
    at = status.stopped_reason or (None if state in ("done", "waiting") else status.phase)
    text = one_line(f"{state} ({at})" if at else state)
    if state in ("dead", "stalled"):
        return f"{text}, last heard from {duration(time.time() - status.heartbeat)} ago"
    return text


def _scores(status: Status) -> list[Row]:
    ended = ", ".join(f"{count} {name}" for name, count in status.outcomes.items())
    return [
        Row("Best", _best_with_change(status), "bold"),
        *_rows("Verdict", [_verdict(status)], limit=600),
        *_curve(status),
        *_rows("Outcomes", [ended]),
    ]


def _verdict(status: Status) -> str | None:
    unsure = status.best_experiment and not status.stopped_reason
    return status.verdict or ("not confirmed yet" if unsure else None)


def _best_and_baseline(status: Status) -> str:
    if not status.best_experiment:
        return f"{number(status.baseline_score)} (the baseline)"
    best, baseline = number(status.best_score), number(status.baseline_score)
    return f"{best} (experiment {status.best_experiment}; baseline {baseline})"


def _best_with_change(status: Status) -> str:
    moved = change(status.baseline_score, status.best_score)
    return ", ".join(filter(None, [_best_and_baseline(status), moved]))


def _curve(status: Status) -> list[Row]:
    """Draw the best score after each experiment as a bar chart, in which better is up."""
    scores = [score for _, score in status.curve]
    if len(set(scores)) < 2:
        return []
    worst, *_, best = sorted(scores, reverse=status.direction == "minimize")
    finished = max(sum(status.outcomes.values()), status.curve[-1][0], 1)
    heights = []
    for column in range(CURVE_WIDTH):
        until = column * (finished + 1) // CURVE_WIDTH if column < CURVE_WIDTH - 1 else finished
        reached = [score for place, score in status.curve if place <= until]
        share = (reached[-1] / 2 - worst / 2) / (best / 2 - worst / 2) if reached else None
        heights.append(0 if share is None else 1 + round(share * (8 * CURVE_HEIGHT - 1)))
    ends = {CURVE_HEIGHT - 1: number(best), 0: number(worst)}
    lines = [
        "".join(_BLOCKS[max(0, min(8, height - 8 * level))] for height in heights)
        + f" {ends.get(level, '')}"
        for level in reversed(range(CURVE_HEIGHT))
    ]
    rows = [Row("" if i else "Progress", line.rstrip(), "green") for i, line in enumerate(lines)]
    return [*rows, Row("", "0" + f"experiment {finished}".rjust(CURVE_WIDTH - 1), "dim")]


def _gauges(status: Status) -> list[Row]:
    """Draw a bar for each budget, or for each count of an operation's progress."""
    label = "Budgets" if status.operation == "evolve" else "Progress"
    texts = {one_line(name, 40): gauge for name, gauge in status.budgets.items()}
    width = max(map(len, texts), default=0)
    lines = [
        f"{name:<{width}}  {_bar(gauge)}{_used_of_limit(gauge)}" for name, gauge in texts.items()
    ]
    return [Row("" if index else label, line) for index, line in enumerate(lines)]


def _bar(gauge: Gauge) -> str:
    if gauge.used is None or not gauge.limit:
        return ""
    filled = round(BAR_WIDTH * max(0, min(1, gauge.used / gauge.limit)))
    return f"{'█' * filled}{'░' * (BAR_WIDTH - filled)} "


def _used_of_limit(gauge: Gauge) -> str:
    used = gauge.used and (round(gauge.used, 2) or float(f"{gauge.used:.1g}"))
    return number(used) if gauge.limit is None else f"{number(used)}/{number(gauge.limit)}"


def _requests(status: Status, folder: str) -> list[Row]:
    """List the agents' open requests, each with the command that answers it."""
    rows = []
    for each in status.requests:
        texts = [f"{each.key}: {each.fix}", f"kapso inbox reply {folder} {each.id} [NOTE]"]
        rows += _rows(f"Request {each.id}", texts, "yellow", limit=600)
    return rows
