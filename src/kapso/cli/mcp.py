"""This module defines the command `kapso mcp`."""

from typing import Annotated

from kapso.cli.options import option


def mcp(
    skill: Annotated[bool, option("--skill", "Print the skill file instead.")] = False,
) -> None:
    """Serve `kapso experiment` to your own agent, over MCP on stdio."""
    from kapso.tools import external_server

    if skill:
        print(external_server.skill(), end="")
    else:
        external_server.serve()
