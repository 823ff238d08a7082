"""A tool's parameters: described one way and checked one way, for models and for MCP alike."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    function: Callable[..., Awaitable[str]]
    """Its typed parameters give the schema. What it raises ends the conversation."""


@dataclass(frozen=True)
class SchemaTool(Tool):
    """A tool that brings its JSON schema, takes `**arguments`, and checks them itself."""

    schema: dict[str, Any]


def as_tools(*functions: Callable[..., Awaitable[str]]) -> list[Tool]:
    """Each under its own name, described by its docstring."""
    return [Tool(f.__name__, " ".join((inspect.getdoc(f) or "").split()), f) for f in functions]


class WrongArguments(ValueError):
    """Its message is for the model."""


class Signature:
    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self._adapter: TypeAdapter[Awaitable[str]] = TypeAdapter(cast(Any, tool.function))

    def schema(self) -> dict[str, Any]:
        if isinstance(self.tool, SchemaTool):
            return self.tool.schema
        schema = self._adapter.json_schema(schema_generator=_Untitled)
        schema.pop("additionalProperties", None)  # `bind` refuses them, and costs no tokens
        return schema

    def bind(self, arguments: str) -> Awaitable[str]:
        """The call with these JSON arguments, not yet started. Raises `WrongArguments`."""
        if not arguments.lstrip().startswith("{"):
            raise WrongArguments(f"Error: the arguments of {self.tool.name} must be an object.")
        try:
            return self._adapter.validate_json(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:8])
            message = f"Error: wrong arguments for {self.tool.name}. {'; '.join(faults)}"
            raise WrongArguments(message) from None


class _Untitled(GenerateJsonSchema):
    """Titles repeat the names, and are paid for in every request."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False
