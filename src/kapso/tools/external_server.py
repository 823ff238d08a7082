"""`kapso mcp` offers a campaign's steps as tools for an external agent."""

import asyncio
import json
from inspect import Signature, signature
from pathlib import Path
from typing import Any

from kapso.campaign.commands import external
from kapso.campaign.compare.comparing import run_comparison
from kapso.campaign.compare.request import read_request
from kapso.evolve_options import as_parameter
from kapso.models.tool import Tool
from kapso.tools.context_sources import open_sources
from kapso.tools.mcp_server import serve_stdio

_START_OPTIONS = (
    "eval_command", "eval_dir", "data_dir", "holdout_dir", "setup", "metric", "direction", "target",
    "constraint", "editable", "protect", "max_iterations", "output_path", "bench_command",
    "test_command",
)  # fmt: skip
_COMPARE_OPTIONS = (
    "bench_command", "test_command", "eval_command", "eval_dir", "setup", "goal", "metric",
    "direction", "constraint", "editable", "max_evaluations", "time_budget_minutes",
)  # fmt: skip


def skill() -> str:
    """Return the text that tells an agent how to use these tools."""
    return Path(__file__).with_name("SKILL.md").read_text(encoding="utf-8")


def serve() -> None:
    """Serve the tools over standard input and output, until the client leaves."""
    steps = (
        campaign_start,
        experiment_start,
        experiment_evaluate,
        experiment_submit,
        experiment_remeasure,
        campaign_finish,
        compare,
    )
    tools = [Tool(step.__name__, step.__doc__ or "", step) for step in steps]
    asyncio.run(serve_stdio(tools, instructions=skill().rpartition("---\n")[2].strip()))


async def campaign_start(goal: str, initial_repo: str, **options: Any) -> str:
    """Set a campaign up and measure its baseline. The result's code_path is the campaign."""
    arguments = {"goal": goal, "initial_repo": initial_repo, "coding_agent": "external", **options}
    return json.dumps((await external.set_up(arguments)).to_dict())


def _declare_options(tool: Any, names: tuple[str, ...]) -> None:
    """Put these options into the tool's signature, from which its JSON schema is made."""
    *required, _ = signature(tool).parameters.values()
    parameters = [*required, *map(as_parameter, names)]
    tool.__signature__ = Signature(parameters)
    tool.__annotations__ = {each.name: each.annotation for each in parameters}


_declare_options(campaign_start, _START_OPTIONS)


async def experiment_start(campaign: str) -> str:
    """Open an experiment. Gives its id, the worktree to edit, and a brief."""
    return json.dumps(await external.start(campaign, open_sources))


async def experiment_evaluate(campaign: str, id: int) -> str:  # noqa: A002
    """Score an experiment's worktree as it stands, and leave the experiment open."""
    return json.dumps(await external.evaluate(campaign, id))


async def experiment_submit(campaign: str, id: int, summary: str) -> str:  # noqa: A002
    """Commit, measure and record an experiment. The summary is its idea, in one line."""
    return json.dumps(await external.submit(campaign, id, summary))


async def experiment_remeasure(campaign: str, id: int) -> str:  # noqa: A002
    """Run a scored experiment in more pairs, as when its verdict was inconclusive."""
    found = await external.remeasure(campaign, id)
    return json.dumps(found | {"campaign": found["campaign"] and found["campaign"].to_dict()})


async def campaign_finish(campaign: str) -> str:
    """Confirm the winner, check it out in the campaign's folder, and give the result."""
    return json.dumps((await external.finish(campaign)).to_dict())


async def compare(
    repo: str, base: str, head: str | None = None, harness: tuple[str, ...] = (), **options: Any
) -> str:
    """Say whether a git revision, by default the working tree, is better or worse than `base`.

    It needs no campaign, and reads the repository's kapso.yaml. `harness` has globs of further
    files of the benchmark, which both sides get. The result's markdown suits a pull request.
    """
    request = read_request(base, head, options, repo=repo, harness=harness, task=True)
    return json.dumps((await run_comparison(request, quiet=True)).to_dict())


_declare_options(compare, _COMPARE_OPTIONS)
