"""The research gate lets an agent do web research in the middle of an experiment."""

import asyncio
from importlib import import_module

from kapso.campaign.tool_access import ToolAccess
from kapso.errors import InputError, KapsoError, OutOfBudget
from kapso.models.tool import Tool, as_tools
from kapso.research.base import ResearchContext, search_methods
from kapso.research.findings import ResearchDepth, ResearchMode
from kapso.research.researcher import check_request


def tools(access: ToolAccess) -> list[Tool]:
    """Return the research tools, or none if there is no way to search."""
    if (available := access.research) is None:
        return []
    settings, model = available.config.research, available.session
    try:
        search_methods(settings, model)
    except InputError:
        return []

    async def search_web(query: str, mode: ResearchMode, depth: ResearchDepth) -> str:
        module = await asyncio.to_thread(import_module, "kapso.research.research_run")
        context = ResearchContext(model)
        try:
            modes = check_request(query, mode, depth)
            research = module.ResearchRun(
                settings, context, model, access.redact(query), modes, depth
            )
            return str((await research.run()).to_string())
        except OutOfBudget:
            raise
        except KapsoError as error:
            return f"No findings. {error}"

    async def research_idea(query: str) -> str:
        """Find approaches on the web."""
        return await search_web(query, "idea", "light")

    async def research_implementation(query: str) -> str:
        """Find code on the web."""
        return await search_web(query, "implementation", "light")

    async def research_study(query: str) -> str:
        """Get a web report. Slow."""
        return await search_web(query, "study", "deep")

    return as_tools(research_idea, research_implementation, research_study)
