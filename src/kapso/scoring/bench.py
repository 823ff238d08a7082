"""This module runs `--bench-command`, and measures its time and memory.

A benchmark tool times its own workloads, and its results are read. Any other command is timed here.
"""

import asyncio
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

from kapso.errors import InputError
from kapso.journal.records import WORKLOAD_MEMORY, WORKLOAD_SECONDS, Timing
from kapso.runtime.process import Exit
from kapso.runtime.sandbox import Shell
from kapso.runtime.stopwatch import ResourceUse
from kapso.scoring.evaluator import outcome_of
from kapso.scoring.request import Conditions, EvaluationOutcome, EvaluationRequest
from kapso.scoring.suites import Suite, UnreadableSuite, read_suite
from kapso.workspace.session import ExperimentSession

_MOST_CHECKSUMS = 256
_TOLERANCE = 0.15
"""The share of a run that may be sleep, or the work of helper threads, in a CPU-bound program."""
_ONE_PROGRAM = re.compile(r"[\w./-]+(?: [\w./=,:+@ -]*)?")
"""A command that leaves the shell nothing to do, so that it can take the shell's place."""
_PAGE_BYTES = 4096


async def run_benchmarks(
    runs: Sequence[tuple[EvaluationRequest, Shell]],
) -> list[tuple[Exit, Path]]:
    """Run one benchmark, or two at the same moment, while no other command of ours runs.

    Return how each ended, and a file with all its output.
    """
    runner = runs[0][1].sandbox.runner
    async with runner.exclusively():
        if len(runs) == 1:
            return [await _run(*runs[0], None)]
        os.mkfifo(pipe := runner.scratch_path())
        gates = [(str(pipe), os.O_RDONLY), (str(pipe), os.O_WRONLY)]
        ends = await asyncio.gather(
            *(_run(*run, gate) for run, gate in zip(runs, gates, strict=True))
        )
        pipe.unlink()
        return ends


async def _run(
    request: EvaluationRequest, shell: Shell, gate: tuple[str, int] | None
) -> tuple[Exit, Path]:
    command, conditions = request.spec.command or "", request.conditions
    # Two programs that take turns on a core need twice as long. So may one that is stalled.
    seconds = request.seconds and request.seconds * (
        1 + conditions.shared_core + bool(conditions.stall_seconds)
    )
    stdout = shell.sandbox.runner.scratch_path()
    with stdout.open("wb") as copy:
        ended = await shell.run(
            f"exec {command}" if _ONE_PROGRAM.fullmatch(command) else command,
            env=_variables(conditions.seed) | _asv_path(shell),
            seconds=seconds,
            write=[Path(gate[0])] if gate else [],
            copy_stdout=copy,
            benchmark={
                "core": _core(conditions),
                "gate": gate,
                "stall_seconds": conditions.stall_seconds,
            },
        )
    return ended, stdout


async def read_benchmark(
    ended: Exit, stdout: Path, request: EvaluationRequest, worktree: ExperimentSession
) -> EvaluationOutcome:
    """Turn a run into an outcome whose report holds its metrics, and delete `stdout`."""
    conditions = request.conditions
    outcome = replace(outcome_of("the benchmark", ended), report="")
    try:
        if outcome.failure or ended.use is None:
            return outcome
        written = [
            worktree.path / path for path in worktree.touched().keys() - worktree.build_outputs
        ]
        suite = await asyncio.to_thread(read_suite, stdout, ended.stderr, written, worktree.path)
        if suite:
            return _with_suite(outcome, suite, ended.use)
        words, checksums = await asyncio.to_thread(_checksums, stdout, worktree.path)
    except UnreadableSuite as error:
        if request.calibration:  # The fault is in the user's command, and not in an agent's code.
            raise InputError(str(error)) from None
        return replace(outcome, failure=str(error).rstrip("."))
    finally:
        stdout.unlink()
    use, is_cpu_bound = ended.use, _is_cpu_bound(ended.seconds, ended.use)
    asleep = _seconds_asleep(ended.seconds, use)
    is_noise = conditions.never_sleeps and asleep < _TOLERANCE * use.cpu_seconds
    undisturbed = use.cpu_seconds + (0 if is_noise else asleep)
    timing = Timing(
        clock=conditions.clock or ("cpu" if is_cpu_bound else "elapsed"),
        is_cpu_bound=is_cpu_bound,
        asleep=asleep / max(use.cpu_seconds, 1e-6),
        shared_core=conditions.shared_core,
        is_stalled=bool(conditions.stall_seconds),
        words=words,
        output=checksums,
    )
    report = _report(
        seconds=undisturbed if timing.clock == "cpu" else ended.seconds,
        peak_memory_mb=use.peak_memory_mb,
    )
    # With no colon it is read only when asked for by name, so "faster" still means `seconds`.
    report += f"\ncpu_seconds {use.cpu_seconds:.7g}"
    further = {"cpu_seconds": use.cpu_seconds}
    return replace(outcome, report=report, further_metrics=further, timing=timing)


def _is_cpu_bound(elapsed: float, use: ResourceUse) -> bool:
    """Say whether one thread at a time was running, or ready to run, for nearly all of `elapsed`.

    Only then does CPU time stand for what the user waits for.
    """
    occupied = (use.main_seconds + use.queued_seconds) / elapsed
    has_few_helpers = use.main_seconds >= (1 - _TOLERANCE) * use.cpu_seconds
    return has_few_helpers and abs(occupied - 1) <= _TOLERANCE and not use.has_gpu


def _seconds_asleep(elapsed: float, use: ResourceUse) -> float:
    """Return for how long a CPU-bound run neither ran nor waited for a core.

    The waits of helper threads are not on record, and are taken to be like the main thread's.
    """
    stretch = 1 + use.queued_seconds / max(use.main_seconds, 1e-6)
    helpers = max(0.0, use.cpu_seconds - use.main_seconds)
    return max(0.0, elapsed - use.main_seconds - use.queued_seconds - helpers * stretch)


def _with_suite(outcome: EvaluationOutcome, suite: Suite, use: ResourceUse) -> EvaluationOutcome:
    metrics = {
        "seconds": suite.seconds,
        "peak_memory_mb": suite.memory_mb or {"": use.peak_memory_mb},
    }
    means = {name: geometric_mean(values.values()) for name, values in metrics.items() if values}
    workloads = {WORKLOAD_SECONDS + name: value for name, value in suite.seconds.items()}
    workloads |= {WORKLOAD_MEMORY + name: value for name, value in suite.memory_mb.items()}
    timing = Timing(clock="suite", tool=suite.tool)
    return replace(outcome, report=_report(**means), further_metrics=workloads, timing=timing)


def _report(**metrics: float) -> str:
    return "\n".join(f"{name}: {value:.7g}" for name, value in metrics.items())


def _checksums(file: Path, worktree: Path) -> tuple[int, tuple[int, ...]]:
    """Return how many words the file holds, and a checksum for each of some equal stretches."""

    def words() -> Iterator[bytes]:
        with file.open("rb") as lines:
            for line in lines:  # Each side has a worktree of its own, whose path it may print.
                yield from line.replace(bytes(worktree), b".").split()

    count, remaining = sum(1 for _ in words()), words()
    stretch = math.ceil(count / _MOST_CHECKSUMS)
    stretches = iter(lambda: b" ".join(islice(remaining, stretch)), b"")
    return count, tuple(map(zlib.crc32, stretches))


def _variables(seed: int) -> dict[str, str]:
    """Return variables that give a pair the same luck, and each pair other luck.

    The size of the environment moves the stack, and a fixed place could favour either side.
    """
    return {
        "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", str(seed)),
        "KAPSO_PADDING": "." * (zlib.crc32(str(seed).encode()) % _PAGE_BYTES),
    }


def _asv_path(shell: Shell) -> dict[str, str]:
    """Point asv at the worktree. It drops `PYTHONPATH`, and would time an installed copy."""
    return {"ASV_PYTHONPATH": shell.env.get("PYTHONPATH", "")}


def _core(conditions: Conditions) -> int | None:
    if not conditions.shared_core:
        return None
    cores = sorted(os.sched_getaffinity(0))
    return cores[conditions.seed % len(cores)]
