"""The repo memory gate tells an agent what is known about the code that it started from."""

from functools import cache

from kapso.brief.repo_memory import ARCHITECTURE, RepoMemory
from kapso.campaign.tool_access import ToolAccess
from kapso.models.tool import Tool, as_tools


def tools(access: ToolAccess) -> list[Tool]:
    """Return the tools that summarise, list and read the repo memory."""
    memory = cache(access.repo_memory)

    async def get_repo_memory_summary() -> str:
        """Show the layout and what earlier agents learned."""
        claims = [each.describe() for each in memory().most_useful((), 8)]
        return "\n".join([*memory().architecture, *(["", "Learned:", *claims] if claims else [])])

    async def list_repo_memory_sections() -> str:
        """List the topics they learned about."""
        return _contents(memory())

    async def get_repo_memory_section(section: str) -> str:
        """Read what they learned on a topic."""
        name = "_".join(section.lower().split())
        if (claims := memory().sections().get(name)) is None:
            return f"There is no such section. Choose from:\n{_contents(memory())}"
        layout = memory().architecture if name == ARCHITECTURE else []
        return "\n".join([*layout, *(f"#{each.experiment}: {each.describe()}" for each in claims)])

    return as_tools(get_repo_memory_summary, list_repo_memory_sections, get_repo_memory_section)


def _contents(memory: RepoMemory) -> str:
    lines = []
    for name, claims in memory.sections().items():
        stale = sum(bool(each.changed) for each in claims)
        layout = "the layout, " if name == ARCHITECTURE else ""
        lines.append(f"{name}: {layout}{len(claims) - stale} fresh, {stale} stale")
    return "\n".join(lines)
