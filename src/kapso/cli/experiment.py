"""This module defines the command `kapso experiment`."""

from typing import Annotated, Any

import typer

from kapso.cli.options import AsJson, option
from kapso.cli.output import conclude, show

app = typer.Typer(
    no_args_is_help=True, help="Make the changes yourself, and let Kapso measure them."
)

ExternalCampaign = Annotated[str, typer.Argument(help="The folder of `kapso evolve -a external`.")]
Id = Annotated[int, typer.Argument(metavar="ID")]


@app.command()
def start(campaign: ExternalCampaign, as_json: AsJson = False) -> None:
    """Open an experiment. Prints its brief, then its id and the worktree to edit."""
    from kapso.tools.context_sources import open_sources

    opened = _run_step("start", campaign, open_sources)
    lines = [opened["brief"], ""]
    if opened["reopens_campaign"]:
        lines.append("The campaign was finished, and is open again. Finish it again afterwards.")
    lines += [f"starts from: {opened['starts_from']}", f"id: {opened['id']}"]
    show(opened, "\n".join([*lines, f"worktree: {opened['worktree']}"]), as_json=as_json)


@app.command()
def evaluate(campaign: ExternalCampaign, id_: Id, as_json: AsJson = False) -> None:
    """Score the worktree as it stands, and leave the experiment open."""
    run = _run_step("evaluate", campaign, id_)
    outcome = f"failed: {run['failure']}" if run["failure"] else f"score: {run['score']:g}"
    show(run, f"{run['diagnostics']}\n\n{outcome}".strip(), as_json=as_json)


@app.command()
def submit(
    campaign: ExternalCampaign,
    id_: Id,
    summary: Annotated[
        str, option("--summary", "The idea, in one line, then any FACT or NOTE lines.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Commit, measure and record an experiment. Its worktree is then removed."""
    typer.echo("Measuring. With a noisy evaluator, a gain is checked by repeats.", err=True)
    result = _run_step("submit", campaign, id_, summary)
    lines = [result["diagnostics"] if result["score"] is None else "", result["outcome"]]
    lines += [f"Now finish the campaign: {result['stop']}."] if result["stop"] else []
    show(result, "\n".join(filter(None, lines)), as_json=as_json)


@app.command()
def remeasure(
    campaign: Annotated[str, typer.Argument(help="The campaign's folder.")],
    id_: Id,
    as_json: AsJson = False,
) -> None:
    """Run a scored experiment in more pairs, as when its verdict was inconclusive."""
    typer.echo("Measuring, until the answer is clear or the limits are reached.", err=True)
    found = _run_step("remeasure", campaign, id_)
    lines = [found["outcome"]]
    if found["is_out_of_budget"]:
        lines.append("The budget is spent. Raise it with `kapso evolve --resume`.")
    if result := found["campaign"]:
        lines += ["", result.summary()]
    show(found | {"campaign": result and result.to_dict()}, "\n".join(lines), as_json=as_json)


@app.command()
def finish(campaign: ExternalCampaign, as_json: AsJson = False) -> None:
    """Confirm the winner and deliver it."""
    typer.echo("Confirming the winner. It is run again unless that has been done.", err=True)
    conclude(_run_step("finish", campaign), as_json=as_json)


def _run_step(step: str, *arguments: object) -> Any:
    """Call the function `step` of `campaign/commands/external.py`, and wait for its result."""
    from kapso.campaign.commands import external
    from kapso.runtime.blocking import run_blocking

    return run_blocking(getattr(external, step)(*arguments))
