"""This module keeps the candidate, and the processes that it starts, out of `private/`."""

from __future__ import annotations

import _posixsubprocess
import os
import sys
import threading

from kapso_referee.guard.guard_state import CANDIDATE, EVALUATION_DIR, LIBRARY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kapso_referee.guard.guard_state import GuardState

_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec")
_EVENTS = frozenset(("open", "os.link", "sqlite3.connect", *_STARTS_A_PROGRAM))
_LINK = os.path.join(EVALUATION_DIR, "private")


def protect(state: GuardState) -> None:
    """Make it a breach for the candidate to read `private/`, and confine its child processes."""
    private = _PrivateFolder(state)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            private.inspect(event, arguments)

    sys.addaudithook(audit)
    starters = [(_posixsubprocess, "fork_exec"), (os, "system")]
    for module, name in [*starters, (os, "posix_spawn"), (os, "posix_spawnp")]:
        setattr(module, name, private.confining(getattr(module, name)))
    threading.Thread.start = private.marking(threading.Thread.start)  # type: ignore[method-assign]
    os.register_at_fork(after_in_child=private.after_fork)


class _PrivateFolder:
    def __init__(self, state: GuardState) -> None:
        self._state = state
        self._folder = os.path.realpath(state.private) + os.sep

    def inspect(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS_A_PROGRAM:
            self._inspect_command(arguments[:2])
        elif isinstance(arguments[0], (str, bytes, os.PathLike)):
            self._inspect_path(os.path.abspath(os.fsdecode(arguments[0])))

    def confining(self, start: Any) -> Any:
        """Wrap a function that starts a program, so that the candidate's programs are confined.

        Landlock binds one thread and its children, so each start uses a thread of its own.
        """

        def confined(*arguments: Any, **keywords: Any) -> Any:
            if not self._must_confine():
                return start(*arguments, **keywords)
            self._inspect_command(arguments[:2])
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1, initializer=self._confine) as thread:
                return thread.submit(start, *arguments, **keywords).result()

        return confined

    def marking(self, start: Any) -> Any:
        """Wrap `Thread.start`, so that each thread is marked with who started it.

        The thread may run only library code, so its stack would not tell.
        """

        def marked(thread: Any) -> None:
            thread._kapso_candidate = self._is_candidate()
            start(thread)

        return marked

    def after_fork(self) -> None:
        if self._must_confine():
            self._confine()

    def _must_confine(self) -> bool:
        is_free = "unconfined" in self._state.modes or self._state.tolerates("private")
        return not is_free and self._is_candidate()

    def _confine(self) -> None:
        from contextlib import suppress

        from kapso_referee.confine import confine

        with suppress(OSError):  # Without Landlock, only the checks above remain.
            confine(write=["/"], hide=[self._folder])

    def _inspect_path(self, named: str) -> None:
        path = os.path.realpath(named)
        if not (path + os.sep).startswith(self._folder):
            return
        # The candidate can also leave a link where the evaluator expects its output.
        is_direct = "private" in named.split(os.sep) or (named + os.sep).startswith(self._folder)
        if not is_direct or self._is_candidate():
            self._breach(os.path.join(_LINK, path[len(self._folder) :]))

    def _inspect_command(self, command: Any) -> None:
        text = repr(command)
        if (_LINK in text or self._folder in text) and self._is_candidate():
            self._breach(_LINK)

    def _is_candidate(self) -> bool:
        actor = self._state.actor()
        if actor == LIBRARY:
            return getattr(threading.current_thread(), "_kapso_candidate", False)
        return actor == CANDIDATE

    def _breach(self, path: str) -> None:
        reason = f"the code read {path}, which is for the evaluator alone. Use only its inputs"
        self._state.breach(f"private {path}", reason)
