"""This module talks to a model through pydantic-ai, and repeats requests during an outage."""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import count
from typing import cast

import httpx2
from pydantic_ai import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
)
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import (
    ModelAPIError,
    ModelConnectionError,
    ModelHTTPError,
    ModelInvalidResponseError,
    UnexpectedModelBehavior,
)
from pydantic_ai.messages import NativeToolReturnPart, UserPromptPart, WebCitationSource
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from kapso.models.failures import explain, status_of, worth_waiting
from kapso.models.prices import Pricing
from kapso.models.providers import Endpoint, is_own_machine
from kapso.models.tool import Signature, Tool, WrongArguments
from kapso.models.usage import Meter, Usage

FIRST_WAIT, LONGEST_WAIT = 0.5, 60.0
CONNECT_SECONDS, READ_SECONDS = 5.0, 3600.0
MOST_SEARCHES = 5
LEADING_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)


class Connection:
    """An HTTP connection to one model at one address."""

    def __init__(self, endpoint: Endpoint, pricing: Pricing) -> None:
        self.endpoint = endpoint
        self._pricing = pricing
        self._reached = False
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(READ_SECONDS, connect=CONNECT_SECONDS),
            trust_env=not is_own_machine(endpoint.url),  # A proxy cannot reach our loopback.
        )
        self._model = _build_model(endpoint, self._http)

    async def close(self) -> None:
        """Close the HTTP client."""
        await self._http.aclose()

    async def send(
        self,
        messages: Sequence[ModelMessage],
        meter: Meter,
        *,
        seed: int | None,
        max_tokens: int | None = None,
        tools: Sequence[ToolDefinition] = (),
        web: bool = False,
    ) -> ModelResponse:
        """Send one request and return its response, however long the provider is out or limits us.

        `meter` approves each attempt and records the usage. A lasting failure raises what
        `failures.explain` makes of it.
        """
        settings = self._settings(seed, max_tokens, cache=bool(tools))
        parameters = ModelRequestParameters(function_tools=list(tools))
        if web:
            # The others cannot limit searches, and OpenAI lists the results only on request.
            most = MOST_SEARCHES if self.endpoint.api == "anthropic" else None
            parameters.native_tools.append(WebSearchTool(max_uses=most, optional=True))
            settings |= cast(ModelSettings, {"openai_include_web_search_sources": True})
        began = time.monotonic()
        for failures in count(1):
            meter.approve()
            try:
                response = await self._request(messages, settings, parameters)
            except UnexpectedModelBehavior as error:
                meter.record(Usage(model_calls=1, cost_usd=self._pricing.cost(RequestUsage())))
                raise explain(error, self.endpoint) from None
            except ModelAPIError as error:
                self._reached |= not isinstance(error, ModelConnectionError)
                tried = (failures, time.monotonic() - began)
                if not worth_waiting(error, self.endpoint, self._reached, *tried):
                    raise explain(error, self.endpoint, bool(tools)) from None
                await self._wait(error, failures, meter)
            else:
                break
        self._reached = True
        meter.record(self._usage(response))
        return response

    async def _request(
        self,
        messages: Sequence[ModelMessage],
        settings: ModelSettings,
        parameters: ModelRequestParameters,
    ) -> ModelResponse:
        try:
            return await model_request(
                self._model, messages, model_settings=settings, model_request_parameters=parameters
            )
        except ModelInvalidResponseError as error:
            match error.body:  # A gateway that has already said 200 puts the status in the body.
                case {"error": {"code": int(status)}}:
                    raise ModelHTTPError(status, self.endpoint.model, error.body) from error
            raise
        except (AttributeError, TypeError) as error:  # Some libraries do not check a reply's shape.
            raise UnexpectedModelBehavior(f"Its reply cannot be read ({error})") from error

    async def _wait(self, error: ModelAPIError, failures: int, meter: Meter) -> None:
        """Sleep before the next attempt, for as long as the server asks or else ever longer."""
        backoff = min(LONGEST_WAIT, FIRST_WAIT * 2 ** min(failures - 1, 10))
        # "Retry-After: 0" must not make a busy loop.
        seconds = max(
            error.retry_after or 0, backoff if error.retry_after is None else backoff / 10
        )
        status = status_of(error)
        cause = {429: "is rate limited", 0: "does not answer"}.get(status, f"is out ({status})")
        with meter.resting(f"{self.endpoint.name} {cause}; trying again in {seconds:.3g} s"):
            await asyncio.sleep(seconds)

    def _settings(self, seed: int | None, max_tokens: int | None, cache: bool) -> ModelSettings:
        # The other libraries would copy their whole client for each request that says this.
        settings = (
            ModelSettings(max_retries=0) if self.endpoint.api == "google" else ModelSettings()
        )
        if seed is not None and self.endpoint.api in ("chat", "google"):
            settings["seed"] = seed % 2**31
        if max_tokens is not None:
            settings["max_tokens"] = max_tokens
        if cache and self.endpoint.api != "chat":
            settings["cache"] = True
        return settings

    def _usage(self, response: ModelResponse) -> Usage:
        return Usage(
            model_calls=1,
            input_tokens=response.usage.input_tokens,
            output_tokens=response.usage.output_tokens,
            cost_usd=self._pricing.cost(response.usage),
        )


def conversation(system: str, turns: Sequence[str]) -> list[ModelMessage]:
    """Return `turns`, which alternate between user and assistant, as pydantic-ai's messages."""
    return [
        ModelResponse([TextPart(turn or "(empty)")])  # Providers refuse an empty turn.
        if index % 2
        else ModelRequest([UserPromptPart(turn)], instructions=system or None)
        for index, turn in enumerate(turns)
    ]


def answer_text(response: ModelResponse) -> str:
    """Return a response's text without the `<think>` block that some models begin with."""
    text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
    return LEADING_THOUGHTS.sub("", text)


def search_results(response: ModelResponse) -> list[str] | None:
    """Return the addresses that a web search gave, cited ones first, or None if there was none."""
    parts = response.parts
    results = [part.content for part in parts if isinstance(part, NativeToolReturnPart)]
    citations = [each for p in parts if isinstance(p, TextPart) for each in p.citations or ()]
    cited = [s.url for each in citations for s in each.sources if isinstance(s, WebCitationSource)]
    return [*cited, *_addresses(results)] if results or cited else None


def _addresses(result: object) -> Iterator[str]:
    """Yield the addresses in a search result of any provider.

    Anthropic gives a list, OpenAI gives `sources`, and Google gives either, with `uri` for `url`.
    """
    match result:
        case {"url": str(address)} | {"uri": str(address)}:
            yield address
        case dict():
            yield from _addresses(list(result.values()))
        case list():
            for each in result:
                yield from _addresses(each)


def load_library(endpoint: Endpoint) -> None:
    """Import the client library of this provider alone, since each takes about a second."""
    library = "openai" if endpoint.api in ("chat", "responses") else endpoint.api
    for part in ("models", "providers"):
        import_module(f"pydantic_ai.{part}.{library}")


def _build_model(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    name, url, key = endpoint.model, endpoint.url, endpoint.key or "no-key"
    if endpoint.api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AnthropicProvider(api_key=key, base_url=url, http_client=http)
        anthropic.client.max_retries = 0
        return AnthropicModel(name, provider=anthropic)
    if endpoint.api == "google":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        google = GoogleProvider(api_key=key, base_url=url, http_client=http)
        return GoogleModel(name, provider=google)

    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    openai = OpenAIProvider(api_key=key, base_url=url, http_client=http)
    openai.client.max_retries = 0
    if endpoint.api == "responses":
        return OpenAIResponsesModel(name, provider=openai)
    profile = OpenAIModelProfile(
        # With its usual tags the library would also cut "<think>" out of the code in a reply,
        # and pass off thoughts that were cut short as the answer.
        thinking_tags=("<\0think>", "</\0think>"),
        openai_chat_supports_max_completion_tokens=not endpoint.own_hardware,
        # True of OpenAI's own address, but a gateway may translate. Let the server decide.
        openai_chat_function_tools_require_reasoning_off=False,
    )
    return OpenAIChatModel(name, provider=openai, profile=profile)


class ToolDispatcher:
    """The tools of one conversation: their definitions for the model, and a way to run them."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: Signature(tool) for tool in tools}
        self.definitions = [
            ToolDefinition(
                name=name,
                description=signature.tool.description,
                parameters_json_schema=signature.schema(),
                # Strict mode refuses much of other servers' schemas, and `bind` checks anyway.
                strict=False,
            )
            for name, signature in self._tools.items()
        ]

    async def answer(self, calls: Sequence[ToolCallPart], system: str) -> ModelRequest:
        """Run `calls`, and return the request that gives the model their results.

        They run one after another, since a later one may need an earlier one's edit.
        """
        results = [
            ToolReturnPart(call.tool_name, await self._run(call) or "(empty)", call.tool_call_id)
            for call in calls
        ]
        return ModelRequest(results, instructions=system or None)

    async def _run(self, call: ToolCallPart) -> str:
        """Run one call. A wrong name or wrong arguments go back to the model as the result."""
        signature = self._tools.get(call.tool_name)
        if signature is None:
            return f"Error: no tool is named {call.tool_name}. Use: {', '.join(self._tools)}."
        try:
            result = signature.bind(call.args_as_json_str())
        except WrongArguments as error:
            return str(error)
        return await result
