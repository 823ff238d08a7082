"""Times the reading of long evaluator output: `python benchmarks/long_output.py [MB ...]`."""

import asyncio
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import psutil

from kapso.config import load_config
from kapso.runtime.process import ProcessRunner
from kapso.runtime.redaction import Redactor
from kapso.scoring.long_output import run_and_read
from kapso.scoring.readings import read_metrics

_random = random.Random(0)
_number = _random.random
_WORDS = [f"{a}{b}{c}" for a in "bdklmnst" for b in "aeiou" for c in ("ng", "rt", "m", "sh")]

LOGS: dict[str, Callable[[int], str]] = {
    "training": lambda step: (
        f"2025-03-01 12:{step // 60 % 60:02}:{step % 60:02} INFO epoch {step // 5000} step {step} "
        f"loss={3 * _number():.4f} top1={100 * _number():.2f}% top5={100 * _number():.2f}% "
        f"lr={_number() / 1000:.2e}\n"
    ),
    "JSON lines": lambda step: (
        json.dumps({"step": step, "loss": _number(), "grad_norm": 9 * _number(), "f1": _number()})
        + "\n"
    ),
    "progress bar": lambda step: (
        f"\r\x1b[32m{step % 100:3}%\x1b[0m|{'█' * (step % 100 // 10):10}| {step}/9000000 "
        f"[{step % 60:02}:{step % 59:02}<03:10, {99 * _number():.2f}it/s, loss={_number():.3f}]"
    ),
    "no line alike": lambda step: (
        f"request {_random.getrandbits(64):x}: {' '.join(_random.choices(_WORDS, k=8))}, "
        f"reward={_number():.3f}\n"
    ),
}


def write_log(path: Path, line: Callable[[int], str], megabytes: float) -> None:
    """Write a log that has its score in the middle."""
    steps = count()
    with path.open("wb") as file:
        for share, after in ((0.5, b"\naccuracy: 0.93\n"), (1, b"\n")):
            while file.tell() < share * megabytes * 2**20:
                file.write(line(next(steps)).encode())
            file.write(after)


async def measure(path: Path) -> str:
    async with ProcessRunner(load_config().limits) as runner:
        command = partial(runner.run, ["/bin/cat", path], cwd=path.parent, env={})
        process, started = psutil.Process(), time.monotonic()
        first = peak = process.memory_info().rss
        reading, pause = asyncio.create_task(run_and_read(command, Redactor({}))), 0.0
        while not reading.done():
            before = time.monotonic()
            await asyncio.sleep(0.01)
            pause = max(pause, time.monotonic() - before - 0.01)
            peak = max(peak, process.memory_info().rss)
    score = read_metrics(reading.result().stdout)["accuracy"].value
    return (
        f"score {score}, {time.monotonic() - started:.2f} s, {(peak - first) >> 20} MB more "
        f"memory, event loop held for at most {1000 * pause:.0f} ms"
    )


def main() -> None:
    for megabytes in map(float, sys.argv[1:] or [1, 30, 200]):
        for name, line in LOGS.items():
            with tempfile.TemporaryDirectory() as folder:
                write_log(path := Path(folder, "log"), line, megabytes)
                print(f"{megabytes:g} MB, {name}: {asyncio.run(measure(path))}", flush=True)


if __name__ == "__main__":
    main()
