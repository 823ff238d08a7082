"""These functions are behind `kapso bank`: they list, show and retire cards, and share a bank."""

import asyncio
from pathlib import Path

from kapso.errors import InputError
from kapso.lessons.bank import CARDS, Bank, card_id, card_path
from kapso.lessons.card_file import MOST_BYTES, parse, render
from kapso.lessons.cards import Card
from kapso.lessons.catalog import prepare_serving
from kapso.lessons.sync import BankSync, origin_of
from kapso.operation import Operation
from kapso.runtime.redaction import without_credentials
from kapso.text import one_line

_ORDER = ("active", "candidate", "retired")


def all_cards(home: Path) -> list[Card]:
    """Return the cards as the files stand, with a person's edits, the most reliable first."""
    cards = [_read(home, id_) for id_ in _ids(home)]
    return sorted(cards, key=lambda c: (_ORDER.index(c.status), -c.track_record.reliability, c.id))


def find_card(home: Path, id_: str) -> Card:
    """Return a card as its file stands. Raises `InputError` if there is none."""
    if id_ not in _ids(home):
        raise InputError(f"There is no card {id_!r} in {home}. `kapso bank list` names them.")
    return _read(home, id_)


def retire(home: Path, id_: str, reason: str) -> Card:
    """Stop serving a card, and return it. It stays in the bank, with the reason."""
    bank = Bank(home)
    with bank.writing():
        card = find_card(home, id_)
        if not card.header.retired:
            card = card.with_header(retired=one_line(reason, 500) or True)
            bank.commit({card_path(id_): render(card).encode()}, f"Retire {id_}")
    prepare_serving(bank)
    return card


async def connect(operation: Operation, home: Path, url: str | None) -> dict[str, str | None]:
    """Exchange lessons with the bank's origin, after setting that to `url` if one is given."""
    if url is None and origin_of(Bank(home)) is None:
        raise InputError("The bank has no origin yet. Give the address of a git repository.")
    bank = await asyncio.to_thread(Bank.create, home)
    sync = BankSync(bank, operation.runner)
    if url is not None:
        await sync.connect(str(Path(url).resolve()) if url and Path(url).is_dir() else url)
    await asyncio.to_thread(prepare_serving, bank)
    await sync.push()
    await asyncio.to_thread(prepare_serving, bank)
    return {"origin": without_credentials(origin_of(bank) or ""), "bank_head": bank.head}


def _ids(home: Path) -> list[str]:
    if (home / ".git").exists():
        Bank(home)  # refuses a newer format
    paths = (
        file.relative_to(home).as_posix() for file in (home / CARDS).rglob("*.md") if file.is_file()
    )
    return [id_ for id_ in map(card_id, paths) if id_]


def _read(home: Path, id_: str) -> Card:
    with (file := home / card_path(id_)).open("rb") as opened:
        return parse(id_, opened.read(MOST_BYTES + 1), str(file))
