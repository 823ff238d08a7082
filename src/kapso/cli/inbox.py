"""This module defines the command `kapso inbox`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from kapso.cli.options import AsJson
from kapso.cli.output import conclude, show
from kapso.errors import InputError

USAGE = "[CAMPAIGN] | reply CAMPAIGN ID [NOTE]"


def inbox(
    words: Annotated[list[str] | None, typer.Argument(metavar=USAGE, show_default=False)] = None,
    as_json: AsJson = False,
) -> None:
    """List what agents need from you, or reply and resume. A NOTE of - is read from stdin."""
    match words or []:
        case ["reply", campaign, id_, *note] if id_.isdecimal():
            text = sys.stdin.read().strip() if note == ["-"] else " ".join(note)
            _reply(campaign, int(id_), text, as_json=as_json)
        case [campaign] if campaign != "reply":
            _list_requests([Path(campaign)], as_json=as_json)
        case []:
            places = ("", "*/", "kapso-runs/*/")
            journals = (
                file for place in places for file in Path().glob(f"{place}.kapso/journal.sqlite")
            )
            _list_requests(sorted(file.parent.parent for file in journals), as_json=as_json)
        case _:
            raise InputError(f"Use it as: kapso inbox {USAGE}")


def _list_requests(campaigns: list[Path], *, as_json: bool) -> None:
    from kapso.kapso import Kapso

    found = [
        request.model_dump()
        | {"campaign": str(folder), "idea": Kapso.inbox_ideas(folder).get(request.experiment, "")}
        for folder in campaigns
        for request in Kapso.inbox(folder)
    ]
    show(found, "\n\n".join(map(_describe, found)) or "No request is open.", as_json=as_json)


def _describe(request: dict[str, Any]) -> str:
    from kapso.formatting import table

    rows = [(f"Request {request['id']}", request["key"])]
    rows += [("for", f"experiment {request['experiment']}: {request['idea']}")]
    rows += [
        (name.replace("_", " "), request[name]) for name in ("hit", "tried", "fix", "next_steps")
    ]
    reply = f"kapso inbox reply {shlex.quote(request['campaign'])} {request['id']} [NOTE]"
    return table([*rows, ("reply", reply)])


def _reply(campaign: str, id_: int, note: str, *, as_json: bool) -> None:
    from kapso.kapso import Kapso

    if result := Kapso.reply(campaign, id_, note):
        conclude(result, as_json=as_json)
        return
    waiting = [request.id for request in Kapso.inbox(campaign)]
    then = (
        f"Still open: {', '.join(map(str, waiting))}."
        if waiting
        else "Call evolve() with resume=True."
    )
    show({"answered": id_, "open": waiting}, f"The reply is recorded. {then}", as_json=as_json)
