"""What one token opens: the tools of one agent's run, for as long as that run lasts."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import cached_property

from kapso.errors import OutOfBudget
from kapso.models.tool import Signature, Tool


class Grant:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._calls: set[asyncio.Future[str]] = set()
        self._ended = False
        self._fault: BaseException | None = None

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        return {tool.name: Signature(tool) for tool in self._tools}

    async def run(self, bound: Awaitable[str]) -> str | None:
        """None if the call broke, or the run ended first."""
        # In a task of its own, it is cancelled just once, and so can clean up.
        call = asyncio.ensure_future(bound)
        self._calls.add(call)
        call.add_done_callback(self._settle)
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
        """Cancels the calls in progress, and raises the first fault that any call had."""
        self._ended = True
        for call in self._calls:
            call.cancel()
        if self._calls:
            await asyncio.wait(self._calls)
        if self._fault:
            raise self._fault

    def _settle(self, call: asyncio.Future[str]) -> None:
        self._calls.remove(call)
        if not call.cancelled() and not isinstance(call.exception(), OutOfBudget):
            self._fault = self._fault or call.exception()
