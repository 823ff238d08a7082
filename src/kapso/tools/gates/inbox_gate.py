"""The inbox gate lets an agent pause and ask for what only the user can provide."""

from kapso.campaign.tool_access import ToolAccess
from kapso.errors import InputError
from kapso.models.tool import Tool, as_tools
from kapso.text import one_line


def tools(access: ToolAccess) -> list[Tool]:
    """Return the tool that puts a request in the user's inbox."""

    async def request_from_user(key: str, hit: str, tried: str, fix: str, next_steps: str) -> str:
        """Pause for what only the user can provide, such as a credential; never for advice.
        key: its name. hit: the obstacle. fix: what the user must do."""
        key = one_line(access.redact(key), 80)
        if not (key and hit.strip() and fix.strip()):
            return "Not sent: key, hit and fix must not be empty."
        try:
            number = access.request_from_user(key, hit, tried, fix, next_steps)
        except InputError as refusal:
            return f"Not sent: {refusal}"
        return (
            f"Request {number} is in the user's inbox. End your turn now. "
            "Your work is kept, and you will go on with the user's reply."
        )

    return as_tools(request_from_user)
