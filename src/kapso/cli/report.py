"""This module defines the command `kapso report`."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kapso.cli.options import AsJson, Campaign, option
from kapso.cli.output import show
from kapso.errors import InputError


def report(
    campaign: Campaign = None,
    output: Annotated[
        str | None, option("-o --output FILE", "By default beside the campaign; - for stdout.")
    ] = None,
    serve: Annotated[bool, option("--serve", "Show the page live, on this machine only.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For --serve. By default a free one.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Write a campaign's report as one HTML page that needs no network."""
    from kapso.campaign.setup.folder import named_or_latest
    from kapso.report.data import report_data
    from kapso.report.page import page, save

    if serve and output:
        raise InputError("--serve writes no file. Drop either --serve or --output.")
    if port and not serve:
        raise InputError("--port is for the live page. Add --serve.")
    root = named_or_latest(campaign)
    if serve:
        _serve(root, port, as_json=as_json)
        return
    data = report_data(root)
    if output != "-" and (output or not as_json):
        file = save(page(data), Path(os.path.expanduser(output or f"{root}-report.html")))
        show(data, f"{data['verdict']['title']}. The report is in {file}", as_json=as_json)
    else:
        print(json.dumps(data, indent=2) if as_json else page(data))


def _serve(root: Path, port: int, *, as_json: bool) -> None:
    from kapso.report.live import LiveServer

    with LiveServer(root, port) as server, suppress(KeyboardInterrupt):
        words = f"The report is live at {server.url}\nPress Ctrl-C to stop."
        print(json.dumps({"url": server.url}) if as_json else words, flush=True)
        server.serve_forever()
