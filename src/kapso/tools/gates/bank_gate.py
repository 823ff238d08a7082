"""Lessons of earlier campaigns, from the pinned commit and within the campaign's scope."""

from typing import TYPE_CHECKING, cast

from kapso.campaign.tool_access import ToolAccess
from kapso.models.tool import Tool, as_tools

if TYPE_CHECKING:
    from kapso.lessons.card_provider import CardProvider

_MOST_LISTED = 15
_LINE = 200


def tools(access: ToolAccess) -> list[Tool]:
    if "card" not in access.providers:
        return []
    from kapso.lessons.card_file import render

    shelf = cast("CardProvider", access.providers["card"])

    async def bank_index(query: str = "") -> str:
        """List lessons of earlier campaigns."""
        cards = shelf.search(query, _MOST_LISTED)
        return "\n".join(f"[{card.id}] {card.headline()[:_LINE]}" for card in cards) or "None."

    async def bank_get_card(card_id: str) -> str:
        """A lesson's change and evidence."""
        if (card := shelf.card(card_id.strip("[] "))) is None:
            return "No such card. bank_index lists them."
        access.opened("card", card.id, card.title)
        return render(card)

    return as_tools(bank_index, bank_get_card)
