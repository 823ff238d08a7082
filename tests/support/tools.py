"""Serves tools over MCP, without a campaign."""

from contextlib import asynccontextmanager

from kapso.tools.mcp_server import Listener


@asynccontextmanager
async def serve(tools):
    """Yield the endpoint of `tools`, on a port of their own."""
    async with Listener() as listener, listener.serve(tools) as endpoint:
        yield endpoint
