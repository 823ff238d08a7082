"""Describes functions to a model and runs the calls that it makes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pydantic_ai
from pydantic import ValidationError
from pydantic_ai import ModelRequest, ToolCallPart, ToolReturnPart

if TYPE_CHECKING:
    from kapso.runtime.model import Tool


class Toolbox:
    def __init__(self, tools: Sequence["Tool"]) -> None:
        self._tools = {
            tool.name: pydantic_ai.Tool(
                tool.function, name=tool.name, description=tool.description, takes_ctx=False
            )
            for tool in tools
        }
        self.definitions = [tool.tool_def for tool in self._tools.values()]

    async def answer(self, calls: Sequence[ToolCallPart], system: str) -> ModelRequest:
        """Runs the calls one after another, since a later one may need an earlier one's edit."""
        results = [
            ToolReturnPart(call.tool_name, await self._run(call) or "(empty)", call.tool_call_id)
            for call in calls
        ]
        return ModelRequest(results, instructions=system or None)

    async def _run(self, call: ToolCallPart) -> str:
        """The model's own mistakes go back to it as the result."""
        tool = self._tools.get(call.tool_name)
        if tool is None:
            return f"Error: no tool is named {call.tool_name}. Use: {', '.join(self._tools)}."
        try:
            arguments = tool.function_schema.validator.validate_json(call.args_as_json_str())
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return f"Error: wrong arguments for {call.tool_name}. {'; '.join(faults)}"
        return str(await tool.function_schema.function(**arguments))
