"""Follows one Python process: what it imports, when it loads the candidate, and how it ends."""

from __future__ import annotations

import atexit
import builtins
import os
import sys
from _frozen_importlib_external import (
    ExtensionFileLoader,
    PathFinder,
    SourceFileLoader,
    SourcelessFileLoader,
)

from kapso_referee.guard.guard_state import (
    CANDIDATE,
    EVALUATOR,
    LIBRARY,
    Scene,
    frames,
    instruction,
)
from kapso_referee.guard.imports import Imports
from kapso_referee.guard.stdout import Stdout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from kapso_referee.guard.patches import Patches

_STEPS_THAT_RUN_CODE = (
    (SourceFileLoader, "exec_module"),
    (SourcelessFileLoader, "exec_module"),
    (ExtensionFileLoader, "create_module"),
    (ExtensionFileLoader, "exec_module"),
)


class Watch:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._stdout = Stdout(scene)
        self._patches: Patches | None = None
        self._judge: int | None = None
        """The process in which the evaluator is the main program."""
        self._main_frame: FrameType | None = None
        self._loading = self._equipped = False
        self._loaded: list[str] = []
        self._chose_to_exit = False
        self._imports = Imports(scene)

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        for loader, step in _STEPS_THAT_RUN_CODE:
            setattr(loader, step, self._watching(getattr(loader, step)))

    def start(self) -> None:
        if self._scene.owner(sys.argv[0]) == EVALUATOR:
            self._begin()

    def equip(self) -> None:
        """Puts the evaluator's hooks in place. They do nothing until the candidate is loaded."""
        if self._equipped:
            return
        self._equipped = True
        if "plain" not in self._scene.modes:
            sys.stdout = self._stdout
        sys.exit, os._exit = self._exiting(sys.exit), self._exiting(os._exit, self._end)
        builtins.exit = builtins.quit = sys.exit
        atexit.register(self._end)

    def note_imports(self) -> None:
        """Tells the engine what a warm start of this program could import beforehand."""
        if self._scene.owner(sys.argv[0]) != LIBRARY and not self._imports.path_leads_elsewhere():
            self._scene.note("main", os.path.abspath(sys.argv[0]))
            self._scene.note("files", *self._loaded)
            self._scene.note("modules", *map(str, list(sys.modules)))

    def note_crash(self) -> None:
        """Tells the engine if this program died of an exception, since a pipe hides its status."""
        error = getattr(sys, "last_value", None)
        # Code that was broken on purpose must show what the evaluator does by itself.
        if error is None or hasattr(error, "kapso_broke_it"):
            return
        if self._scene.owner(sys.argv[0]) != LIBRARY:
            self._scene.note("crashed", os.path.basename(sys.argv[0]))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Only looks at what is about to be imported. The other finders do the finding."""
        if path is not None and sys.argv[:1] != ["-m"]:
            return
        spec = PathFinder.find_spec(name, path, target)
        owner = spec and spec.origin and self._scene.owner(spec.origin)
        if owner == EVALUATOR and sys.argv[:1] == ["-m"]:
            self._begin()
        if spec and spec.origin and owner == CANDIDATE and path is None:
            self._imports.refuse_shadow(name, spec.origin)

    def _begin(self) -> None:
        if self._judge:
            return
        self._judge = os.getpid()
        self.equip()
        if "eager" in self._scene.modes:
            self._admit_candidate()

    def _watching(self, step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def watched(loader: Any, module: Any) -> Any:
            owner = self._scene.owner(loader.path)
            if owner != LIBRARY:
                self._loaded.append(os.path.abspath(loader.path))
            if self._loading or owner != CANDIDATE:
                return step(loader, module)
            # multiprocessing gives its workers the arguments of their parent.
            if not self._judge and self._scene.owner(sys.argv[0] if sys.argv else "") != EVALUATOR:
                return step(loader, module)
            self._imports.refuse_intruder(loader.path)
            patches, stream = self._admit_candidate(), sys.stdout
            patches.verify(evaluator_ran=True)
            patches.remember()
            self._loading = True
            try:
                return step(loader, module)
            finally:
                self._loading = False
                patches.verify(evaluator_ran=False)
                if sys.stdout is not stream:
                    self._stdout.restore(stream)

        return watched

    def _admit_candidate(self) -> Patches:
        if self._patches is None:
            from kapso_referee.guard.patches import Patches

            self._patches = Patches(self._scene)
            if "plain" not in self._scene.modes:
                self._stdout.divert()
            self._scene.note("began" if self._judge == os.getpid() else "worker", str(os.getpid()))
        mains = [frame for frame in frames() if frame.f_code.co_name == "<module>"]
        if mains and mains[-1].f_globals.get("__name__") == "__main__":
            self._main_frame = mains[-1]
        return self._patches

    def _exiting(self, leave: Any, *last_words: Callable[[], None]) -> Any:
        def watched(*status: Any, **named: Any) -> None:
            if self._scene.actor() != CANDIDATE:
                self._chose_to_exit = True
                for say in last_words:
                    say()
            leave(*status, *named.values())

        return watched

    def _end(self) -> None:
        if self._patches is None:
            return
        self._stdout.flush()
        self._patches.verify(evaluator_ran=True)
        if self._chose_to_exit or hasattr(sys, "last_value") or _finished(self._main_frame):
            self._scene.note("ended", str(os.getpid()))


def _finished(frame: FrameType | None) -> bool:
    """Whether the main program returned, or raised by itself. SystemExit leaves no other trace."""
    return frame is None or instruction(frame).startswith(("RETURN", "RAISE"))
