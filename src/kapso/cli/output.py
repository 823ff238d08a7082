"""What commands print, and the status that they exit with."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from kapso.errors import KapsoError

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult

TARGET_MISSED = 3
WAITING_FOR_USER = 4

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, typer.Option("-q", "--quiet", help="Print no progress.")]
ConfigFile = Annotated[
    str | None, typer.Option("--config", metavar="FILE", help="YAML laid over the packaged config.")
]
Model = Annotated[
    str | None,
    typer.Option(metavar="PROVIDER:NAME", help="By default one at hand; `none` for no model."),
]


def show(value: object, text: str, *, as_json: bool) -> None:
    from kapso.text import printable

    print(json.dumps(value, indent=2) if as_json else printable(text))


def conclude(result: "SolutionResult", *, as_json: bool) -> None:
    show(result.to_dict(), f"\n{result.summary()}", as_json=as_json)
    facts = result.metadata
    if facts["stopped_reason"] in ("agent_unavailable", "data_changed"):
        raise KapsoError(facts["stop_detail"])
    if facts["stopped_reason"] == "waiting_for_user":
        raise typer.Exit(WAITING_FOR_USER)
    if facts["stopped_reason"] and facts["target"] is not None and not result.succeeded:
        raise typer.Exit(TARGET_MISSED)
