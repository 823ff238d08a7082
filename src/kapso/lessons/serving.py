"""This module opens the bank for a campaign. With no bank, it imports next to nothing."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kapso.config import Config
from kapso.errors import KapsoError
from kapso.journal.launch import Launch
from kapso.journal.records import BankPinned
from kapso.journal.store import Journal

if TYPE_CHECKING:
    from kapso.lessons.bank import Bank
    from kapso.lessons.card_provider import CardProvider


def open_provider(bank: Path, config: Config, journal: Journal) -> "CardProvider | None":
    """Open the bank at the commit that the campaign is pinned to, and pin it if it is not.

    None means that there is no bank, or that serving is off. Raises `KapsoError` for a damaged
    bank.
    """
    pin, serving = journal.find(BankPinned), config.learning.serving
    if not serving.enabled or not (pin or (bank / ".git").exists()):
        return None
    from kapso.lessons.bank import Bank
    from kapso.lessons.card_provider import CardProvider
    from kapso.lessons.cards import as_scope
    from kapso.lessons.catalog import Catalog

    opened = Bank(Path(pin.path) if pin else bank)
    if not (head := pin.head if pin else _latest(opened)):
        return None
    try:
        catalog = Catalog(opened, head)
    except OSError as error:
        raise KapsoError(f"Cannot read the bank in {bank}: {error}. Check it.") from None
    if pin is None:
        journal.append(BankPinned(path=str(bank), head=head))
    return CardProvider(
        catalog, as_scope(journal.latest(Launch).serving_scope), serving.cards_in_brief
    )


def _latest(bank: "Bank") -> str | None:
    """Return the head, after committing a person's edits unless the bank is busy or read-only."""
    from kapso.lessons.bank import BankBusy

    with suppress(BankBusy, OSError), bank.writing(wait=False):
        pass
    return bank.head
