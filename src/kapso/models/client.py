"""The model client is the one way to call a language model.

It is cheap to import: pydantic-ai is loaded at the first call.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Self

from kapso.config import ModelSettings
from kapso.models.embedded.local_server import LocalServer
from kapso.models.exceptions import PromptTooLong, RuntimeGone, ToolsUnsupported
from kapso.models.prices import Pricing
from kapso.models.providers import find_endpoint
from kapso.models.tool import Tool
from kapso.models.usage import Meter

if TYPE_CHECKING:
    from pydantic_ai import ModelMessage, ModelResponse, ToolDefinition

    from kapso.models.connection import Connection
    from kapso.runtime.process import ProcessRunner


CONTEXT_FOR_TOOLS = 16_384
SMALLEST_CONTEXT = 1024


@dataclass(frozen=True)
class Reply:
    """A model's answer."""

    text: str
    """The answer without the model's reasoning. It may be empty."""
    cut_off: bool
    """True if the limit on tokens, the provider's filter or a broken stream ended it early."""


@dataclass(frozen=True)
class WebSearch:
    """A model's answer after a web search, and the addresses that it found."""

    text: str
    urls: list[str] | None
    """The results that the provider discloses, or None if the model did not search."""


class ModelClient:
    """A client of one model, named `provider:name`. Any number of tasks may use it at once.

    Outages and rate limits are waited out, so callers set their own deadline. What the user must
    put right raises `AgentUnavailable`, and any other lasting failure an `AgentFailed`.
    """

    def __init__(self, name: str, settings: ModelSettings, runner: "ProcessRunner") -> None:
        self._endpoint = find_endpoint(name)
        self._pricing = Pricing(self._endpoint, settings)
        self.name = self._endpoint.name
        self.priced = self._pricing.priced
        self.context_tokens = self._pricing.context_tokens
        self.embedded = self._endpoint.provider == "local"
        self.searches_web = self._endpoint.api != "chat"
        has_room = self.context_tokens >= CONTEXT_FOR_TOOLS or not self._endpoint.own_hardware
        stated = self._pricing.override.calls_tools
        self.calls_tools = has_room if stated is None else stated
        self._local = LocalServer(self._endpoint, self.context_tokens, runner)
        self._connection: Connection | None = None
        self._loading: asyncio.Future[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._local.stop()
        if self._connection:
            await self._connection.close()
        self._connection = None

    def warm_up(self) -> asyncio.Future[None]:
        """Start loading the provider's library in a thread, since that takes seconds."""
        self._loading = self._loading or asyncio.ensure_future(asyncio.to_thread(self._load))
        return asyncio.shield(self._loading)

    async def ask(
        self,
        turns: str | Sequence[str],
        *,
        meter: Meter,
        system: str = "",
        seed: int | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        """Make exactly one model call. A sequence of `turns` alternates user and assistant."""
        await self.warm_up()
        from kapso.models.connection import conversation

        messages = conversation(system, [turns] if isinstance(turns, str) else turns)
        return _reply(await self._send(messages, meter, seed, max_tokens=max_tokens))

    async def converse(
        self,
        prompt: str,
        tools: Sequence[Tool],
        *,
        meter: Meter,
        system: str = "",
        max_turns: int,
        seed: int | None = None,
    ) -> Reply:
        """Run the tools that the model calls, until it answers without calling one.

        If `max_turns` run out first, the reply is marked as cut off.
        """
        await self.warm_up()
        from kapso.models.connection import ToolDispatcher, conversation

        dispatcher, messages = ToolDispatcher(tools), conversation(system, [prompt])
        reply = Reply("", cut_off=True)
        for _ in range(max_turns):
            response = await self._send(messages, meter, seed, tools=dispatcher.definitions)
            reply = _reply(response)
            if reply.cut_off or not response.tool_calls:  # Half an edit must not be applied.
                return reply
            messages += [response, await dispatcher.answer(response.tool_calls, system)]
        return replace(reply, cut_off=True)

    async def search_web(self, prompt: str, meter: Meter) -> WebSearch:
        """Make one model call with the provider's own search tool. Check `searches_web` first."""
        await self.warm_up()
        from kapso.models.connection import answer_text, conversation, search_results

        connection = await self._connect(meter)
        response = await connection.send(conversation("", [prompt]), meter, seed=None, web=True)
        return WebSearch(answer_text(response), search_results(response))

    async def _send(
        self,
        messages: Sequence["ModelMessage"],
        meter: Meter,
        seed: int | None,
        max_tokens: int | None = None,
        tools: Sequence["ToolDefinition"] = (),
    ) -> "ModelResponse":
        """Send one request, and learn from a refusal what the model cannot do."""
        connection = await self._connect(meter)
        try:
            return await connection.send(
                messages, meter, seed=seed, max_tokens=max_tokens, tools=tools
            )
        except ToolsUnsupported:
            self.calls_tools = False
            raise
        except RuntimeGone:
            await self._local.stop()
            raise
        except PromptTooLong as error:
            self._lower_context(error.limit, messages, max_tokens or 0)
            raise

    def _lower_context(
        self, limit: int | None, refused: Sequence["ModelMessage"], reply_tokens: int
    ) -> None:
        """Lower `context_tokens` to the server's stated limit, or to well under what it refused."""
        if limit is None or limit >= self.context_tokens:
            parts = [part for message in refused for part in message.parts]
            tokens = sum(len(str(getattr(part, "content", ""))) for part in parts) // 4
            limit = max(SMALLEST_CONTEXT, (tokens + reply_tokens) * 3 // 4)
        self.context_tokens = min(self.context_tokens, limit)

    async def _connect(self, meter: Meter) -> "Connection":
        """Return the connection. An embedded server is started if need be, at a new address."""
        from kapso.models.connection import Connection

        endpoint = await self._local.start(meter.waiting) if self.embedded else self._endpoint
        if self._connection is None or self._connection.endpoint != endpoint:
            stale, self._connection = self._connection, Connection(endpoint, self._pricing)
            if stale:
                await stale.close()
        return self._connection

    def _load(self) -> None:
        import_module("kapso.models.connection").load_library(self._endpoint)


def _reply(response: "ModelResponse") -> Reply:
    from kapso.models.connection import answer_text

    stopped = response.finish_reason in ("length", "content_filter", "error")
    return Reply(answer_text(response), cut_off=stopped or response.state == "incomplete")
