"""These functions list, measure, signal and kill the descendants of the calling process."""

import os
import signal
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from kapso_referee.confine import call

_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 30  # A process that is stuck in a driver never dies.


class Load:
    """The resident bytes and CPU time of some processes, and whether any of them is running."""

    memory = 0
    cpu_seconds = 0.0
    running = False


def adopt_orphans() -> None:
    """Make this process the parent of its orphaned descendants. Only Linux can do that."""
    if sys.platform == "linux":
        call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(spared: Collection[int] = ()) -> list[int]:
    """Return the ids of all descendants, parents first, without the trees of `spared` children."""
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
    """Return the total load of `pids`. Memory that they share is counted once for each."""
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
    """Return a process's resident bytes, with shared pages divided up and mapped files left out.

    This is slower than `measure`.
    """
    with suppress(OSError), open(f"/proc/{pid}/smaps_rollup") as rollup:
        shares = [line.split()[1] for line in rollup if line.startswith(("Pss_Anon", "Pss_Shmem"))]
        if shares:
            return 1024 * sum(map(int, shares))
    return measure([pid]).memory


def send(pids: Iterable[int], number: signal.Signals) -> None:
    """Send a signal to each of `pids` that is still there. A negative id names a process group."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def reap() -> dict[int, int]:
    """Return the exit status of each child that has finished since the last call, by its id."""
    finished = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            finished[child[0]] = os.waitstatus_to_exitcode(child[1])
    return finished


def kill_all(spared: Collection[int] = ()) -> set[int]:
    """Kill all descendants but the trees of `spared`, and return the children that were reaped."""
    reaped: set[int] = set()
    deadline = time.monotonic() + _KILL_SECONDS
    while (pids := descendants(spared)) and time.monotonic() < deadline:
        send(pids, signal.SIGKILL)
        time.sleep(0.001)
        reaped.update(reap())
    return reaped


def sigchld_pipe() -> int:
    """Return a descriptor that becomes readable when a child finishes."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable
