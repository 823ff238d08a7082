"""This module is the candidate's half of `timed()`: the steps of a call, which `timing` times.

It also looks for the plain ways to get work done during a copy. What it reports can only add to
the time, so a candidate that silences it is still held by the evaluator's clock.
"""

from __future__ import annotations

import _thread
import gc
import os
import sys
from time import sleep

from kapso_referee.serialization import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PRELOADED = ("numpy", "pandas", "decimal", "fractions", "pathlib")
_PLAIN_PACKAGES = ("builtins", "collections", *_PRELOADED)
_COPYING_PACKAGES = ("builtins", "json", "kapso_referee")
_SETTLE_SECONDS = 1e-4


class TimedCall:
    """The state of one timed call after another. Make it before the candidate is loaded."""

    def __init__(self) -> None:
        self._originals = _copying_code()
        self._function: Callable[..., Any] = print
        self._input: Any = None
        self._result: Any = None
        self._doubt: str | None = None
        self._background: list[object] = []
        self._collects = True

    def prepare(self, function: Callable[..., Any], modules: list[str]) -> None:
        """Do what needs no arguments yet, such as importing the `modules` of their types."""
        for package in {module.partition(".")[0] for module in modules}.intersection(_PRELOADED):
            __import__(package)
        self._function, self._input, self._result, self._doubt = function, None, None, None
        self._check_code()
        self._background = _background_activity()
        self._collects = gc.isenabled()

    def load(self, parts: list[bytes], resolve: Callable[[Any], Any]) -> None:
        """Rebuild the arguments."""
        gc.disable()  # A collection can run the candidate's callbacks.
        self._input = decode(parts, resolve)
        parts.clear()  # Otherwise the message is freed when the next one arrives, which is timed.
        # This makes them old at once. The function would otherwise pay for their first collection.
        gc.freeze()
        gc.unfreeze()

    def run(self) -> None:
        """Call the function, and keep its result."""
        if self._background and self._background != _background_activity():
            self._doubt = "background"
        if self._collects:
            gc.enable()
        arguments, keywords = self._input
        self._result = self._function(*arguments, **keywords)
        self._collects = gc.isenabled()
        gc.disable()
        self._background = _background_activity()

    def dump(self) -> list[bytes]:
        """Return the result, encoded."""
        self._check_code()
        kinds: set[type] = set()
        try:
            parts = encode(self._result, lambda _: None, kinds)
        finally:
            if self._collects:
                gc.enable()
        if not all(map(_is_plain, kinds)):
            self._doubt = "subclass"
        return parts

    def finish(self) -> str | None:
        """Free the data. Return why the candidate's code may have run during a copy, or None."""
        if self._background and self._background != _background_activity():
            self._doubt = "background"
        self._input = self._result = None
        return self._doubt

    def _check_code(self) -> None:
        is_intact = all(saved.items() <= names.items() for names, saved in self._originals)
        if not is_intact or sys.gettrace() or sys.getprofile():
            self._doubt = "patched"


def _copying_code() -> list[tuple[Any, dict[str, Any]]]:
    """Return each namespace and table of the code that copies data, with its functions now."""
    spaces: list[Any] = []
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _COPYING_PACKAGES:
            members = [each for key, each in vars(module).items() if not key.startswith("__")]
            classes = [each for each in members if isinstance(each, type)]
            spaces += [vars(module), *(each for each in members if type(each) is dict)]
            spaces += [vars(each) for each in classes if each.__module__ == name != "builtins"]
    return [(space, {key: f for key, f in space.items() if callable(f)}) for space in spaces]


def _is_plain(kind: type) -> bool:
    """Return whether a class comes from Python, NumPy or pandas, and not from the candidate."""
    home = sys.modules.get(kind.__module__)
    is_known = kind.__module__.partition(".")[0] in _PLAIN_PACKAGES
    return is_known and getattr(home, kind.__name__, None) is kind


def _background_activity() -> list[object]:
    """Return a list that changes when another Python thread or a descendant process has run.

    It is empty if there is none. The threads of compiled libraries are left out, since those of
    BLAS and OpenMP spin for a while after their work.
    """
    has_children = _has_children()
    if not has_children and not _thread._count():
        return []
    import threading

    sleep(_SETTLE_SECONDS)  # A pool's workers go back to waiting just after they have answered.
    threads = [each for each in threading.enumerate() if each is not threading.current_thread()]
    try:
        tasks = [f"/proc/self/task/{thread.native_id}" for thread in threads]
        tasks += _descendant_tasks("self") if has_children else []
        counts: list[object] = [_read(f"{task}/schedstat") for task in tasks]
    except OSError:
        return [object()]  # It equals nothing, so what cannot be read counts as activity.
    return counts if len(threads) == _thread._count() else [object()]


def _has_children() -> bool:
    if sys.platform != "linux":
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _descendant_tasks(process: str) -> list[str]:
    """Return the folder in /proc of each thread of each descendant of `process`."""
    found = []
    for task in _tasks(process):
        for child in _read(f"{task}/children").decode().split():
            found += _tasks(child) + _descendant_tasks(child)
    return found


def _tasks(process: str) -> list[str]:
    return [f"/proc/{process}/task/{thread}" for thread in os.listdir(f"/proc/{process}/task")]


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
