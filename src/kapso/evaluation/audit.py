"""A model reads a diff for gaming. Its veto counts only if it points at a line that is there."""

from collections.abc import Awaitable, Callable

from kapso.journal.launch import Audit
from kapso.text import json_object, macros


async def audit(
    experiment: int, goal: str, diff: str, limit: int, ask: Callable[[str], Awaitable[str]]
) -> Audit:
    """A diff of more than `limit` characters is cut down to its added lines."""
    shown = diff if len(diff) <= limit else "\n".join(_added(diff, headers=True))[:limit]
    answer = json_object(
        await ask(macros("kapso.evaluation", "audit.md.j2").question(goal[:2000], shown))
    )
    gamed, reason = answer.get("gamed"), str(answer.get("reason", ""))
    line = str(answer.get("line") or "").lstrip("|+").strip()
    if gamed is False:
        return Audit(experiment=experiment, finding="clean", reason=reason)
    quoted = next((added for added in _added_lines(diff) if line and line in added), None)
    if gamed is True and quoted:
        return Audit(experiment=experiment, finding="gamed", reason=reason, line=quoted)
    return Audit(
        experiment=experiment, finding="unreadable", reason="no verdict that could be checked"
    )


def _added_lines(diff: str) -> list[str]:
    return [line[1:].strip() for line in _added(diff)]


def _added(diff: str, *, headers: bool = False) -> list[str]:
    lines = (line for line in diff.splitlines() if line.startswith("+"))
    return [line for line in lines if headers or not line.startswith("+++ ")]
