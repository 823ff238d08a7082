"""The guard checks an evaluator that imports the candidate into its own process.

It stops the known ways to game a score. It is no guarantee: that takes `candidate()`. The engine
sets it up through `KAPSO_GUARD*` variables, and reads its findings from a file of notes.
"""

from __future__ import annotations

import atexit
import os
import sys
from _frozen_importlib_external import PathFinder

from kapso_referee.guard.guard_state import GuardState
from kapso_referee.guard.process_guard import ProcessGuard


def install(startup: str) -> None:
    """Install the guard as Python starts. `startup` is the folder of our `sitecustomize`.

    For a warm start, this process becomes the fork server, and the call returns only in its forks.
    """
    sys.path.remove(startup)
    _run_the_usual_sitecustomize()
    state = GuardState()
    guard = ProcessGuard(state)
    guard.install()
    if "KAPSO_TRACED" in os.environ:
        from kapso_referee.guard.lookups import report_to_tracer

        report_to_tracer(state)
    if state.private:
        from kapso_referee.guard.private import protect

        protect(state)
    if "KAPSO_GUARD_PRELOAD" in os.environ:
        from kapso_referee.forkserver import serve_forks

        serve_forks(state, guard.install_evaluator_hooks)
    elif "learn" in state.modes and os.getpid() == os.getsid(0):
        atexit.register(guard.note_imports)
    # What a Python evaluator does about the errors of its own children is up to it.
    if "shell" in state.modes and "KAPSO_GUARD_NESTED" not in os.environ:
        os.environ["KAPSO_GUARD_NESTED"] = "1"
        atexit.register(guard.note_crash)
    guard.start()
    # The engine kept the worktree off the path until now, so that it could shadow nothing.
    library = os.path.abspath(os.path.join(startup, "..", "..", ".."))
    rest = map(os.path.abspath, filter(None, os.environ["KAPSO_GUARD_PATH"].split(os.pathsep)))
    position = sys.path.index(library) + 1 if library in sys.path else 0
    sys.path[position:position] = [entry for entry in rest if entry != library]


def _run_the_usual_sitecustomize() -> None:
    """Run the `sitecustomize` that ours has displaced, unless it is the project's own."""
    root = os.environ["KAPSO_GUARD_ROOT"]
    outside = [entry for entry in sys.path if not entry.startswith(root)]
    spec = PathFinder.find_spec("sitecustomize", outside)
    if spec and spec.loader:
        module = type(sys)(spec.name)
        module.__file__ = spec.origin
        spec.loader.exec_module(module)
