"""This module defines the command `kapso diff`."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from kapso.cli.options import AsJson, Campaign, option

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "yellow"}


def diff(
    campaign: Campaign = None,
    experiment: Annotated[
        int | None,
        typer.Argument(metavar="[ID]", help="By default the winner.", show_default=False),
    ] = None,
    stat: Annotated[bool, option("--stat", "List the files, not the lines.")] = False,
    parent: Annotated[
        bool, option("--parent", "Compare with its parent, not with the baseline.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what the winner, or one experiment, changed. Piped, it is a patch for `git apply`."""
    from kapso.campaign.setup.folder import named_or_latest
    from kapso.runtime.blocking import run_blocking

    if campaign and experiment is None and campaign.isdecimal() and not os.path.isdir(campaign):
        experiment, campaign = int(campaign), None
    text = run_blocking(_render(named_or_latest(campaign), experiment, stat, parent, as_json))
    if as_json or not sys.stdout.isatty():
        typer.echo(text, nl=False)
        return
    for line in text.decode(errors="backslashreplace").replace("\r\n", "\n").split("\n")[:-1]:
        colour = None if os.getenv("NO_COLOR") else _COLOURS.get(line[:1])
        typer.echo(typer.style(_escape_controls(line), fg=colour, reset=bool(colour)))


async def _render(root: Path, id_: int | None, stat: bool, parent: bool, as_json: bool) -> bytes:
    """Return the patch, the list of files, or the JSON that the flags ask for."""
    from kapso.campaign.commands.changes import ExperimentDiff, choose_experiment, open_with_git

    async with open_with_git(root) as (git, journal):
        change = ExperimentDiff(git, journal, choose_experiment(journal, id_), from_parent=parent)
        if id_ is None and not change.experiment:
            typer.echo("No experiment has beaten the baseline. Name one to see it.", err=True)
        with_binary = as_json or not sys.stdout.isatty()
        text = await (change.stat() if stat else change.patch(binary=with_binary))
        if not as_json:
            return text
        facts = await change.facts() | {"patch": None if stat else os.fsdecode(text)}
        return f"{json.dumps(facts, indent=2)}\n".encode()


def _escape_controls(line: str) -> str:
    """Spell out control characters, since a reviewer must see all that is in the code."""
    return "".join(
        char if char.isprintable() or char == "\t" else ascii(char)[1:-1] for char in line
    )
