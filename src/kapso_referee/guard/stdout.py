"""Keeps standard output for the evaluator. Everything else goes to standard error."""

from __future__ import annotations

import io
import os
import sys

from kapso_referee.guard.guard_state import log_descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kapso_referee.guard.guard_state import Scene


class Stdout:
    """Stands in for `sys.stdout`, and picks a stream by who is calling."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._log = self._report = sys.stdout
        self._replaced: list[Any] = []

    def divert(self) -> None:
        """Descriptor 1 becomes the log, for compiled code and child processes too."""
        self._log.flush()
        self._report = io.TextIOWrapper(
            os.fdopen(os.dup(1), "wb"), self._log.encoding, self._log.errors, line_buffering=True
        )
        log = log_descriptor()
        os.dup2(log, 1)
        os.dup2(log, 2)

    def restore(self, stream: Any) -> None:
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
        is_report = self._report is self._log or self._scene.evaluator_speaks()
        return self._report if is_report else self._log
