"""One run of one engine, watched from the model's side and the evaluator's."""

import math
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.compare.drivers.job import Job
from benchmarks.compare.engines import Engine, Host
from benchmarks.compare.server import ModelServer
from benchmarks.compare.suite import Task


@dataclass(frozen=True)
class Terms:
    """What every engine in a comparison is given."""

    workers: int
    seconds: float | None = None
    small_model: bool = False


@dataclass(frozen=True)
class Run:
    folder: Path
    pid: int
    began: float
    idle_before: float

    def load(self) -> float:
        """How busy the whole machine has been since the run began, in percent."""
        capacity = (time.time() - self.began) * (os.cpu_count() or 1)
        return 100 * (1 - (psutil.cpu_times().idle - self.idle_before) / capacity)

    def going(self, pause: float) -> bool:
        time.sleep(pause)
        return psutil.pid_exists(self.pid)

    def evaluations(self) -> list[tuple[float, float]]:
        """Time and score, in order. A failure's score is NaN."""
        lines = (self.folder / "log/scores").read_text().split("\n")[:-1]
        return sorted((float(at), float(score)) for at, score in map(str.split, lines))

    def first_sightings(self) -> list[float]:
        """When each score was first seen."""
        scored = [(at, score) for at, score in self.evaluations() if math.isfinite(score)]
        return sorted({score: at for at, score in reversed(scored)}.values())

    def error(self) -> str | None:
        if psutil.pid_exists(self.pid) or (self.folder / "finished").exists():
            return None
        lines = (self.folder / "engine.log").read_text(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else "It ended without a word."


@contextmanager
def running(
    host: Host, engine: Engine, task: Task, server: ModelServer, terms: Terms, seed: int, work: Path
) -> Iterator[Run]:
    folder = Path(tempfile.mkdtemp(prefix=f"{task.name}-", dir=work))
    task.lay_out(folder)
    job = Job(
        folder=str(folder),
        goal=task.goal,
        maximize=task.maximize,
        url=server.url,
        python=sys.executable,
        seed=seed,
        settings=engine.settings,
        **vars(terms),
    )
    run = Run(folder, began=time.time(), idle_before=psutil.cpu_times().idle, pid=host.start(job))
    try:
        yield run
    finally:
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)


@contextmanager
def work_folder(keep: Path | None) -> Iterator[Path]:
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="compare-", dir=keep)).resolve()
    try:
        yield folder
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
