"""This module tells whose code is running, and reports breaches to the engine.

Each file has an owner: the evaluator, the candidate or a library. A breach is something that the
candidate must not do, such as patching the evaluator.
"""

from __future__ import annotations

import os
import sys
from opcode import opname

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

EVALUATOR, CANDIDATE, LIBRARY = "evaluator", "candidate", "library"
EVALUATION_DIR = "kapso_evaluation"
ENGINE_LOG = 9
"""The descriptor that stays the engine's log, even if the command redirects standard error."""

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_GUARD = os.path.dirname(__file__)
_exit = os._exit


def setting(name: str) -> list[str]:
    """Return the lines of the variable `KAPSO_GUARD_<name>`."""
    return os.environ.get(f"KAPSO_GUARD_{name}", "").splitlines()


def note(file: str, *fields: str) -> None:
    """Append one line of tab-separated `fields` to `file`, which the engine reads afterwards."""
    descriptor = os.open(file, os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, ("\t".join(fields) + "\n").encode(errors="replace"))
    os.close(descriptor)


def log_descriptor() -> int:
    """Return a descriptor for logs: standard error, unless `2>&1` has merged it with stdout."""
    if "KAPSO_GUARD" not in os.environ or not os.path.sameopenfile(1, 2):
        return 2
    try:
        if os.get_inheritable(ENGINE_LOG):  # What Python opened itself is not inheritable.
            return ENGINE_LOG
    except OSError:
        pass
    return os.open(os.devnull, os.O_WRONLY)


def frames() -> Iterator[FrameType]:
    """Yield the caller's stack frames, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def instruction(frame: FrameType) -> str:
    """Return the name of the last bytecode instruction that `frame` ran."""
    return opname[frame.f_code.co_code[frame.f_lasti]]


class GuardState:
    """The settings and the file owners that all of the guard's checks share."""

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
        self._enabled = True
        self._last_library = object()

    def owner(self, file: str) -> str:
        """Return EVALUATOR, CANDIDATE or LIBRARY for the code in `file`."""
        if file not in self._owners:
            self._owners[file] = self._find_owner(file)
        return self._owners[file]

    def trust_what_is_loaded(self) -> None:
        """Look up the owners of all loaded modules, so that no fork has to do it again."""
        for module in list(sys.modules.values()):
            file = vars(module).get("__file__") if type(module) is type(sys) else None
            if isinstance(file, str):
                self.owner(file)
            self._last_library = module

    def new_modules(self) -> list[object]:
        """Return the modules loaded since `trust_what_is_loaded`, or all if it was not called."""
        return list(iter(reversed(sys.modules.values()).__next__, self._last_library))

    def disable(self) -> None:
        """Turn the guard off, in a fork that hosts a `candidate()`. The kernel confines that."""
        self._owners.clear()
        self._enabled = False

    def _find_owner(self, file: str) -> str:
        if not self._enabled:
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
        """Return the owner of the innermost frame that is not a library's."""
        for frame in frames():
            if (owner := self.owner(frame.f_code.co_filename)) != LIBRARY:
                return owner
        return LIBRARY

    def importer(self) -> tuple[str, bool]:
        """Return the owner of the code that is importing, and whether it is an `import` statement.

        The alternative is a call such as `importlib.import_module`.
        """
        for frame in frames():
            if not frame.f_code.co_filename.startswith(("<frozen", _GUARD)):
                return self.owner(frame.f_code.co_filename), instruction(frame) == "IMPORT_NAME"
        return LIBRARY, False

    def is_evaluator_calling(self) -> bool:
        """Return whether the evaluator is on the stack and the candidate is not."""
        has_evaluator = False
        for frame in frames():
            file = frame.f_code.co_filename
            owner = self.owner(file)
            # `python -c` and multiprocessing put such a frame below the evaluator's.
            if owner == CANDIDATE and not (
                has_evaluator and file == "<string>" and not frame.f_back
            ):
                return False
            has_evaluator = has_evaluator or owner == EVALUATOR
        return has_evaluator

    def note(self, *fields: str) -> None:
        """Append a line to the notes that the engine reads."""
        note(self._notes, *fields)

    def tolerates(self, kind: str) -> bool:
        """Return whether the baseline committed a breach of this kind, such as `private`."""
        return any(key.startswith(f"{kind} ") for key in self._tolerated)

    def breach(self, key: str, reason: str) -> None:
        """Note a breach and end the process, unless the baseline committed the same one.

        The baseline's own run goes on, so that all of its breaches are found.
        """
        if key in self._tolerated or not self._enabled:
            return
        self._tolerated.add(key)
        try:
            self.note("breach", key, reason)
        finally:
            if "baseline" not in self.modes:
                _exit(1)


def _folders(paths: list[str]) -> tuple[str, ...]:
    return tuple(os.path.realpath(path) + os.sep for path in paths if path)
