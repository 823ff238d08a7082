"""Describes functions to a model and runs the calls that it makes."""

from collections.abc import Sequence

from pydantic_ai import ModelRequest, ToolCallPart, ToolDefinition, ToolReturnPart

from kapso.models.tool import Signature, Tool, WrongArguments


class Toolbox:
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
        """Runs the calls one after another, since a later one may need an earlier one's edit."""
        results = [
            ToolReturnPart(call.tool_name, await self._run(call) or "(empty)", call.tool_call_id)
            for call in calls
        ]
        return ModelRequest(results, instructions=system or None)

    async def _run(self, call: ToolCallPart) -> str:
        """The model's own mistakes go back to it as the result."""
        signature = self._tools.get(call.tool_name)
        if signature is None:
            return f"Error: no tool is named {call.tool_name}. Use: {', '.join(self._tools)}."
        try:
            result = signature.bind(call.args_as_json_str())
        except WrongArguments as error:
            return str(error)
        return await result
