"""Compares Kapso with its peers, and writes tables and a plot. See docs/reference/benchmarks.md."""

import argparse
import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.compare import real_model, report, throughput
from benchmarks.compare.engines import ABLATIONS, ENGINES, ROOT, install
from benchmarks.compare.proposer import Proposer
from benchmarks.compare.runs import Terms, work_folder
from benchmarks.compare.search import Search
from benchmarks.compare.server import simulated
from benchmarks.compare.suite import Task, chores, suite

SEARCHERS = ["kapso", "openevolve", "gepa", "greedy", "sampling"]
RACERS = ["kapso-minimal", "openevolve-default", "openevolve-in-process", "gepa", "leeroo-kapso"]
SIMULATED = {"seeds": [0, 1, 2, 3, 4], "workers": 2, "latency": 1.0, "seconds": 20, "parallel": 10}
PARTS: dict[str, dict[str, Any]] = {
    "search": {**SIMULATED, "engines": SEARCHERS, "tasks": ["development", "held-out"]},
    "ablation": {**SIMULATED, "engines": list(ABLATIONS), "tasks": ["development"], "parallel": 8},
    "real": {"engines": SEARCHERS, "tasks": ["sorting", "binpacking"], "seeds": [0], "workers": 1},
    "throughput": {"engines": RACERS, "tasks": list(chores()), "workers": 4, "latency": 0},
    "scale": {
        "engines": ["kapso-minimal"],
        "tasks": ["trivial"],
        "workers": 32,
        "latency": 2,
        "seconds": 40,
    },
}
DEFAULTS = {"seconds": 10, "parallel": 1}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"{', '.join(PARTS)}, install or report (default: all but real)")
    add("--engines", nargs="+", choices=ENGINES, metavar="NAME", help=", ".join(ENGINES))
    add("--tasks", nargs="+", metavar="NAME", help="names of tasks, development or held-out")
    add("--seeds", nargs="+", type=int)
    add("--workers", type=int, help="in each engine")
    add("--latency", type=float, help="of the simulated model, in seconds")
    add("--seconds", type=float, help="of each run")
    add("--parallel", type=int, help="searches at once")
    add("--tsplib", type=Path, help="a folder of .tsp files and optimal.txt; adds the task tsplib")
    add("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="the real model")
    add("--model-url", help="its OpenAI-style server (default: start the embedded runtime)")
    add("--calls", type=int, default=4, help="to the real model in each run")
    add("--output", type=Path, default=ROOT / "benchmarks/results", help="results are added here")
    add("--keep", type=Path, help="keep each run's files and log in this folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*PARTS, "install", "report"}:
        parser.error(f"there is no part named {unknown.pop()}")
    return arguments


def main() -> None:
    arguments = parse()
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    arguments.output.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts or [part for part in PARTS if part != "real"]:
        if part == "report":
            continue
        chosen = {**vars(arguments), **DEFAULTS, **PARTS.get(part, {"engines": ENGINES}), **given}
        options = argparse.Namespace(**chosen)
        for peer in filter(None, (ENGINES[name].peer for name in options.engines)):
            install(peer)
        if part != "install":
            with work_folder(options.keep) as work:
                asyncio.run(_real(options, work)) if part == "real" else _run(part, options, work)
    print(report.write(arguments.output))


def _run(part: str, options: argparse.Namespace, work: Path) -> None:
    if part in ("throughput", "scale"):
        terms = (options.workers, options.latency, options.seconds, work)
        runs = [(name, task) for task in _tasks(options, chores()) for name in options.engines]
        _record(options, (throughput.measure(name, task, *terms) for name, task in runs), part=part)
        return
    search = Search(
        lambda task, seed: simulated(Proposer(task, seed), options.latency),
        Terms(options.workers, options.seconds),
        work,
    )
    label = f"simulated, {options.latency:g} s a call, {options.seconds:g} s a run"
    _compare(search, options, label)


async def _real(options: argparse.Namespace, work: Path) -> None:
    async with real_model.serving(options.model, options.model_url) as (url, key):
        search = Search(
            lambda _, seed: real_model.forwarded(url, options.model, key, seed),
            Terms(options.workers, small_model=True),
            work,
            options.calls,
        )
        label = f"{options.model}, {options.calls} calls a run"
        await asyncio.to_thread(_compare, search, options, label)


def _compare(search: Search, options: argparse.Namespace, label: str) -> None:
    tasks = _tasks(options, suite(options.tsplib))
    results = search.compare(options.engines, tasks, options.seeds, options.parallel)
    _record(options, results, part="search", terms=f"{label}, {options.workers} at once")


def _tasks(options: argparse.Namespace, known: dict[str, Task]) -> list[Task]:
    if unknown := set(options.tasks) - {*known, "development", "held-out"}:
        raise SystemExit(f"There is no task named {unknown.pop()}. Use {', '.join(known)}.")
    groups = {name: "held-out" if task.held_out else "development" for name, task in known.items()}
    return [task for name, task in known.items() if {name, groups[name]} & set(options.tasks)]


def _record(options: argparse.Namespace, results: Iterator[dict[str, Any]], **labels: str) -> None:
    for result in results:
        row = {**labels, **result}
        with (options.output / report.RESULTS).open("a") as file:
            print(json.dumps(row), file=file)
        print(report.progress(row), flush=True)


if __name__ == "__main__":
    main()
