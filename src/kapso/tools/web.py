"""Streamable HTTP on a socket that is already listening. Slow to import."""

import asyncio
import socket
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from kapso.tools.grant import Grant
from kapso.tools.protocol import Context, ToolError, mcp_server, silence_logs

_GRANT = "kapso.grant"


async def answer(listener: socket.socket, grants: Mapping[str, Grant], stop: asyncio.Event) -> None:
    """Serves each bearer of a token in `grants` until `stop` is set."""
    silence_logs()
    protocol = mcp_server(lambda context: _grant(context).signatures, _run)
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
    server = _Server(config)
    async with sessions.run(), asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve([listener]))
        await stop.wait()
        server.should_exit = True


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _grant(context: Context) -> Grant:
    assert context.request is not None
    grant: Grant = context.request.scope[_GRANT]
    return grant


async def _run(context: Context, bound: Awaitable[str]) -> str:
    if (text := await _grant(context).run(bound)) is None:
        raise ToolError("Kapso could not finish this call, through no fault of yours. Stop now.")
    return text
