"""This module connects to the third-party MCP servers that the config names.

Kapso is their only client and passes their tools on, so agents need none of their keys.
"""

import asyncio
import json
import os
import re
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
from mcp import Client, MCPError, types
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client

from kapso.config import VARIABLE, ToolServer, with_variables
from kapso.errors import InputError
from kapso.models.tool import SchemaTool, Tool
from kapso.runtime.process import ProcessRunner
from kapso.runtime.redaction import Redactor
from kapso.text import one_line
from kapso.tools.mcp_protocol import silence_logs
from kapso.tools.pipes import stdio_transport

START_SECONDS = 60
_MOST_PAGES = 50
_LONGEST_NAME = 50
"""Providers allow 64 characters, and agents' programs add a prefix."""


@asynccontextmanager
async def connect(
    servers: Mapping[str, ToolServer], runner: ProcessRunner
) -> AsyncIterator[list[Tool]]:
    """Connect to `servers`, and yield all their tools, each named `SERVER_TOOL`."""
    silence_logs()
    connections = [_Connection(name, entry, runner) for name, entry in servers.items()]
    # Each has a task of its own, or the SDK's task groups would wrap the campaign's exceptions.
    tasks = [asyncio.create_task(connection.keep_open()) for connection in connections]
    try:
        yield [tool for connection in connections for tool in await connection.tools()]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


class _Connection:
    def __init__(self, name: str, entry: ToolServer, runner: ProcessRunner) -> None:
        self._name, self._runner = name, runner
        self._entry = self._expanded(self._checked(entry))
        named = {**os.environ, **self._entry.env, **self._entry.headers}
        bare = {f"{key}_TOKEN": text.rpartition(" ")[2] for key, text in entry.headers.items()}
        self._redact = Redactor(named | bare, also_secret=VARIABLE.findall(entry.model_dump_json()))
        self._started_or_failed = asyncio.Event()
        self._client: Client | None = None
        self._listed: list[types.Tool] = []
        self._failure = ""

    async def keep_open(self) -> None:
        """Connect, and stay connected until cancelled. A failure is kept for callers to report."""
        try:
            async with asyncio.timeout(START_SECONDS) as start, AsyncExitStack() as opened:
                client = await self._open(opened)
                self._listed = await _list_tools(client)
                start.reschedule(None)
                self._client = client
                self._started_or_failed.set()
                await asyncio.Future()
        except Exception as error:  # noqa: BLE001 - `tools` and `_call` report it.
            self._failure = self._failure or _cause(error)
        finally:
            self._client = None
            self._started_or_failed.set()

    async def tools(self) -> list[Tool]:
        """Wait for the server to start, and return its tools. Raises `InputError` if it fails."""
        await self._started_or_failed.wait()
        if self._client is None:
            raise self._config_error(
                f"the server did not start ({self._reason()}). Fix or remove it"
            )
        return [self._as_tool(tool) for tool in self._listed]

    async def _open(self, opened: AsyncExitStack) -> Client:
        entry = self._entry
        if entry.url:
            http = httpx2.AsyncClient(headers=entry.headers, timeout=httpx2.Timeout(30, read=None))
            await opened.enter_async_context(http)
            transport = streamable_http_client(
                entry.url, http_client=http, keep_open_on_network_error=True
            )
            return await opened.enter_async_context(Client(transport, validate_tool_results=False))
        argv, env = [str(entry.command), *entry.args], get_default_environment() | entry.env
        pipes = stdio_transport(self._runner, argv, env, self._on_exit)
        return await opened.enter_async_context(Client(pipes, validate_tool_results=False))

    def _on_exit(self, why: str) -> None:
        self._failure = why

    def _as_tool(self, tool: types.Tool) -> Tool:
        async def call(**arguments: object) -> str:
            return self._redact(await self._call(tool.name, arguments))

        name = f"{self._name}_{tool.name}"
        if not re.fullmatch(rf"[\w-]{{,{_LONGEST_NAME}}}", name, re.ASCII):
            plain = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[: _LONGEST_NAME - 9]
            name = f"{plain}_{zlib.crc32(name.encode()):08x}"
        return SchemaTool(name, self._redact(tool.description or ""), call, tool.input_schema)

    async def _call(self, name: str, arguments: dict[str, object]) -> str:
        """Call a tool.

        A failure is returned as text for the agent, and does not end the campaign.
        """
        if self._client is None or self._failure:
            return f"Error: the server {self._name} is gone ({self._reason()})."
        try:
            result = await self._client.call_tool(name, arguments)
        except (MCPError, ValueError, RuntimeError) as error:
            return f"Error from the server {self._name}: {self._reason(_cause(error))}"
        return "Error: " * result.is_error + _text(result)

    def _reason(self, otherwise: str = "") -> str:
        return one_line(self._redact(self._failure or otherwise), 500)

    def _checked(self, entry: ToolServer) -> ToolServer:
        if not re.fullmatch(r"[A-Za-z][\w-]*", self._name, re.ASCII):
            raise self._config_error("name it with a letter, then letters, digits, - and _")
        if bool(entry.command) == bool(entry.url):
            raise self._config_error("give either `command` or `url`")
        if (entry.args or entry.env) if entry.url else entry.headers:
            raise self._config_error("`args` and `env` go with `command`, and `headers` with `url`")
        return entry

    def _expanded(self, entry: ToolServer) -> ToolServer:
        """Return `entry` with each `${VARIABLE}` filled in."""

        def filled(text: str) -> str:
            whole = with_variables(text, f"tools.servers.{self._name}")
            return text if whole == text else whole.strip()  # A key from a file ends in a newline.

        return ToolServer(
            command=entry.command and filled(entry.command),
            args=tuple(map(filled, entry.args)),
            env={name: filled(text) for name, text in entry.env.items()},
            url=entry.url and filled(entry.url),
            headers={name: filled(text) for name, text in entry.headers.items()},
        )

    def _config_error(self, why: str) -> InputError:
        return InputError(f"tools.servers.{one_line(self._name)}: {why}.")


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            break
    return list(tools.values())


def _text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content)
    parts = (getattr(block, "resource", block) for block in result.content)
    texts = (getattr(part, "text", None) or getattr(part, "uri", None) for part in parts)
    return "\n".join(str(text or "(content that is not text)") for text in texts)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"no answer in {START_SECONDS} s"
    return str(error) or type(error).__name__
