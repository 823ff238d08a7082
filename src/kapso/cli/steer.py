"""This module defines the command `kapso steer`."""

import os
import sys
from typing import Annotated

import typer

from kapso.cli.options import AsJson
from kapso.cli.output import show
from kapso.errors import InputError

USAGE = '[CAMPAIGN] "HINT"'


def steer(
    words: Annotated[list[str], typer.Argument(metavar=USAGE, show_default=False)],
    as_json: AsJson = False,
) -> None:
    """Give a hint to the experiments that start from now on. A HINT of - is read from stdin."""
    from kapso.campaign.commands.steering import MAX_HINT_CHARACTERS, leave_hint, when_hint_is_read
    from kapso.campaign.setup.folder import named_or_latest
    from kapso.workspace.layout import STATE_DIR
    from kapso.workspace.stored import read_journal

    *campaign, text = words
    if len(campaign) > 1 or (text and os.path.isdir(os.path.join(text, STATE_DIR))):
        raise InputError(f"Give one hint, in quotes: kapso steer {USAGE}")
    root = named_or_latest(campaign[0] if campaign else None)
    if text == "-":
        text = sys.stdin.buffer.read(8 * MAX_HINT_CHARACTERS).decode("utf-8-sig", errors="replace")
    with read_journal(root) as journal:
        hint, then = leave_hint(root, text), when_hint_is_read(root, journal)
    facts = {"campaign": str(root), "hint": hint.text, "note": then}
    show(facts, f"The hint is kept in {root}.\n{then}", as_json=as_json)
