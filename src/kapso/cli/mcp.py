"""This module defines the command `kapso mcp`."""

from typing import Annotated

import typer


def mcp(
    skill: Annotated[bool, typer.Option("--skill", help="Print the skill file instead.")] = False,
) -> None:
    """Serve `kapso experiment` to your own agent, over MCP on stdio."""
    from kapso.tools import external_server

    if skill:
        print(external_server.skill(), end="")
    else:
        external_server.serve()
