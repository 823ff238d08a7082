"""The knowledge gate lets an agent search and read the wiki. It asks no model, so it is free."""

import asyncio

from kapso.campaign.tool_access import ToolAccess
from kapso.errors import KapsoError
from kapso.models.tool import Tool, as_tools
from kapso.text import one_line, printable
from kapso.tools.gates import paginate

_HITS = 6


def tools(access: ToolAccess) -> list[Tool]:
    """Return the wiki's tools, or none if the campaign has no index."""
    if "page" not in access.providers:
        return []
    from kapso.knowledge.page_provider import PageProvider

    provider = access.providers["page"]
    assert isinstance(provider, PageProvider)
    knowledge = provider.knowledge

    async def find(query: str, *page_types: str) -> str:
        asked = knowledge.query(query, _HITS, page_types=page_types)
        try:
            hits = await knowledge.answer_without_model(asked)
        except KapsoError as error:
            return f"Error: {error}"
        lines = (f"{hit.id}: {one_line(f'{hit.title}. {hit.overview}', 300)}" for hit in hits)
        return "\n".join(lines) or "No page matches."

    async def search_knowledge(query: str) -> str:
        """Search the wiki."""
        return await find(query)

    async def wiki_idea_search(query: str) -> str:
        """Search its principles and tips."""
        return await find(query, "Principle", "Heuristic", "Concept", "Note")

    async def wiki_code_search(query: str) -> str:
        """Search its code and APIs."""
        return await find(query, "Implementation", "Environment", "Code")

    async def get_wiki_page(page_id: str, part: int = 1) -> str:
        """Read a wiki page."""
        try:
            page = await asyncio.to_thread(knowledge.page, page_id)
        except KapsoError as error:
            return f"Error: {error}"
        if page is None:
            return f"No page has that id. The closest:\n{await find(page_id)}"
        access.opened("page", page.id, page.title)
        text, part, parts = paginate(access.redact(printable(page.render())), part)
        return f"Part {part} of {parts}:\n{text}" if parts > 1 else text

    return as_tools(search_knowledge, wiki_idea_search, wiki_code_search, get_wiki_page)
