"""The stopwatch accounts for a benchmark's time: on a core, waiting for a core, or asleep.

It runs in the command's monitor. Linux reports the first two for each thread in `schedstat`, until
the thread has been reaped. So the first process is read exactly as it ends, and others are sampled.
"""

import os
import resource
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from kapso.runtime import process_tree
from kapso_referee.confine import call

_ADDR_NO_RANDOMIZE = 0x0040000
_GATE_SECONDS = 30
_FLOOR_SLACK_BYTES = 1 << 20
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg", "/dev/dri/")
_BYTES_IN_MAXRSS = 1 if sys.platform == "darwin" else 1024


class Placement(TypedDict):
    """Where a benchmark runs."""

    core: int | None
    """The only core that it may use. None leaves it all of them."""
    gate: tuple[str, int] | None
    """A named pipe, and the flags with which to open it before the start.

    One of two benchmarks opens it to read and the other to write, so that they start together.
    """
    stall_seconds: float
    """If not 0, it is stopped for so long several times, which changes any time that it prints."""


@dataclass(frozen=True)
class ResourceUse:
    """What a command and all its descendants used."""

    cpu_seconds: float
    main_seconds: float
    """The part of `cpu_seconds` that the main threads of its processes were seen to use."""
    queued_seconds: float
    """How long those threads were ready to run, and waited for a core."""
    peak_memory_mb: float
    has_gpu: bool


class Schedule(NamedTuple):
    """The seconds for which one thread has run, and has waited for a core."""

    running: float = 0.0
    queued: float = 0.0


def schedule_of(pid: int) -> Schedule | None:
    """Return the account of a process's main thread, or None if the system gives none."""
    with suppress(OSError, ValueError), open(f"/proc/{pid}/schedstat", "rb", 0) as file:
        running, queued, _ = file.read().split()
        return Schedule(int(running) / 1e9, int(queued) / 1e9)
    return None


def prepare(placement: Placement) -> list[float]:
    """Set up this process, which is about to become the benchmark. Return `Stopwatch`'s offsets.

    Address randomisation goes off, since it makes each run of a program a few percent faster or
    slower at random. Containers may forbid that, which only leaves more noise.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            call("personality", _ADDR_NO_RANDOMIZE)
        if placement["core"] is not None:
            os.sched_setaffinity(0, {placement["core"]})
    if placement["gate"]:
        signal.alarm(_GATE_SECONDS)  # It ends this process if the other never comes.
        os.close(os.open(*placement["gate"]))
        signal.alarm(0)
    inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _BYTES_IN_MAXRSS
    return [inherited, *(schedule_of(os.getpid()) or Schedule())]


class Stopwatch:
    """The account of one command. `offsets` is what its first process used before it began."""

    def __init__(self, pid: int, offsets: list[float]) -> None:
        # The last process in a mount namespace spends milliseconds on taking it down. This
        # descriptor, which lives as long as the monitor, keeps that out of the command's time.
        with suppress(OSError):
            os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        self._before = Schedule(*offsets[1:])
        self._floor_bytes = offsets[0] + _FLOOR_SLACK_BYTES
        """The system's peak includes the process that became the command. Less must be sampled."""
        self._schedules: dict[int, Schedule] = {}
        self._peak_bytes = 0
        self._has_gpu = False

    def read_clocks(self) -> None:
        """Note how long each process has run and waited. Call this before any is reaped."""
        for pid in process_tree.descendants():
            if schedule := schedule_of(pid):
                self._schedules[pid] = schedule
            if self._peak_bytes < self._floor_bytes:
                self._peak_bytes = max(self._peak_bytes, _high_water_mark(pid))

    def inspect(self, pids: list[int]) -> None:
        """Note the memory that `pids` hold together, and whether one has opened a GPU."""
        if len(pids) > 1:  # The system itself keeps the peak of each single process.
            self._peak_bytes = max(self._peak_bytes, sum(map(process_tree.own_memory, pids)))
        self._has_gpu = self._has_gpu or any(map(_has_opened_gpu, pids))

    def total(self) -> ResourceUse:
        """Return the account, once the whole tree has been reaped. A monitor has no other child."""
        used, seen = resource.getrusage(resource.RUSAGE_CHILDREN), self._schedules.values()
        peak = used.ru_maxrss * _BYTES_IN_MAXRSS
        peak = max(self._peak_bytes, peak) if peak > self._floor_bytes else self._peak_bytes or peak
        return ResourceUse(
            cpu_seconds=max(0, used.ru_utime + used.ru_stime - self._before.running),
            main_seconds=max(0, sum(each.running for each in seen) - self._before.running),
            queued_seconds=max(0, sum(each.queued for each in seen) - self._before.queued),
            peak_memory_mb=peak / 1e6,
            has_gpu=self._has_gpu,
        )


def _high_water_mark(pid: int) -> int:
    """Return the most bytes that a process's present program has held, or 0 if that is unknown."""
    with suppress(OSError, IndexError), open(f"/proc/{pid}/status", "rb", 0) as status:
        return 1024 * int(status.read().partition(b"VmHWM:")[2].split()[0])
    return 0


def _has_opened_gpu(pid: int) -> bool:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        return any(os.readlink(each).startswith(_GPU_DEVICES) for each in descriptors)
    return False
