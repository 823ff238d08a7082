"""These arguments and options are shared by several commands."""

from typing import Annotated

import typer

Campaign = Annotated[
    str | None,
    typer.Argument(help="Its folder; by default the latest in ./kapso-runs.", show_default=False),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, typer.Option("-q", "--quiet", help="Print no progress.")]
ConfigFile = Annotated[
    str | None, typer.Option("--config", metavar="FILE", help="YAML laid over the packaged config.")
]
BankFolder = Annotated[
    str | None, typer.Option("--bank", metavar="DIR", help="The lesson bank's folder.")
]
Model = Annotated[
    str | None,
    typer.Option(metavar="PROVIDER:NAME", help="By default one at hand; `none` for no model."),
]
