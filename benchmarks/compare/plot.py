"""Best score against model calls, one panel for each task, as plain SVG."""

import math
from collections.abc import Iterator
from html import escape

from benchmarks.compare.figures import Contest

COLOURS = {
    "kapso": "#d55e00",
    "openevolve": "#0072b2",
    "gepa": "#009e73",
    "greedy": "#cc79a7",
    "sampling": "#777777",
}
COLUMNS, WIDTH, HEIGHT, LEFT, TOP = 3, 230, 140, 60, 50


def plot(tasks: list[Contest], terms: str) -> str:
    parts = [_text(LEFT, 16, f"Median best score, better upwards, against model calls ({terms})")]
    for at, (name, colour) in enumerate(COLOURS.items()):
        parts.append(_text(LEFT + 100 * at, 34, name, f'fill="{colour}" font-weight="bold"'))
    for at, task in enumerate(tasks):
        x, y = LEFT + at % COLUMNS * (WIDTH + LEFT), 70 + at // COLUMNS * (HEIGHT + TOP)
        parts.append(f'<g transform="translate({x} {y})">{"".join(_panel(task))}</g>')
    width = COLUMNS * (WIDTH + LEFT) + 20
    height = 50 + math.ceil(len(tasks) / COLUMNS) * (HEIGHT + TOP)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-size="12" '
        'font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _panel(task: Contest) -> Iterator[str]:
    held_out = " (held out)" if task.rows[0]["held_out"] else ""
    yield _text(0, -6, task.task + held_out, 'font-weight="bold"')
    shown = {n: r for n, r in task.engines.items() if n in COLOURS and math.isfinite(r.score())}
    if not shown:
        return
    most = max(1, *(runs.calls for runs in shown.values()))
    best = max((runs.score() for runs in shown.values()), key=lambda s: abs(s - task.start))
    yield f'<path d="M0 0V{HEIGHT}H{WIDTH}" fill="none" stroke="#999"/>'
    yield _text(-4, 8, f"{best:.4g}", 'text-anchor="end"')
    yield _text(-4, HEIGHT, f"{task.start:.4g}", 'text-anchor="end"')
    yield _text(WIDTH, HEIGHT + 14, f"{most} calls", 'text-anchor="end"')
    for name, runs in shown.items():
        shares = (
            (runs.score(n) - task.start) / (best - task.start or 1) for n in range(runs.calls + 1)
        )
        steps = (
            f"H{WIDTH * calls / most:.1f}V{HEIGHT * (1 - max(0, share)):.1f}"
            for calls, share in enumerate(shares)
        )
        style = f'fill="none" stroke="{COLOURS[name]}" stroke-width="2"'
        yield f'<path d="M0 {HEIGHT}{"".join(steps)}" {style}/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
