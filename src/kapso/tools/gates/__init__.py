"""A gate is a group of tools that the config opens or closes. Docstrings are what models read."""

from collections.abc import Callable, Sequence

from kapso.campaign.tool_access import ToolAccess
from kapso.models.tool import Tool

Gate = Callable[[ToolAccess], Sequence[Tool]]
