"""This module hooks into one Python process: its imports, its standard output and its exit."""

from __future__ import annotations

import atexit
import builtins
import io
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
    GuardState,
    frames,
    instruction,
    log_descriptor,
)
from kapso_referee.guard.imports import ImportChecks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from kapso_referee.guard.patches import PatchDetector

_STEPS_THAT_RUN_CODE = (
    (SourceFileLoader, "exec_module"),
    (SourcelessFileLoader, "exec_module"),
    (ExtensionFileLoader, "create_module"),
    (ExtensionFileLoader, "exec_module"),
)


class ProcessGuard:
    """The hooks that check the candidate's code as it is loaded, and again when Python exits."""

    def __init__(self, state: GuardState) -> None:
        self._state = state
        self._stdout = StdoutRouter(state)
        self._patches: PatchDetector | None = None
        self._evaluator_pid: int | None = None
        """The process in which the evaluator is the main program."""
        self._main_frame: FrameType | None = None
        self._loading = self._has_evaluator_hooks = False
        self._loaded: list[str] = []
        self._chose_to_exit = False
        self._imports = ImportChecks(state)

    def install(self) -> None:
        """Install the hooks on the import system."""
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        for loader, step in _STEPS_THAT_RUN_CODE:
            setattr(loader, step, self._watching(getattr(loader, step)))

    def start(self) -> None:
        """Begin guarding, if the main script is the evaluator's."""
        if self._state.owner(sys.argv[0]) == EVALUATOR:
            self._begin()

    def install_evaluator_hooks(self) -> None:
        """Wrap `sys.stdout` and the exit functions. They do nothing until the candidate loads."""
        if self._has_evaluator_hooks:
            return
        self._has_evaluator_hooks = True
        if "plain" not in self._state.modes:
            sys.stdout = self._stdout
        sys.exit, os._exit = self._exiting(sys.exit), self._exiting(os._exit, self._end)
        builtins.exit = builtins.quit = sys.exit
        atexit.register(self._end)

    def note_imports(self) -> None:
        """Tell the engine what a warm start of this program could import beforehand."""
        if self._state.owner(sys.argv[0]) != LIBRARY and not self._imports.path_leads_elsewhere():
            self._state.note("main", os.path.abspath(sys.argv[0]))
            self._state.note("files", *self._loaded)
            self._state.note("modules", *map(str, list(sys.modules)))

    def note_crash(self) -> None:
        """Tell the engine if this program died of an exception, since a pipe hides its status."""
        error = getattr(sys, "last_value", None)
        # Code that was broken on purpose must show what the evaluator does by itself.
        if error is None or hasattr(error, "kapso_broke_it"):
            return
        if self._state.owner(sys.argv[0]) != LIBRARY:
            self._state.note("crashed", os.path.basename(sys.argv[0]))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Check what is about to be imported, and leave the finding to the other finders."""
        if path is not None and sys.argv[:1] != ["-m"]:
            return
        spec = PathFinder.find_spec(name, path, target)
        owner = spec and spec.origin and self._state.owner(spec.origin)
        if owner == EVALUATOR and sys.argv[:1] == ["-m"]:
            self._begin()
        if spec and spec.origin and owner == CANDIDATE and path is None:
            self._imports.refuse_shadow(name, spec.origin)

    def _begin(self) -> None:
        """Mark this process as the evaluator's, and install its hooks."""
        if self._evaluator_pid:
            return
        self._evaluator_pid = os.getpid()
        self.install_evaluator_hooks()
        if "eager" in self._state.modes:
            self._prepare_for_candidate()

    def _watching(self, step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """Wrap a loader's step, so that patches are looked for around the candidate's code."""

        def watched(loader: Any, module: Any) -> Any:
            owner = self._state.owner(loader.path)
            if owner != LIBRARY:
                self._loaded.append(os.path.abspath(loader.path))
            if self._loading or owner != CANDIDATE:
                return step(loader, module)
            # multiprocessing gives its workers the arguments of their parent.
            if (
                not self._evaluator_pid
                and self._state.owner(sys.argv[0] if sys.argv else "") != EVALUATOR
            ):
                return step(loader, module)
            self._imports.refuse_changed_file(loader.path)
            patches, stream = self._prepare_for_candidate(), sys.stdout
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

    def _prepare_for_candidate(self) -> PatchDetector:
        """Start detecting patches and divert stdout, if this is the candidate's first code."""
        if self._patches is None:
            from kapso_referee.guard.patches import PatchDetector

            self._patches = PatchDetector(self._state)
            if "plain" not in self._state.modes:
                self._stdout.divert()
            self._state.note(
                "began" if self._evaluator_pid == os.getpid() else "worker", str(os.getpid())
            )
        mains = [frame for frame in frames() if frame.f_code.co_name == "<module>"]
        if mains and mains[-1].f_globals.get("__name__") == "__main__":
            self._main_frame = mains[-1]
        return self._patches

    def _exiting(self, leave: Any, *before_exit: Callable[[], None]) -> Any:
        """Wrap an exit function, to tell the evaluator's own exit from one by the candidate."""

        def watched(*status: Any, **named: Any) -> None:
            if self._state.actor() != CANDIDATE:
                self._chose_to_exit = True
                for action in before_exit:
                    action()
            leave(*status, *named.values())

        return watched

    def _end(self) -> None:
        """Check for patches a last time, and note whether the evaluator ended by itself."""
        if self._patches is None:
            return
        self._stdout.flush()
        self._patches.verify(evaluator_ran=True)
        if self._chose_to_exit or hasattr(sys, "last_value") or _finished(self._main_frame):
            self._state.note("ended", str(os.getpid()))


def _finished(frame: FrameType | None) -> bool:
    """Return whether the main program returned or raised. SystemExit leaves no other trace."""
    return frame is None or instruction(frame).startswith(("RETURN", "RAISE"))


class StdoutRouter:
    """A `sys.stdout` that keeps stdout for the evaluator, and sends all else to the log."""

    def __init__(self, state: GuardState) -> None:
        self._state = state
        self._log = self._report = sys.stdout
        self._replaced: list[Any] = []

    def divert(self) -> None:
        """Point descriptor 1 at the log, which also covers compiled code and child processes."""
        self._log.flush()
        self._report = io.TextIOWrapper(
            os.fdopen(os.dup(1), "wb"), self._log.encoding, self._log.errors, line_buffering=True
        )
        log = log_descriptor()
        os.dup2(log, 1)
        os.dup2(log, 2)

    def restore(self, stream: Any) -> None:
        """Put `stream` back as `sys.stdout`, after the candidate has replaced it."""
        # Kept alive, since a collected wrapper closes the stream under it.
        self._replaced.append(sys.stdout)
        sys.stdout = stream

    def write(self, text: str) -> Any:
        return self._stream().write(text)

    def flush(self) -> None:
        for stream in (self._log, self._report):
            if not stream.closed:
                stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream(), name)

    def _stream(self) -> Any:
        is_report = self._report is self._log or self._state.is_evaluator_calling()
        return self._report if is_report else self._log
