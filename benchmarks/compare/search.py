"""The search comparison: each engine's best score against model calls and time."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.compare.engines import ENGINES, Host
from benchmarks.compare.runs import Run, Terms, running
from benchmarks.compare.server import Model, ModelServer
from benchmarks.compare.suite import Task

LAST_EVALUATION_SECONDS = 3
START_GAP_SECONDS = 0.5


@dataclass(frozen=True)
class Search:
    """Runs end at `terms.seconds`, or else after `most_calls`."""

    model: Callable[[Task, int], Model]
    terms: Terms
    work: Path
    most_calls: int | None = None

    def compare(
        self, engines: Sequence[str], tasks: Sequence[Task], seeds: Sequence[int], parallel: int
    ) -> Iterator[dict[str, Any]]:
        """Engines take turns, so that they all meet the same load."""
        with ExitStack() as stack:
            drivers = {ENGINES[name].driver: ENGINES[name] for name in engines}
            hosts = {
                driver: stack.enter_context(Host(engine, self.work, warm=True))
                for driver, engine in drivers.items()
            }
            pool = ThreadPoolExecutor(parallel)
            stack.callback(pool.shutdown, cancel_futures=True)
            futures = []
            for seed, task, name in product(seeds, tasks, engines):
                futures.append(
                    pool.submit(self._run, hosts[ENGINES[name].driver], name, task, seed)
                )
                time.sleep(START_GAP_SECONDS if len(futures) < parallel else 0)
            yield from (future.result() for future in as_completed(futures))

    def _run(self, host: Host, name: str, task: Task, seed: int) -> dict[str, Any]:
        with (
            ModelServer(self.model(task, seed), self.most_calls) as server,
            running(host, ENGINES[name], task, server, self.terms, seed, self.work) as run,
        ):
            while run.going(0.1) and time.time() < self._end(run, server):
                pass
            end = self._end(run, server)
            evaluations = [(at, score) for at, score in run.evaluations() if at <= end]
            return {
                "engine": name,
                "task": task.name,
                "seed": seed,
                "held_out": task.held_out,
                "maximize": task.maximize,
                "best_known": task.best,
                "calls": bisect_right(server.answered, end),
                "kinds": dict(server.kinds),
                "evaluations": len(evaluations),
                "curve": curve(evaluations, server.answered, run.began, maximize=task.maximize),
                "cpu_percent": run.load(),
                "error": run.error(),
            }

    def _end(self, run: Run, server: ModelServer) -> float:
        if self.terms.seconds:
            return run.began + self.terms.seconds
        spent = len(server.answered) == self.most_calls
        return server.answered[-1] + LAST_EVALUATION_SECONDS if spent else math.inf


def curve(
    evaluations: list[tuple[float, float]], answered: list[float], began: float, *, maximize: bool
) -> list[tuple[float, int, float]]:
    """The seconds, the calls answered and the score, at each new best."""
    sign, best, points = (1 if maximize else -1), -math.inf, []
    for at, score in evaluations:
        if sign * score > best:
            best = sign * score
            points.append((round(at - began, 3), bisect_right(answered, at), score))
    return points
