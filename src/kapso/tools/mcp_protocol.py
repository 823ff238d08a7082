"""This module serves tools through the MCP SDK. It is slow to import, so import it late."""

import asyncio
import json
import logging
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import uvicorn
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from kapso.models.tool import Signature, WrongArguments
from kapso.tools.grant import Grant

Context = ServerRequestContext[Any]


class ToolError(Exception):
    """A call's failure. The client gets its message, marked as an error."""


def mcp_server(
    tools: Callable[[Context], Mapping[str, Signature]],
    run: Callable[[Context, Awaitable[str]], Awaitable[str]],
    instructions: str | None = None,
) -> Server[Any]:
    """Return an MCP server, for any transport.

    `tools` gives the tools that a request may use. `run` awaits a call, or raises `ToolError`.
    """

    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=name, description=each.tool.description, input_schema=each.schema())
                for name, each in tools(context).items()
            ]
        )

    async def call_tool(
        context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        offered = tools(context)
        if call.name not in offered:
            return _result(f"No tool has that name. Use: {', '.join(offered)}.", error=True)
        try:
            bound = offered[call.name].bind(json.dumps(call.arguments or {}))
            return _result(await run(context, bound), error=False)
        except (WrongArguments, ToolError) as error:
            return _result(str(error), error=True)

    return Server(
        "kapso",
        version=version("kapso-engine"),
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def silence_logs() -> None:
    """Keep the libraries' complaints about a bad peer from reaching the terminal."""
    for logger in map(logging.getLogger, ("mcp", "client", "uvicorn", "sse_starlette")):
        if not logger.handlers:
            logger.addHandler(logging.NullHandler())


def _result(text: str, *, error: bool) -> types.CallToolResult:
    # A file's name may hold bytes that JSON cannot carry.
    content = types.TextContent(text=text.encode(errors="replace").decode() or "(empty)")
    return types.CallToolResult(content=[content], is_error=error)


_GRANT = "kapso.grant"


async def serve_http(
    listener: socket.socket, grants: Mapping[str, Grant], stop: asyncio.Event
) -> None:
    """Serve streamable HTTP on `listener` until `stop` is set, to the tokens in `grants`."""
    silence_logs()
    protocol = mcp_server(lambda context: _grant(context).signatures, _run_granted)
    sessions = StreamableHTTPSessionManager(protocol, stateless=True)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token in grants:
            await sessions.handle_request({**scope, _GRANT: grants[token]}, receive, send)
        else:
            await PlainTextResponse("The token is missing or over.", 401)(scope, receive, send)

    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        timeout_graceful_shutdown=1,
        # An agent that was paused for a timed evaluation must find its connection still open.
        timeout_keep_alive=24 * 3600,
    )
    server = _ServerWithoutSignals(config)
    async with sessions.run(), asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve([listener]))
        await stop.wait()
        server.should_exit = True


class _ServerWithoutSignals(uvicorn.Server):
    """Leaves Ctrl-C and other signals to the campaign."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _grant(context: Context) -> Grant:
    assert context.request is not None
    grant: Grant = context.request.scope[_GRANT]
    return grant


async def _run_granted(context: Context, bound: Awaitable[str]) -> str:
    if (text := await _grant(context).run(bound)) is None:
        raise ToolError("Kapso could not finish this call, through no fault of yours. Stop now.")
    return text
