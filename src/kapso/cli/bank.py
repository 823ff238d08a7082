"""This module defines the command `kapso bank`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kapso.cli.options import AsJson, BankFolder, ConfigFile, Quiet, option
from kapso.cli.output import show
from kapso.errors import KapsoError

if TYPE_CHECKING:
    from kapso.config import Config

app = typer.Typer(no_args_is_help=True, help="Read, prune and share the lesson bank.")

CardId = Annotated[str, typer.Argument(metavar="CARD", help="As `kapso bank list` names it.")]


@app.command("list")
def list_cards(bank: BankFolder = None, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """List the cards, the most reliable first and the retired last."""
    from kapso.lessons.bank_commands import all_cards
    from kapso.text import one_line

    with _bank_and_config(bank, config) as (home, _):
        cards = all_cards(home)
    width = max((len(card.id) for card in cards), default=0)
    lines = (
        f"{card.id:<{width}}  {card.status:<9}  {card.track_record.reliability:.2f}  "
        f"{one_line(card.title, 100)} ({card.track_record.describe()})"
        for card in cards
    )
    text = "\n".join(lines) or f"No cards in {home} yet. `kapso learn CAMPAIGN` adds some."
    show([card.to_dict() for card in cards], text, as_json=as_json)


@app.command("show")
def show_card(
    card: CardId, bank: BankFolder = None, config: ConfigFile = None, as_json: AsJson = False
) -> None:
    """Print a card with its evidence."""
    from kapso.lessons.bank_commands import find_card
    from kapso.lessons.card_file import render

    with _bank_and_config(bank, config) as (home, _):
        found = find_card(home, card)
    show(found.to_dict(), render(found).rstrip(), as_json=as_json)


@app.command()
def retire(
    card: CardId,
    reason: Annotated[str, option("--reason TEXT", "Kept in the card.")] = "",
    bank: BankFolder = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Stop serving a card. It stays in the bank."""
    from kapso.lessons import bank_commands

    with _bank_and_config(bank, config) as (home, _):
        retired = bank_commands.retire(home, card, reason)
    show(retired.to_dict(), f"{card} is retired.", as_json=as_json)


@app.command()
def connect(
    url: Annotated[
        str | None, typer.Argument(help="A git repository. By default, the one from before.")
    ] = None,
    bank: BankFolder = None,
    config: ConfigFile = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Share the bank: take in the lessons at URL, and push yours there."""
    from kapso.lessons import bank_commands
    from kapso.operation import operate

    with _bank_and_config(bank, config) as (home, settings):
        work = partial(bank_commands.connect, home=home, url=url)
        facts = operate("connect", str(home), settings, work, quiet=quiet)
    show(facts, f"The bank is in step with {facts['origin']}.", as_json=as_json)


@contextmanager
def _bank_and_config(bank: str | None, file: str | None) -> Iterator[tuple[Path, "Config"]]:
    """Yield the bank's folder and the config, and turn a file error into a message."""
    from kapso.config import load_config_file

    config = load_config_file(file)
    try:
        yield config.learning.bank.folder(bank), config
    except OSError as error:
        raise KapsoError(f"{error}. Put that right, and try again.") from None
