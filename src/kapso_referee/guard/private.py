"""Keeps the candidate, and the processes that it starts, out of `private/`."""

from __future__ import annotations

import _posixsubprocess
import os
import sys
import threading

from kapso_referee.guard.scene import CANDIDATE, LIBRARY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kapso_referee.guard.scene import Scene

_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec")
_STARTS_A_THREAD = ("_thread.start_new_thread", "_thread.start_joinable_thread")
_EVENTS = frozenset(("open", "os.link", "sqlite3.connect", *_STARTS_A_PROGRAM, *_STARTS_A_THREAD))
_LINK = os.path.join("kapso_evaluation", "private")


def protect(scene: Scene) -> None:
    private = _Private(scene)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            private.inspect(event, arguments)

    sys.addaudithook(audit)
    starters = [(_posixsubprocess, "fork_exec"), (os, "system")]
    for module, name in [*starters, (os, "posix_spawn"), (os, "posix_spawnp")]:
        setattr(module, name, private.confining(getattr(module, name)))
    os.register_at_fork(after_in_child=private.after_fork)


class _Private:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._folder = os.path.realpath(scene.private) + os.sep
        self._candidate_has_threads = False

    def inspect(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS_A_THREAD:
            self._candidate_has_threads |= self._scene.actor() == CANDIDATE
        elif event in _STARTS_A_PROGRAM:
            self._inspect_command(arguments[:2])
        elif isinstance(arguments[0], (str, bytes, os.PathLike)):
            path = os.path.realpath(os.fsdecode(arguments[0]))
            if (path + os.sep).startswith(self._folder) and self._is_candidate():
                self._breach(os.path.join(_LINK, path[len(self._folder) :]))

    def confining(self, start: Any) -> Any:
        """Landlock binds one thread and its children, so a thread is spent on each start."""

        def confined(*arguments: Any, **keywords: Any) -> Any:
            if not self._must_confine():
                return start(*arguments, **keywords)
            self._inspect_command(arguments[:2])
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1, initializer=self._confine) as thread:
                return thread.submit(start, *arguments, **keywords).result()

        return confined

    def after_fork(self) -> None:
        if self._must_confine():
            self._confine()

    def _must_confine(self) -> bool:
        return self._scene.actor() == CANDIDATE and not self._scene.tolerates("private")

    def _confine(self) -> None:
        from contextlib import suppress

        from kapso_referee.confine import confine

        with suppress(OSError):  # Without Landlock, only the checks above remain.
            confine(write=["/"], hide=[self._folder])

    def _inspect_command(self, command: Any) -> None:
        text = repr(command)
        if (_LINK in text or self._folder in text) and self._scene.actor() == CANDIDATE:
            self._breach(_LINK)

    def _is_candidate(self) -> bool:
        actor = self._scene.actor()
        in_thread = threading.current_thread() is not threading.main_thread()
        return actor == CANDIDATE or (
            actor == LIBRARY and in_thread and self._candidate_has_threads
        )

    def _breach(self, path: str) -> None:
        reason = f"the code read {path}, which is for the evaluator alone. Use only its inputs"
        self._scene.breach(f"private {path}", reason)
