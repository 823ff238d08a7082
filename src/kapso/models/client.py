"""The one way to call a model. Cheap to import: pydantic-ai is loaded at the first call."""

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
    text: str
    """Without the model's reasoning. May be empty."""
    cut_off: bool
    """By the limit on tokens, by the provider's filter, or by a stream that broke off."""


@dataclass(frozen=True)
class WebSearch:
    """What came of letting a model search the web."""

    text: str
    urls: list[str] | None
    """The results, as far as they are disclosed. None if it did not search."""


class ModelClient:
    """One model, named `provider:name`, for any number of tasks at once.

    Outages and rate limits are waited out, so callers set their own deadline. What the user must
    put right raises `AgentUnavailable`, and any other lasting failure an `AgentFailed`.
    """

    def __init__(self, name: str, settings: ModelSettings, runner: "ProcessRunner") -> None:
        self._endpoint = find_endpoint(name)
        self._tariff = Pricing(self._endpoint, settings)
        self.name = self._endpoint.name
        self.priced = self._tariff.priced
        self.context_tokens = self._tariff.context_tokens
        self.embedded = self._endpoint.provider == "local"
        self.searches_web = self._endpoint.wire != "chat"
        roomy = self.context_tokens >= CONTEXT_FOR_TOOLS or not self._endpoint.own_hardware
        stated = self._tariff.override.calls_tools
        self.calls_tools = roomy if stated is None else stated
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
        """Loads the provider's library, which takes seconds, while other work goes on."""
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
        """Exactly one model call. A sequence alternates between user and assistant."""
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
        """Runs the tools that the model calls until it answers without one, or turns run out."""
        await self.warm_up()
        from kapso.models.connection import conversation
        from kapso.models.toolbox import Toolbox

        toolbox, messages = Toolbox(tools), conversation(system, [prompt])
        reply = Reply("", cut_off=True)
        for _ in range(max_turns):
            response = await self._send(messages, meter, seed, tools=toolbox.definitions)
            reply = _reply(response)
            if reply.cut_off or not response.tool_calls:  # Half an edit must not be applied.
                return reply
            messages += [response, await toolbox.answer(response.tool_calls, system)]
        return replace(reply, cut_off=True)

    async def search_web(self, prompt: str, meter: Meter) -> WebSearch:
        """One model call with the provider's own search tool. Only if `searches_web`."""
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
        """To the limit that the server names, or else to well under what it refused."""
        if limit is None or limit >= self.context_tokens:
            parts = [part for message in refused for part in message.parts]
            tokens = sum(len(str(getattr(part, "content", ""))) for part in parts) // 4
            limit = max(SMALLEST_CONTEXT, (tokens + reply_tokens) * 3 // 4)
        self.context_tokens = min(self.context_tokens, limit)

    async def _connect(self, meter: Meter) -> "Connection":
        from kapso.models.connection import Connection

        endpoint = await self._local.start(meter.waiting) if self.embedded else self._endpoint
        if self._connection is None or self._connection.endpoint != endpoint:
            stale, self._connection = self._connection, Connection(endpoint, self._tariff)
            if stale:
                await stale.close()
        return self._connection

    def _load(self) -> None:
        import_module("kapso.models.connection").load_library(self._endpoint)


def _reply(response: "ModelResponse") -> Reply:
    from kapso.models.connection import answer_text

    stopped = response.finish_reason in ("length", "content_filter", "error")
    return Reply(answer_text(response), cut_off=stopped or response.state == "incomplete")
