"""A warm start: Python imports libraries as it starts, and then forks for each evaluation.

Each fork goes on with that same start, so its arguments, main module, tracebacks and exit are the
interpreter's own. The other end of the conversation is `kapso.runtime.fork_monitor`.
"""

from __future__ import annotations

import atexit
import sys
from posix import _exit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from kapso_referee.guard.guard_state import Scene


class _Lookups:
    """Every top-level module that was asked for. A file of the project could shadow any of them."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.names.add(name.partition(".")[0])


def stand_by(scene: Scene, equip: Callable[[], None]) -> None:
    """Returns in each fork. This process ends here, with status 1 if forks would be wrong."""
    try:
        _stand_by(scene, equip)
    except BaseException:  # noqa: BLE001 - Python would go on to run the evaluator, unguarded.
        sys.excepthook(*sys.exc_info())
        _exit(1)


def _stand_by(scene: Scene, equip: Callable[[], None]) -> None:
    atexit.register(lambda: origin.spare_libraries())  # Registered first, so it runs last.
    equip()  # Libraries keep what they find in `sys` when they are imported.
    lookups = _Lookups()
    sys.meta_path.insert(0, lookups)
    from kapso_referee.forkserver.preloaded_interpreter import Origin

    origin = Origin(scene)
    sys.meta_path.remove(lookups)
    scene.note("lookups", *lookups.names)
    origin.serve()
