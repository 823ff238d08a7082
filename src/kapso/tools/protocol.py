"""Tools in the words of MCP, for any transport. Slow to import."""

import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext

from kapso.models.tool import Signature, WrongArguments

Context = ServerRequestContext[Any]


class ToolError(Exception):
    """The client gets its message, marked as an error."""


def mcp_server(
    tools: Callable[[Context], Mapping[str, Signature]],
    run: Callable[[Context, Awaitable[str]], Awaitable[str]],
    instructions: str | None = None,
) -> Server[Any]:
    """`tools` says what a request may use. `run` awaits a call, or raises `ToolError`."""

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
    """Without a handler, what these libraries say of a bad peer would reach the terminal."""
    for logger in map(logging.getLogger, ("mcp", "client", "uvicorn", "sse_starlette")):
        if not logger.handlers:
            logger.addHandler(logging.NullHandler())


def _result(text: str, *, error: bool) -> types.CallToolResult:
    # A file's name may hold bytes that JSON cannot carry.
    content = types.TextContent(text=text.encode(errors="replace").decode() or "(empty)")
    return types.CallToolResult(content=[content], is_error=error)
