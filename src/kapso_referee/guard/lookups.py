"""This module tells `kapso_referee.trace` about Python's lookups that a tracer cannot see."""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import FileFinder

from kapso_referee.guard.guard_state import LIBRARY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kapso_referee.guard.guard_state import GuardState

TRACED = "KAPSO_TRACED"
MESSAGE = "/dev/null/kapso/"
"""The tracer takes a path below this, where no file can be, as a message."""

_AF_UNIX = 1


def report_to_tracer(state: GuardState) -> None:
    """Report sockets, missing modules and variables, and mark the listings that imports make.

    An import lists each folder on the path, whatever module it is after. Unmarked, that would
    make every Python program seem to depend on all that lies beside it.
    """
    finder: Any = FileFinder
    environ: Any = type(os.environ)
    fill_cache, get_variable = finder._fill_cache, environ.__getitem__

    def marked(self: Any) -> None:
        _tell("importing")
        try:
            fill_cache(self)
        finally:
            _tell("imported")

    def reported(self: Any, name: Any) -> Any:
        try:
            return get_variable(self, name)
        except KeyError:
            _tell(f"variable/{os.fsdecode(name)}")
            raise

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        is_internet = event == "socket.__new__" and arguments[1] != _AF_UNIX
        if is_internet or event == "socket.getaddrinfo":
            _tell("network/socket")

    finder._fill_cache, environ.__getitem__ = marked, reported
    sys.addaudithook(audit)
    sys.meta_path.append(_LastFinder(state))


def _tell(message: str) -> None:
    os.path.exists(MESSAGE + message)


class _LastFinder:
    """A finder that looks for a missing module wherever a new file would supply it."""

    def __init__(self, state: GuardState) -> None:
        self._state = state

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        owner, by_statement = self._state.importer()
        if owner == LIBRARY and by_statement:
            return  # A file of that name would shadow an optional module, which is a breach.
        for folder in sys.path if path is None else path:
            stem = os.path.join(str(folder), name.rpartition(".")[2])
            os.path.exists(f"{stem}.py")
            os.path.exists(stem)
