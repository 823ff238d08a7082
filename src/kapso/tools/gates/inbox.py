"""Asking for what only the user can provide."""

from kapso.campaign.toolkit import ToolAccess
from kapso.runtime.model import Tool
from kapso.text import clip, one_line, printable
from kapso.tools.gates import as_tools

_MOST_IN_A_RUN = 3
_END = "End your turn now. Your work is kept, and you will go on with the user's reply."


def tools(access: ToolAccess) -> list[Tool]:
    asked: dict[str, int] = {}

    async def request_from_user(key: str, hit: str, tried: str, fix: str, next_steps: str) -> str:
        """Pause for what only the user can provide, such as a credential or access; never for
        advice. key: its short name. hit: the obstacle. tried: what you did about it. fix: what
        the user must do. next_steps: what you will do then."""
        key = one_line(access.redact(key), 80)
        if not (key and hit.strip() and fix.strip()):
            return "Not sent: key, hit and fix must not be empty."
        if key not in asked:
            if len(asked) == _MOST_IN_A_RUN:
                return f"Not sent: the user has enough requests from you. {_END}"
            texts = (hit, tried, fix, next_steps)
            safe = (clip(access.redact(printable(text)).strip(), 2000) for text in texts)
            asked[key] = access.request_from_user(key, *safe)
        return f"Request {asked[key]} is in the user's inbox. {_END}"

    return as_tools(request_from_user)
