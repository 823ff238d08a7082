"""A gate is a group of tools that the config's `tools.gates` turns on or off.

Each gate has a function `tools`, which builds its tools for one agent's run. Models read the tools'
docstrings in every request, so those are kept short.
"""

import math
from collections.abc import Callable, Sequence

from kapso.campaign.tool_access import ToolAccess
from kapso.models.tool import Tool

Gate = Callable[[ToolAccess], Sequence[Tool]]

_PAGE_CHARACTERS = 8_000


def paginate(text: str, page: int) -> tuple[str, int, int]:
    """Return the page of `text` nearest to `page`, its number, and the number of pages.

    Redact the whole text first, since a page may end in the middle of a secret.
    """
    pages = max(1, math.ceil(len(text) / _PAGE_CHARACTERS))
    page = min(max(page, 1), pages)
    return text[(page - 1) * _PAGE_CHARACTERS : page * _PAGE_CHARACTERS], page, pages
