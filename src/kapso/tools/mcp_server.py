"""This module offers tools to agents' programs over MCP, on a loopback port or on stdio.

The SDK takes a second to import, so it is loaded only when a client connects.
"""

import asyncio
import secrets
import socket
import traceback
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Self

from kapso.agents.base import ToolEndpoint
from kapso.errors import KapsoError
from kapso.models.tool import Signature, Tool
from kapso.tools.grant import Grant


class Listener:
    """One port on loopback, opened when first needed, for all the agents of a campaign."""

    def __init__(self) -> None:
        self._grants: dict[str, Grant] = {}
        self._socket: socket.socket | None = None
        self._serving: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stop.set()
        if self._serving:
            await self._serving
        elif self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()

    @asynccontextmanager
    async def serve(self, tools: Sequence[Tool]) -> AsyncIterator[ToolEndpoint | None]:
        """Offer `tools` under a new token, and yield its endpoint, or None if there are no tools.

        Leaving the block revokes the token, cancels its calls, and raises any unexpected exception
        of a tool.
        """
        if not tools:
            yield None
            return
        url, token, grant = self._url(), secrets.token_hex(32), Grant(tools)
        self._grants[token] = grant
        try:
            yield ToolEndpoint(url, token)
        finally:
            del self._grants[token]
            await grant.end()
        if self._serving and self._serving.done():
            self._serving.result()

    def _url(self) -> str:
        if self._socket is None:
            self._socket = socket.create_server(("127.0.0.1", 0))
            # Or each answer's body would wait 40 ms for its headers to be acknowledged.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asyncio.get_running_loop().add_reader(self._socket, self._on_first_client, self._socket)
        return f"http://127.0.0.1:{self._socket.getsockname()[1]}/mcp"

    def _on_first_client(self, listener: socket.socket) -> None:
        """Start the server. The first client waits in the socket's queue meanwhile."""
        asyncio.get_running_loop().remove_reader(listener)
        self._serving = asyncio.create_task(self._serve_http(listener))

    async def _serve_http(self, listener: socket.socket) -> None:
        with listener:
            protocol = await asyncio.to_thread(import_module, "kapso.tools.mcp_protocol")
            await protocol.serve_http(listener, self._grants, self._stop)


async def serve_stdio(tools: Sequence[Tool], *, instructions: str) -> None:
    """Serve `tools` until stdin closes. An error in one call does not end the session."""
    from mcp.server.stdio import stdio_server

    from kapso.tools.mcp_protocol import ToolError, mcp_server

    async def run(_: object, bound: Awaitable[str]) -> str:
        try:
            return await bound
        except KapsoError as error:
            raise ToolError(str(error)) from None
        except Exception as error:
            traceback.print_exc()
            raise ToolError(f"A fault in Kapso: {error!r}. Its log has the details.") from error

    signatures = {tool.name: Signature(tool) for tool in tools}
    server = mcp_server(lambda _: signatures, run, instructions)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
