"""`kapso doctor`."""

import json
from typing import Annotated

import typer

_MARKS = {"ok": "ok", "gap": "--", "problem": "!!"}


def doctor(
    config: Annotated[
        str | None, typer.Option(metavar="FILE", help="YAML laid over the packaged config.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Show what is installed, signed in and confined, and the fix for each gap."""
    import asyncio

    from kapso.campaign.commands.doctor import run_checks
    from kapso.config import load_config, read_config
    from kapso.text import printable

    findings = asyncio.run(run_checks(load_config(read_config(config) if config else {})))
    ready = all(each.state != "problem" for each in findings)
    if as_json:
        print(
            json.dumps({"ready": ready, "findings": [f.model_dump() for f in findings]}, indent=2)
        )
    else:
        for each in findings:
            fix = f"\n{'':17}Fix: {each.fix}" if each.fix else ""
            print(printable(f"{_MARKS[each.state]} {each.subject:<13} {each.detail}{fix}"))
    raise typer.Exit(0 if ready else 1)
