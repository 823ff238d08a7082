"""The processes below this one: measuring, pausing and ending them."""

import os
import signal
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from kapso_referee.confine import call

_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE_SECONDS = 30  # A process that is stuck in a driver never dies.


@dataclass
class Load:
    memory: int = 0
    cpu_seconds: float = 0
    running: bool = False


def adopt_orphans() -> None:
    """Keeps detached descendants below this process. Only Linux can."""
    if sys.platform == "linux":
        call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(spared: Collection[int] = ()) -> list[int]:
    """Parents come before their children. The trees of `spared` children are left out."""
    found = [pid for pid in _children(os.getpid()) if pid not in spared]
    for pid in found:
        found += _children(pid)
    return found


def _children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError, psutil.Error):
        if not os.path.exists("/proc/thread-self/children"):
            return [child.pid for child in psutil.Process(pid).children()]
        # Far cheaper than psutil, which reads every process of the machine.
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listing:
                children += map(int, listing.read().split())
    return children


def measure(pids: Iterable[int]) -> Load:
    load = Load()
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            with process.oneshot():
                load.memory += process.memory_info().rss
                load.cpu_seconds += sum(process.cpu_times()[:4])  # with finished children's
                load.running |= process.status() == psutil.STATUS_RUNNING
    return load


def own_memory(pid: int) -> int:
    """Resident bytes, with shared pages divided up and without mapped files. Slow to read."""
    with suppress(OSError), open(f"/proc/{pid}/smaps_rollup") as rollup:
        shares = [line.split()[1] for line in rollup if line.startswith(("Pss_Anon", "Pss_Shmem"))]
        if shares:
            return 1024 * sum(map(int, shares))
    return measure([pid]).memory


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def reap() -> dict[int, int]:
    """The exit status of each child that has finished since the last call."""
    finished = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            finished[child[0]] = os.waitstatus_to_exitcode(child[1])
    return finished


def end(spared: Collection[int] = ()) -> set[int]:
    """Kills descendants until none is left, and returns the children reaped on the way."""
    reaped: set[int] = set()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (pids := descendants(spared)) and time.monotonic() < deadline:
        send(pids, signal.SIGKILL)
        time.sleep(0.001)
        reaped.update(reap())
    return reaped


def watch_children() -> int:
    """A descriptor that becomes readable when a child finishes."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable
