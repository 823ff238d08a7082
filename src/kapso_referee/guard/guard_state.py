"""Whose code is running, and how a breach reaches the engine."""

from __future__ import annotations

import os
import sys
from opcode import opname

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

EVALUATOR, CANDIDATE, LIBRARY = "evaluator", "candidate", "library"

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_ENGINE_LOG = 9
_exit = os._exit


def setting(name: str) -> list[str]:
    return os.environ.get(f"KAPSO_GUARD_{name}", "").splitlines()


def note(file: str, *fields: str) -> None:
    descriptor = os.open(file, os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, ("\t".join(fields) + "\n").encode(errors="replace"))
    os.close(descriptor)


def log_descriptor() -> int:
    """Standard error, unless the command has merged that into the report with `2>&1`."""
    if "KAPSO_GUARD" not in os.environ or not os.path.sameopenfile(1, 2):
        return 2
    try:
        if os.get_inheritable(_ENGINE_LOG):  # What Python opened itself is not inheritable.
            return _ENGINE_LOG
    except OSError:
        pass
    return os.open(os.devnull, os.O_WRONLY)


def frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def instruction(frame: FrameType) -> str:
    """The name of the last bytecode instruction that the frame ran."""
    return opname[frame.f_code.co_code[frame.f_lasti]]


class Scene:
    def __init__(self) -> None:
        self.root = os.environ["KAPSO_GUARD_ROOT"]
        self.private = os.environ.get("KAPSO_GUARD_PRIVATE", "")
        self.modes = setting("MODES")
        self.needs = setting("NEEDS")
        """The top-level modules that the evaluator's files import."""
        self._notes = os.environ["KAPSO_GUARD"]
        self._tolerated = set(setting("TOLERATED"))
        self._evaluator = _folders(
            [
                *(os.path.join(self.root, path) for path in setting("FILES")),
                os.path.join(_PACKAGE, "openevolve.py"),
                self.private,
            ]
        )
        self._worktree = _folders([self.root])
        self._python = _folders([sys.prefix, sys.base_prefix])
        self._scratch = _folders([os.environ.get("TMPDIR", ""), "/dev/shm"])
        self._owners: dict[str, str] = {}
        self._on_duty = True
        self._last_library = object()

    def owner(self, file: str) -> str:
        if file not in self._owners:
            self._owners[file] = self._find_owner(file)
        return self._owners[file]

    def trust_what_is_loaded(self) -> None:
        """Before forks, so that none of them has to look at these modules again."""
        for module in list(sys.modules.values()):
            file = vars(module).get("__file__") if type(module) is type(sys) else None
            if isinstance(file, str):
                self.owner(file)
            self._last_library = module

    def new_modules(self) -> list[object]:
        """Those loaded since `trust_what_is_loaded`, or all."""
        return list(iter(reversed(sys.modules.values()).__next__, self._last_library))

    def stand_down(self) -> None:
        """For a fork that becomes a `candidate()` process, which the kernel guards instead."""
        self._owners.clear()
        self._on_duty = False

    def _find_owner(self, file: str) -> str:
        if not self._on_duty:
            return LIBRARY
        if file.startswith("<"):
            return CANDIDATE if file == "<string>" else LIBRARY
        if file.endswith((".pyx", ".pxd", ".pxi", ".c")):  # Compiled code names its sources.
            return LIBRARY
        path = os.path.realpath(file) + os.sep
        if path.startswith(self._evaluator):
            return EVALUATOR
        if path.startswith(self._worktree):
            inner_python = [p for p in self._python if p.startswith(self._worktree)]
            return LIBRARY if path.startswith(tuple(inner_python)) else CANDIDATE
        return CANDIDATE if path.startswith(self._scratch) else LIBRARY

    def actor(self) -> str:
        """The owner of the innermost frame that is not a library's."""
        for frame in frames():
            if (owner := self.owner(frame.f_code.co_filename)) != LIBRARY:
                return owner
        return LIBRARY

    def evaluator_speaks(self) -> bool:
        """The evaluator is on the stack, and the candidate is not."""
        heard = False
        for frame in frames():
            file = frame.f_code.co_filename
            owner = self.owner(file)
            # `python -c` and multiprocessing put such a frame below the evaluator's.
            if owner == CANDIDATE and not (heard and file == "<string>" and not frame.f_back):
                return False
            heard = heard or owner == EVALUATOR
        return heard

    def note(self, *fields: str) -> None:
        note(self._notes, *fields)

    def tolerates(self, kind: str) -> bool:
        return any(key.startswith(f"{kind} ") for key in self._tolerated)

    def breach(self, key: str, reason: str) -> None:
        """Ends the process, unless the baseline does the same."""
        if key in self._tolerated or not self._on_duty:
            return
        self._tolerated.add(key)
        try:
            self.note("breach", key, reason)
        finally:
            if "baseline" not in self.modes:
                _exit(1)


def _folders(paths: list[str]) -> tuple[str, ...]:
    return tuple(os.path.realpath(path) + os.sep for path in paths if path)
