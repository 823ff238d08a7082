"""This module starts and stops the child process that serves an embedded model."""

import asyncio
import json
import os
import secrets
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kapso.errors import AgentUnavailable
from kapso.models.providers import Endpoint

if TYPE_CHECKING:
    from kapso.runtime.process import Exit, ProcessRunner

MARK = "kapso-local "
"""The start of each line that the child writes for us. A kind, a space and a text follow."""

# By default OpenMP's threads spin for so long that generation all but stops when anything else,
# such as an evaluation, wants a core. A short spin costs nothing on an idle machine.
THREAD_WAITING = {"GOMP_SPINCOUNT": "1000"}


class LocalServer:
    """The server of one embedded model. It runs only once `start` is called."""

    def __init__(self, endpoint: Endpoint, context_tokens: int, runner: "ProcessRunner") -> None:
        self._endpoint = replace(endpoint, key=secrets.token_urlsafe())
        self._context_tokens = context_tokens
        self._runner = runner
        self._child: asyncio.Task[Exit] | None = None
        self._messages: dict[str, str] = {}
        self._changed = asyncio.Event()

    async def start(self, report: Callable[[str], None]) -> Endpoint:
        """Start the server unless it runs, and return its endpoint once it is up.

        `report` is told of progress. Raises `AgentUnavailable` if the model cannot be loaded.
        """
        if self._child is None or self._child.done():
            self._messages = {}
            self._child = asyncio.create_task(self._run())
            self._child.add_done_callback(lambda _: self._wake())
        child, messages = self._child, self._messages
        while "url" not in messages:
            if child.done():
                raise self._failure(child.result(), messages)
            if "status" in messages:
                report(messages["status"])
            await self._changed.wait()
        return replace(self._endpoint, url=messages["url"])

    async def stop(self) -> None:
        """End the server, if it runs."""
        if self._child:
            self._child.cancel()
            await asyncio.wait([self._child])

    async def _run(self) -> "Exit":
        # The key goes through stdin because anyone can read a command line.
        settings = [self._endpoint.model, self._context_tokens, self._endpoint.key]
        return await self._runner.run(
            [sys.executable, "-P", "-m", "kapso.models.embedded.child"],
            cwd=Path.cwd(),
            env={**THREAD_WAITING, **os.environ, "HF_HUB_DISABLE_PROGRESS_BARS": "1"},
            stdin=json.dumps(settings),
            on_line=self._on_line,
        )

    def _on_line(self, line: str) -> None:
        if line.startswith(MARK):
            kind, _, text = line.removeprefix(MARK).strip().partition(" ")
            self._messages[kind] = text
            self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _failure(self, ended: "Exit", messages: dict[str, str]) -> AgentUnavailable:
        log_tail = " ".join(ended.stderr.strip().splitlines()[-3:])[-400:]
        cause = messages.get("error") or (
            f"the runtime ended with status {ended.status} ({ended.overrun or log_tail}). "
            "Check that the file is a whole GGUF model and fits in memory."
        )
        return AgentUnavailable(f"Cannot start {self._endpoint.name}: {cause}")
