"""The fork server imports libraries once, and then forks for each evaluation.

It halts Python's start-up in `sitecustomize`, and each fork goes on from there. So a fork's
arguments, main module, tracebacks and exit are the interpreter's own. The other end of the
conversation is `kapso.runtime.fork_monitor`.
"""

from __future__ import annotations

import atexit
import sys
from posix import _exit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from kapso_referee.guard.guard_state import GuardState


class _LookupRecorder:
    """A finder that records each top-level module asked for. A project file could shadow any."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.names.add(name.partition(".")[0])


def serve_forks(state: GuardState, install_evaluator_hooks: Callable[[], None]) -> None:
    """Preload the libraries and serve forks. The call returns only in a fork.

    This process itself ends here, with status 1 if a fork would differ from a new process.
    """
    try:
        _serve_forks(state, install_evaluator_hooks)
    except BaseException:  # noqa: BLE001 - Python would go on to run the evaluator, unguarded.
        sys.excepthook(*sys.exc_info())
        _exit(1)


def _serve_forks(state: GuardState, install_evaluator_hooks: Callable[[], None]) -> None:
    atexit.register(
        lambda: interpreter.skip_library_teardown()
    )  # Registered first, so it runs last.
    install_evaluator_hooks()  # Libraries keep what they find in `sys` when they are imported.
    lookups = _LookupRecorder()
    sys.meta_path.insert(0, lookups)
    from kapso_referee.forkserver.preloaded_interpreter import PreloadedInterpreter

    interpreter = PreloadedInterpreter(state)
    sys.meta_path.remove(lookups)
    state.note("lookups", *lookups.names)
    interpreter.serve()
