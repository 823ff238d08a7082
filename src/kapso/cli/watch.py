"""`kapso watch`."""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kapso.cli.output import AsJson, ConfigFile


def watch(
    path: Annotated[
        str | None,
        typer.Argument(
            metavar="[PATH]",
            help="A campaign, a status file or a folder of them. By default the newest operation.",
            show_default=False,
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("-f", "--follow", help="Keep showing it until it ends.")
    ] = False,
    tree: Annotated[bool, typer.Option("--tree", help="Add the tree of experiments.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Show how a campaign, or any other long operation, is going."""
    from kapso.status.watching import StatusWatcher, newest

    watching = StatusWatcher(
        Path(os.path.expanduser(path)) if path else newest(config), tree, as_json
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has the block characters
    with suppress(KeyboardInterrupt):  # the usual way to stop looking
        watching.follow() if follow else watching.once()
