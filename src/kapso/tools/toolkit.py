"""The toolkit gathers a campaign's tools: the configured gates, and third-party servers."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any

from kapso.agents.base import ToolEndpoint
from kapso.campaign.tool_access import ToolAccess, Toolkit
from kapso.config import ToolSettings
from kapso.errors import InputError
from kapso.models.tool import Tool
from kapso.runtime.process import ProcessRunner
from kapso.text import clip, printable
from kapso.tools.gates import (
    Gate,
    bank_gate,
    evaluate_gate,
    history_gate,
    inbox_gate,
    knowledge_gate,
    notes_gate,
    repo_memory_gate,
    research_gate,
)
from kapso.tools.mcp_server import Listener

LONGEST_RESULT = 12_000


@asynccontextmanager
async def open_toolkit(settings: ToolSettings, runner: ProcessRunner) -> AsyncIterator[Toolkit]:
    """Open the gates and connect to the servers that `settings` names.

    Raises `InputError` for an unknown gate, and for a server that is misconfigured or does not
    start.
    """
    async with AsyncExitStack() as opened:
        gates: dict[str, Gate] = {
            "evaluate": evaluate_gate.tools,
            "history": opened.enter_context(closing(history_gate.HistoryGate())).tools,
            "repo_memory": repo_memory_gate.tools,
            "notes": notes_gate.tools,
            "inbox": inbox_gate.tools,
            "knowledge": knowledge_gate.tools,
            "bank": bank_gate.tools,
            "research": research_gate.tools,
        }
        if unknown := [name for name in settings.gates if name not in gates]:
            raise InputError(
                f"tools.gates: unknown gate {unknown[0]!r}. Choose from: {', '.join(gates)}."
            )
        third_party: list[Tool] = []
        if settings.servers:
            module = await asyncio.to_thread(import_module, "kapso.tools.mcp_client")
            third_party = await opened.enter_async_context(module.connect(settings.servers, runner))
        chosen = [gates[name] for name in dict.fromkeys(settings.gates)]
        yield _ConfiguredToolkit(chosen, third_party, await opened.enter_async_context(Listener()))


@dataclass(frozen=True)
class _ConfiguredToolkit:
    gates: Sequence[Gate]
    third_party: Sequence[Tool]
    listener: Listener

    def tools(self, access: ToolAccess) -> Sequence[Tool]:
        return _LazyTools(partial(self._build, access))

    def serve(self, tools: Sequence[Tool]) -> AbstractAsyncContextManager[ToolEndpoint | None]:
        return self.listener.serve(tools)

    def _build(self, access: ToolAccess) -> list[Tool]:
        own = [tool for gate in self.gates for tool in gate(access)]
        return [_with_safe_output(tool, access.redact) for tool in (*own, *self.third_party)]


class _LazyTools(Sequence[Tool]):
    """Builds the tools on first use, since an agent that edits in one reply never looks at them."""

    def __init__(self, make: Callable[[], list[Tool]]) -> None:
        self._build = cache(make)

    def __len__(self) -> int:
        return len(self._build())

    def __getitem__(self, index: Any) -> Any:
        return self._build()[index]


def _with_safe_output(tool: Tool, redact: Callable[[str], str]) -> Tool:
    """Return `tool` with its results masked, clipped and free of terminal codes."""

    @wraps(tool.function)
    async def call(**arguments: object) -> str:
        return clip(redact(printable(await tool.function(**arguments))), LONGEST_RESULT)

    return replace(tool, function=call)
