"""A grant ties tool calls to one agent's run, so that none of them outlives the run."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import cached_property

from kapso.errors import OutOfBudget
from kapso.models.tool import Signature, Tool


class Grant:
    """The tools that one token gives access to, and its calls that are in progress."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._calls: set[asyncio.Future[str]] = set()
        self._ended = False
        self._first_error: BaseException | None = None

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        return {tool.name: Signature(tool) for tool in self._tools}

    async def run(self, bound: Awaitable[str]) -> str | None:
        """Await a call, and return its text. None if it raised, or if the run ended first."""
        # In a task of its own, it is cancelled just once, and so can clean up.
        call = asyncio.ensure_future(bound)
        self._calls.add(call)
        call.add_done_callback(self._on_call_done)
        if self._ended:
            call.cancel()
        try:
            await asyncio.wait([call])
        finally:
            call.cancel()
        if call.cancelled():
            return None
        if isinstance(error := call.exception(), OutOfBudget):
            return f"Out of budget ({error}). Leave your best code in place and finish."
        return None if error else call.result()

    async def end(self) -> None:
        """Cancel the calls in progress, and raise the first exception that any call had."""
        self._ended = True
        for call in self._calls:
            call.cancel()
        if self._calls:
            await asyncio.wait(self._calls)
        if self._first_error:
            raise self._first_error

    def _on_call_done(self, call: asyncio.Future[str]) -> None:
        self._calls.remove(call)
        if not call.cancelled() and not isinstance(call.exception(), OutOfBudget):
            self._first_error = self._first_error or call.exception()
