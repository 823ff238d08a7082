"""The notes gate lets agents that work at the same time leave short notes for each other."""

from kapso.brief.agent_report import LONGEST, latest_notes
from kapso.campaign.tool_access import ToolAccess
from kapso.models.tool import Tool, as_tools
from kapso.text import one_line

_MOST_IN_A_RUN = 10


def tools(access: ToolAccess) -> list[Tool]:
    """Return the tool that leaves a note and reads those of the others."""
    left: set[str] = set()

    async def leave_note(text: str) -> str:
        """Tell other workers a line; returns their notes."""
        note = one_line(access.redact(text), LONGEST)
        if note and note not in left and len(left) < _MOST_IN_A_RUN:
            left.add(note)
            access.leave_note(note)
        outcome = "Noted." if note in left else "Not noted: it is empty, or one too many."
        others = latest_notes(access.history, access.experiment.id, 8, access.redact)
        return "\n".join([outcome, "From the others:" if others else "No other notes.", *others])

    return as_tools(leave_note)
