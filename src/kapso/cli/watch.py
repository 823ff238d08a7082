"""This module defines the command `kapso watch`."""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kapso.cli.options import AsJson, ConfigFile, option
from kapso.errors import InputError


def watch(
    path: Annotated[
        str | None,
        typer.Argument(
            metavar="[PATH]",
            help="A campaign, a status file or a folder of them. By default the newest operation.",
            show_default=False,
        ),
    ] = None,
    follow: Annotated[bool, option("-f --follow", "Keep showing it until it ends.")] = False,
    tree: Annotated[bool, option("--tree", "Add the tree of experiments.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Show how a campaign, or any other long operation, is going."""
    from kapso.status.watching import StatusWatcher

    place = Path(os.path.expanduser(path)) if path else _newest(config)
    watcher = StatusWatcher(place, tree, as_json)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has the block characters
    with suppress(KeyboardInterrupt):  # the usual way to stop looking
        watcher.follow() if follow else watcher.once()


def _newest(config_file: str | None) -> Path:
    """Return the status file of the latest operation here, in ./kapso-runs or in `status_dir`."""
    from kapso.config import load_config_file
    from kapso.status.view import OperationStatusView
    from kapso.workspace.layout import RUNS_FOLDER

    status_dir = load_config_file(config_file).status_dir
    if views := OperationStatusView.find([Path(), Path(RUNS_FOLDER), Path(status_dir)]):
        return views[0].path
    raise InputError(
        f"Nothing to watch here, in ./{RUNS_FOLDER} or in {status_dir}. Name a campaign's folder."
    )
