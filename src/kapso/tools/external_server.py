"""`kapso mcp`: the user's own agent makes the experiments, and Kapso referees them."""

import asyncio
import json
from pathlib import Path
from typing import Literal

from kapso.campaign.commands import external
from kapso.models.tool import Tool
from kapso.tools.context_sources import open_sources
from kapso.tools.mcp_server import serve_stdio


def skill() -> str:
    return Path(__file__).with_name("SKILL.md").read_text(encoding="utf-8")


def serve() -> None:
    steps = (
        campaign_start,
        experiment_start,
        experiment_evaluate,
        experiment_submit,
        campaign_finish,
    )
    tools = [Tool(step.__name__, step.__doc__ or "", step) for step in steps]
    asyncio.run(serve_stdio(tools, instructions=skill().rpartition("---\n")[2].strip()))


async def campaign_start(
    goal: str,
    initial_repo: str,
    eval_command: str | None = None,
    eval_dir: str | None = None,
    data_dir: str | None = None,
    holdout_dir: str | None = None,
    setup: str | None = None,
    metric: str | None = None,
    direction: Literal["maximize", "minimize"] | None = None,
    editable: list[str] | None = None,
    max_iterations: int | None = None,
    output_path: str | None = None,
) -> str:
    """Set a campaign up and measure its baseline. The result's code_path is the campaign."""
    arguments = dict(locals(), coding_agent="external")
    return json.dumps((await external.set_up(arguments)).to_dict())


async def experiment_start(campaign: str) -> str:
    """Open an experiment. Gives its id, the worktree to edit, and a brief."""
    return json.dumps(await external.start(campaign, open_sources))


async def experiment_evaluate(campaign: str, id: int) -> str:  # noqa: A002
    """Score an experiment's worktree as it stands, and leave the experiment open."""
    return json.dumps(await external.evaluate(campaign, id))


async def experiment_submit(campaign: str, id: int, summary: str) -> str:  # noqa: A002
    """Commit, measure and record an experiment. The summary is its idea, in one line."""
    return json.dumps(await external.submit(campaign, id, summary))


async def campaign_finish(campaign: str) -> str:
    """Confirm the winner, check it out in the campaign's folder, and give the result."""
    return json.dumps((await external.finish(campaign)).to_dict())
