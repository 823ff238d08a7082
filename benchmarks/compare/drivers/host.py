"""Imports one engine, then forks a run of it for each job on stdin and prints the process's id.

A comparison has hundreds of short runs, and imports would take most of their processor time.
"""

import importlib
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from benchmarks.compare.drivers.job import Job


def main(driver: str, *preloads: str) -> None:
    run = importlib.import_module(f"benchmarks.compare.drivers.{driver}").run
    for name in preloads:
        importlib.import_module(name)
    children: set[int] = set()
    signal.signal(signal.SIGCHLD, lambda *_: _reap(children))
    print("ready", flush=True)
    for line in sys.stdin:
        if not (child := os.fork()):
            _become(run, Job(**json.loads(line)))
            return
        children.add(child)
        print(child, flush=True)
    # The engines never stop by themselves, so none may outlive a harness that was killed.
    for child in list(children):
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)


def _reap(children: set[int]) -> None:
    with suppress(ChildProcessError):
        while child := os.waitpid(-1, os.WNOHANG)[0]:
            children.discard(child)


def _become(run: Callable[[Job], None], job: Job) -> None:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.chdir(job.folder)
    job.path("tmp").mkdir()
    os.environ["TMPDIR"] = str(job.path("tmp"))
    log = os.open("engine.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for descriptor, target in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(target, descriptor)
    run(job)
    job.path("finished").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
