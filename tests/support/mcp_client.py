"""The SDK's own client, pointed at one of Kapso's endpoints."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def connect(endpoint, mode="auto"):
    headers = {"Authorization": f"Bearer {endpoint.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(endpoint.url, http_client=http), mode=mode) as client,
    ):
        yield client


async def call(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    return result.is_error, result.content[0].text
