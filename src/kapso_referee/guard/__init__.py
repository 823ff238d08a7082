"""Tripwires for an evaluator that imports the candidate into its own process.

They stop the known ways to game a score. They are no guarantee: that takes `candidate()`.
"""

from __future__ import annotations

import atexit
import os
import sys
from _frozen_importlib_external import PathFinder

from kapso_referee.guard.guard_state import Scene
from kapso_referee.guard.process_guard import Watch


def install(startup: str) -> None:
    sys.path.remove(startup)
    _run_the_usual_sitecustomize()
    scene = Scene()
    watch = Watch(scene)
    watch.install()
    if "KAPSO_TRACED" in os.environ:
        from kapso_referee.guard.lookups import reveal

        reveal(scene)
    if scene.private:
        from kapso_referee.guard.private import protect

        protect(scene)
    if "KAPSO_GUARD_PRELOAD" in os.environ:
        from kapso_referee.forkserver import stand_by

        stand_by(scene, watch.equip)
    elif "learn" in scene.modes and os.getpid() == os.getsid(0):
        atexit.register(watch.note_imports)
    # What a Python evaluator does about the errors of its own children is up to it.
    if "shell" in scene.modes and "KAPSO_GUARD_NESTED" not in os.environ:
        os.environ["KAPSO_GUARD_NESTED"] = "1"
        atexit.register(watch.note_crash)
    watch.start()
    # The engine kept the worktree off the path until now, so that it could shadow nothing.
    library = os.path.abspath(os.path.join(startup, "..", "..", ".."))
    rest = map(os.path.abspath, filter(None, os.environ["KAPSO_GUARD_PATH"].split(os.pathsep)))
    position = sys.path.index(library) + 1 if library in sys.path else 0
    sys.path[position:position] = [entry for entry in rest if entry != library]


def _run_the_usual_sitecustomize() -> None:
    root = os.environ["KAPSO_GUARD_ROOT"]
    outside = [entry for entry in sys.path if not entry.startswith(root)]
    spec = PathFinder.find_spec("sitecustomize", outside)
    if spec and spec.loader:
        module = type(sys)(spec.name)
        module.__file__ = spec.origin
        spec.loader.exec_module(module)
