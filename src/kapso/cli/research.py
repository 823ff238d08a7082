"""This module defines the command `kapso research`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from kapso.cli.options import AsJson, ConfigFile, Model, Quiet, option
from kapso.cli.output import show
from kapso.errors import InputError


def research(
    objective: Annotated[str, typer.Argument(help="What to find out.")],
    mode: Annotated[
        list[str] | None,
        option(
            "-m --mode MODE",
            "idea, implementation or study; repeat it for several. By default the first two.",
        ),
    ] = None,
    depth: Annotated[str, option("--depth light|deep", "deep follows up.")] = "deep",
    model: Model = None,
    output: Annotated[
        Path | None, option("-o --output FILE", "Also save it, as FILE.json or FILE.md.")
    ] = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Search the web, and write up what the pages say, with citations."""
    from kapso.kapso import Kapso
    from kapso.text import printable

    if output:
        _check_writable(output := Path(os.path.expanduser(output)))
    modes = [name.strip() for each in mode or ["idea,implementation"] for name in each.split(",")]
    asked: dict[str, Any] = {"mode": modes, "depth": depth}
    findings = Kapso(config).research(objective, **asked, model=model, quiet=quiet)
    show(findings.to_dict(), findings.to_markdown(), as_json=as_json)
    if output:
        as_data = {".json": True, ".md": False}.get(output.suffix.lower(), as_json)
        text = json.dumps(findings.to_dict(), indent=2) if as_data else findings.to_markdown()
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            output.write_text(f"{printable(text)}\n", encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {output}: {error.strerror}. Choose another.") from None


def _check_writable(path: Path) -> None:
    """Refuse an output path that cannot be written, before anything is spent on research."""
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.exists(each))
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write {path}. Name a file in a folder that you may write to.")
