"""These arguments and options are shared by several commands."""

from typing import Annotated, Any

import typer


def option(usage: str, about: str) -> Any:
    """Declare an option by its usage, as in "-o --output FILE" or "--quiet", and its help text."""
    names = [word for word in usage.split() if word.startswith("-")]
    value = next((word for word in usage.split() if word not in names), None)
    return typer.Option(*names, metavar=value, help=about)


Campaign = Annotated[
    str | None,
    typer.Argument(help="Its folder; by default the latest in ./kapso-runs.", show_default=False),
]
AsJson = Annotated[bool, option("--json", "Print the result as JSON.")]
Quiet = Annotated[bool, option("-q --quiet", "Print no progress.")]
ConfigFile = Annotated[str | None, option("--config FILE", "YAML laid over the packaged config.")]
BankFolder = Annotated[str | None, option("--bank DIR", "The lesson bank's folder.")]
Model = Annotated[
    str | None, option("--model PROVIDER:NAME", "By default Kapso finds one; `none` for no model.")
]
