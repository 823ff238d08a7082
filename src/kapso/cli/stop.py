"""This module defines the command `kapso stop`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from kapso.cli.options import AsJson, Campaign, Quiet, option
from kapso.cli.output import show

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult


def stop(
    campaign: Campaign = None,
    no_wait: Annotated[bool, option("--no-wait", "Return at once, without the result.")] = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """End a running campaign, and deliver the best so far. `evolve --resume` goes on."""
    from kapso.campaign.commands.stopping import ask_to_stop, is_running
    from kapso.campaign.setup.folder import named_or_latest
    from kapso.status.console import Console

    root = named_or_latest(campaign)
    running, result = is_running(root), None
    was_running = running or _waits_for_external_agent(root)
    if running and no_wait:
        ask_to_stop(root, wait=False)
        text = f"The campaign in {root} is asked to stop."
    elif was_running:
        Console(quiet=quiet).say(f"Stopping {root}, and confirming the best so far.")
        ask_to_stop(root, wait=True) if running else _finish_external(root)
        result = _result(root)
        text = "The campaign has stopped" + ("." if result else ", before it had a result.")
    else:
        result, text = _result(root), f"The campaign in {root} is not running."
    facts = {
        "campaign": str(root),
        "was_running": was_running,
        "result": result and result.to_dict(),
    }
    show(facts, f"{text}\n\n{result.summary()}" if result else text, as_json=as_json)


def _waits_for_external_agent(root: Path) -> bool:
    """Tell whether the campaign is open for `kapso experiment`, with no process running it."""
    from kapso.journal.launch import AgentChosen, Outcome
    from kapso.workspace.stored import read_journal

    with read_journal(root) as journal:
        chosen = journal.find(AgentChosen)
        is_set_up = bool(chosen and chosen.agent == "external" and journal.history.results)
        return is_set_up and not journal.find(Outcome)


def _finish_external(root: Path) -> None:
    from kapso.campaign.commands.external import finish
    from kapso.runtime.blocking import run_blocking

    run_blocking(finish(root))


def _result(root: Path) -> "SolutionResult | None":
    """Return the campaign's result, or None if it has delivered none."""
    from kapso.campaign.result import solution
    from kapso.journal.launch import Outcome
    from kapso.workspace.stored import read_journal

    with read_journal(root) as journal:
        return solution(journal, root) if journal.find(Outcome) else None
