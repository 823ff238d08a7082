"""The tables, in Markdown. A later run replaces an earlier one of the same thing."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean, mean

from benchmarks.compare.figures import Contest, Row, contests
from benchmarks.compare.plot import plot

RESULTS = "results.jsonl"
_IDENTITY = ("part", "terms", "engine", "task", "seed", "workers", "latency")


def write(folder: Path) -> str:
    path = folder / RESULTS
    lines = path.read_text().splitlines() if path.exists() else []
    rows = list({tuple(map(row.get, _IDENTITY)): row for row in map(json.loads, lines)}.values())
    sections: list[str] = []
    searches = [row for row in rows if row["part"] == "search"]
    for number, terms in enumerate(dict.fromkeys(row["terms"] for row in searches), 1):
        chosen = [row for row in searches if row["terms"] == terms]
        (folder / f"search-{number}.svg").write_text(plot(contests(chosen), terms))
        sections += [*_search(terms, chosen), f"![Score against calls](search-{number}.svg)"]
    sections += _throughput([row for row in rows if row["part"] == "throughput"])
    sections += _scale([row for row in rows if row["part"] == "scale"])
    sections += [f"Ended early: {progress(row)}" for row in rows if row["error"]]
    text = "\n\n".join(sections) + "\n"
    (folder / "tables.md").write_text(text)
    return text


def progress(row: Row) -> str:
    if row["part"] == "search":
        best = row["curve"][-1][2] if row["curve"] else None
        work = f"{row['calls']} calls, {row['evaluations']} evaluations"
        outcome = f"seed {row['seed']}, {_cell(best, 5)} after {work}"
    else:
        outcome = f"{_cell(row['rate'])} experiments/s"
    load = f"CPU {row['cpu_percent']:.0f}%"
    return f"{row['engine']} on {row['task']}: {outcome} ({row['error'] or load})"


def _search(terms: str, rows: list[Row]) -> Iterator[str]:
    for held_out, title in enumerate(("Development", "Held-out")):
        if tasks := contests([row for row in rows if row["held_out"] == held_out]):
            engines = sorted({name for task in tasks for name in task.engines})
            yield f"### {title} tasks ({terms})"
            yield _scores(tasks, engines)
            if duels := [task for task in tasks if task.rivals and "kapso" in task.engines]:
                yield _duels(duels)
            yield _summary(tasks, engines)


def _scores(tasks: list[Contest], engines: list[str]) -> str:
    def score(task: Contest, name: str) -> str:
        found = task.engines[name].score() if name in task.engines else math.nan
        return _cell(found if math.isfinite(found) else None, 5)

    heads = [f"{task.task} {'↑' if task.rows[0]['maximize'] else '↓'}" for task in tasks]
    return _table(
        ["Final score", *heads],
        [
            ["start", *(_cell(task.start, 5) for task in tasks)],
            *([name, *(score(task, name) for task in tasks)] for name in engines),
            ["best known", *(_cell(task.rows[0]["best_known"], 5) for task in tasks)],
        ],
    )


def _duels(tasks: list[Contest]) -> str:
    def line(task: Contest) -> list[object]:
        rival, kapso = task.engines[task.rival], task.engines["kapso"]
        seeds = kapso.calls_by_seed(task.target)
        reached = f"{sum(map(math.isfinite, seeds))} of {len(seeds)}"
        calls = [rival.calls, rival.calls_to(task.target), kapso.calls_to(task.target)]
        return [task.task, task.rival, *calls, reached, *task.ratios("kapso")]

    calls = ["Its total calls", "Its calls to its score", "Kapso's calls to that score"]
    ratios = ["Seeds that got there", "Over total", "Over first reached"]
    return _table(["Task", "Best rival", *calls, *ratios], map(line, tasks))


def _summary(tasks: list[Contest], engines: list[str]) -> str:
    def line(name: str) -> list[object]:
        own = [task for task in tasks if name in task.engines]
        rows = [row for task in own for row in task.engines[name].rows]
        work = [mean(row[key] for row in rows) for key in ("calls", "evaluations", "cpu_percent")]
        gap = f"{mean(task.gap_closed(name) for task in own):.1%}"
        duels = [task for task in own if task.rivals]
        ratios = [
            geometric_mean(t.ratios(name)[at] for t in duels) if duels else None for at in (0, 1)
        ]
        reached = f"{sum(task.reached(name) for task in duels)} of {len(duels)}"
        return [name, len(rows), *work, gap, reached, *ratios]

    heads = ["Engine", "Runs", "Calls a run", "Evaluations a run", "Machine busy %", "Gap closed"]
    return _table([*heads, "Tasks reached", "Over total", "Over first reached"], map(line, engines))


def _throughput(rows: list[Row]) -> list[str]:
    def line(row: Row) -> list[object]:
        ours = kapso.get((row["task"], row["workers"], row["latency"]))
        ratio = ours / row["rate"] if ours and row["rate"] else None
        keys = ("task", "engine", "workers", "experiments", "rate")
        return [*(row[key] for key in keys), ratio, row["start_up"], row["tree_mb"]]

    ours = [row for row in rows if row["engine"] == "kapso-minimal"]
    kapso = {(row["task"], row["workers"], row["latency"]): row["rate"] for row in ours}
    heads = ["Evaluator", "Engine", "Workers", "Experiments", "Per second", "Kapso over it"]
    lines = map(line, sorted(rows, key=lambda row: row["task"]))
    table = _table([*heads, "Start-up s", "MB with children"], lines)
    return ["### Throughput (scripted model)", table] if rows else []


def _scale(rows: list[Row]) -> list[str]:
    def line(row: Row) -> list[object]:
        share = f"{(row['rate'] or 0) * row['latency'] / row['workers']:.1%}"
        given = [row[key] for key in ("engine", "workers", "latency", "rate")]
        return [*given, share, row["engine_mb"], row["tree_mb"]]

    heads = ["Engine", "Workers", "Latency s", "Per second", "Of the ideal", "Engine MB"]
    table = _table([*heads, "MB with children"], map(line, rows))
    return ["### Many workers (scripted model)", table] if rows else []


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: object, digits: int = 3) -> str:
    if not isinstance(value, float):
        return "none" if value is None else str(value)
    return "never" if math.isinf(value) else f"{float(f'{value:.{digits}g}'):g}"
