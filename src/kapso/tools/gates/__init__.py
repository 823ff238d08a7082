"""A gate is a group of tools that the config opens or closes. Docstrings are what models read."""

import inspect
from collections.abc import Awaitable, Callable, Sequence

from kapso.campaign.toolkit import ToolAccess
from kapso.runtime.model import Tool

Gate = Callable[[ToolAccess], Sequence[Tool]]


def as_tools(*functions: Callable[..., Awaitable[str]]) -> list[Tool]:
    return [Tool(f.__name__, " ".join((inspect.getdoc(f) or "").split()), f) for f in functions]
