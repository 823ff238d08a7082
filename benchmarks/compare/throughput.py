"""Experiments per second in the steady state, from a cold start and with the machine to itself."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.compare.engines import ENGINES, Host
from benchmarks.compare.proposer import Counter
from benchmarks.compare.runs import Run, Terms, running
from benchmarks.compare.server import ModelServer, simulated
from benchmarks.compare.suite import Task

PATIENCE_SECONDS = 60


def measure(
    name: str, task: Task, workers: int, latency: float, seconds: float, work: Path
) -> dict[str, Any]:
    engine, launched = ENGINES[name], time.time()
    round_size = 1 if engine.driver == "with_leeroo" else workers  # It has no workers.
    with (
        ModelServer(simulated(Counter(task, seed=0), latency)) as server,
        Host(engine, work, warm=False) as host,
        running(host, engine, task, server, Terms(workers), 0, work) as run,
    ):
        _await_experiments(run, round_size)
        time.sleep(seconds)
        _await_experiments(run, 2 * round_size)
        finished = run.first_sightings()[1:]
        return {
            "engine": name,
            "task": task.name,
            "workers": workers,
            "latency": latency,
            "seconds": seconds,
            "experiments": len(finished),
            "calls": len(server.answered),
            "rate": steady_rate(finished, round_size),
            "start_up": server.asked[0] - launched if server.asked else None,
            **_memory(run),
            "cpu_percent": run.load(),
            "error": run.error(),
        }


def _await_experiments(run: Run, count: int) -> None:
    give_up = time.time() + PATIENCE_SECONDS
    while len(run.first_sightings()) <= count and time.time() < give_up and run.going(0.2):
        pass


def steady_rate(finished: list[float], workers: int) -> float | None:
    """Workers tend to finish together, so this counts whole rounds, from the end of the first."""
    ends = finished[workers - 1 :: workers]
    ends = ends[2:] if len(ends) > 6 else ends  # the first rounds catch up on a slow start
    return workers * (len(ends) - 1) / (ends[-1] - ends[0]) if len(ends) > 1 else None


def _memory(run: Run) -> dict[str, float]:
    """Megabytes resident in the engine's own process, and in it with all its children."""
    sizes: list[int] = []
    with suppress(psutil.NoSuchProcess):
        engine = psutil.Process(run.pid)
        for process in [engine, *engine.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                sizes.append(process.memory_info().rss)
    return {"engine_mb": sum(sizes[:1]) / 1e6, "tree_mb": sum(sizes) / 1e6}
