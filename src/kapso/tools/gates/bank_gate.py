"""The bank gate lets an agent read the lessons of earlier campaigns.

It reads the bank at the commit that the campaign pinned, and only cards within its scope.
"""

from typing import TYPE_CHECKING, cast

from kapso.campaign.tool_access import ToolAccess
from kapso.models.tool import Tool, as_tools

if TYPE_CHECKING:
    from kapso.lessons.card_provider import CardProvider

_MOST_LISTED = 15
_HEADLINE_CHARACTERS = 200


def tools(access: ToolAccess) -> list[Tool]:
    """Return the tools that list and read cards, or none if no lessons are served."""
    if "card" not in access.providers:
        return []
    from kapso.lessons.card_file import render

    provider = cast("CardProvider", access.providers["card"])

    async def bank_index(query: str = "") -> str:
        """List lessons of earlier campaigns."""
        cards = provider.search(query, _MOST_LISTED)
        return (
            "\n".join(f"[{card.id}] {card.headline()[:_HEADLINE_CHARACTERS]}" for card in cards)
            or "None."
        )

    async def bank_get_card(card_id: str) -> str:
        """Read a lesson's change and evidence."""
        if (card := provider.card(card_id.strip("[] "))) is None:
            return "No such card. bank_index lists them."
        access.opened("card", card.id, card.title)
        return render(card)

    return as_tools(bank_index, bank_get_card)
