"""This module defines the command `kapso doctor`."""

from dataclasses import asdict

import typer

from kapso.cli.options import AsJson, ConfigFile
from kapso.cli.output import show

_MARKS = {"ok": "ok", "gap": "--", "problem": "!!"}


def doctor(config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show what is installed, signed in and confined, and the fix for each gap."""
    import asyncio

    from kapso.campaign.commands.doctor import run_checks
    from kapso.config import load_config_file

    checks = asyncio.run(run_checks(load_config_file(config)))
    ready = all(check.state != "problem" for check in checks)
    lines = []
    for check in checks:
        lines.append(f"{_MARKS[check.state]} {check.subject:<13} {check.detail}")
        if check.fix:
            lines.append(f"{'':17}Fix: {check.fix}")
    findings = [asdict(check) for check in checks]
    show({"ready": ready, "findings": findings}, "\n".join(lines), as_json=as_json)
    raise typer.Exit(0 if ready else 1)
