"""This module defines a tool, and describes and checks its arguments for models and MCP alike."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema


@dataclass(frozen=True)
class Tool:
    """A function that a model may call, with the name and description that the model sees."""

    name: str
    description: str
    function: Callable[..., Awaitable[str]]
    """Its typed parameters give the tool's schema. An exception in it ends the conversation."""


@dataclass(frozen=True)
class SchemaTool(Tool):
    """A tool that has its own JSON schema, takes `**arguments`, and checks them itself."""

    schema: dict[str, Any]


def as_tools(*functions: Callable[..., Awaitable[str]]) -> list[Tool]:
    """Return a tool for each function, under its name and described by its docstring."""
    return [Tool(f.__name__, " ".join((inspect.getdoc(f) or "").split()), f) for f in functions]


class WrongArguments(ValueError):
    """A model called a tool with invalid arguments. The message is written for the model."""


class Signature:
    """The parameters of a tool, as a JSON schema and as a check of a model's arguments."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self._adapter: TypeAdapter[Awaitable[str]] = TypeAdapter(cast(Any, tool.function))

    def schema(self) -> dict[str, Any]:
        """Return the JSON schema of the tool's arguments."""
        if isinstance(self.tool, SchemaTool):
            return self.tool.schema
        schema = self._adapter.json_schema(schema_generator=_SchemaWithoutTitles)
        schema.pop("additionalProperties", None)  # `bind` refuses them, and costs no tokens
        return schema

    def bind(self, arguments: str) -> Awaitable[str]:
        """Return the unstarted call with these JSON `arguments`, or raise `WrongArguments`."""
        if not arguments.lstrip().startswith("{"):
            raise WrongArguments(f"Error: the arguments of {self.tool.name} must be an object.")
        try:
            return self._adapter.validate_json(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:8])
            message = f"Error: wrong arguments for {self.tool.name}. {'; '.join(faults)}"
            raise WrongArguments(message) from None


class _SchemaWithoutTitles(GenerateJsonSchema):
    """A schema generator that omits titles, which repeat the names and cost tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False
