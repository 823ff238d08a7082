"""This driver lets an external agent make the experiments, one command at a time.

Each command opens the campaign, takes one step, and leaves.
`kapso experiment` and `kapso mcp` both call it.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from kapso.agents.base import Report
from kapso.budget import Stop
from kapso.campaign.core import Campaign
from kapso.campaign.lifecycle import finish as close_campaign
from kapso.campaign.lifecycle import run_campaign
from kapso.campaign.result import SolutionResult, describe, entry, solution
from kapso.campaign.setup.agent_selection import EXTERNAL
from kapso.campaign.setup.arguments import given
from kapso.campaign.setup.folder import claim
from kapso.campaign.setup.opening import Caller, open_campaign, readable_failures
from kapso.campaign.sources import OpenSources
from kapso.errors import InputError, OutOfBudget
from kapso.journal.launch import AgentChosen, Launch, Outcome
from kapso.journal.records import Experiment
from kapso.journal.store import CampaignBusy, Journal
from kapso.status.console import Console
from kapso.workspace.session import ExperimentSession, remove_tree
from kapso.workspace.stored import campaign_root, read_journal

StrPath = str | os.PathLike[str]


async def set_up(arguments: dict[str, Any]) -> SolutionResult:
    """Start a campaign and measure its baseline, for a caller that has an event loop of its own."""
    output_path = arguments.pop("output_path", None)
    caller = Caller(Console(quiet=True), url=arguments["initial_repo"])
    with readable_failures():
        return await run_campaign(output_path, given(arguments), caller, resume=False)


async def start(folder: StrPath, open_sources: OpenSources) -> dict[str, Any]:
    """Open an experiment, and return its `id`, the `worktree` to edit, and its `brief`."""
    with read_journal(campaign_root(folder)) as journal:
        was_finished = journal.find(Outcome) is not None
    async with _opened(folder, open_sources) as campaign:
        await campaign.check_target()
        experiment = campaign.ask()
        if experiment is None:
            stop = campaign.stop or campaign.budget.refusal()
            still_open = ", ".join(map(str, campaign.budget.in_flight))
            raise OutOfBudget(
                f"No experiment can start: {stop.detail if stop else 'none is left'}. "
                + (f"Submit those that are open ({still_open}), then " if still_open else "Now ")
                + "finish the campaign, or raise its budget with `kapso evolve --resume`."
            )
        worktree = ExperimentSession(campaign.context.workspace, _worktree(campaign, experiment))
        worktree.reset(
            campaign.start_of(experiment),
            campaign.context.environment.links,
            campaign.context.baseline,
        )
        brief = campaign.tasks.brief(experiment, worktree).render(code=False)
        brief = brief.replace("end your reply with", "end your summary with")
        return {
            "id": experiment.id,
            "parent": experiment.parent,
            "starts_from": describe(campaign.history, experiment.parent),
            "reopens_campaign": was_finished,
            "worktree": str(worktree.path),
            "brief": brief,
        }


async def evaluate(folder: StrPath, id_: int) -> dict[str, Any]:
    """Score the worktree as it stands. It counts against the budget, and decides nothing."""
    async with _opened(folder) as campaign:
        experiment = _open_experiment(campaign, id_)
        run = await campaign.tasks.trial(experiment, _session(campaign, experiment))
        return run.model_dump(include={"score", "metrics", "failure", "diagnostics"})


async def submit(folder: StrPath, id_: int, summary: str) -> dict[str, Any]:
    """Commit and score an experiment's worktree, and return its result."""
    async with _opened(folder) as campaign:
        experiment, history = _open_experiment(campaign, id_), campaign.history
        if id_ not in history.submissions:
            report = Report(summary.strip().partition("\n")[0], text=summary)
            await campaign.submit(experiment, _session(campaign, experiment), report)
        await campaign.tell(experiment)
        campaign.budget.end(id_)
        remove_tree(_worktree(campaign, experiment))
        stop = campaign.stop or campaign.budget.refusal()
        return entry(history, id_) | {
            "outcome": describe(history, id_, best=history.best == id_),
            "diagnostics": history.results[id_].diagnostics,
            "best": history.best,
            "best_score": history.results[history.best].score,
            "stop": stop and stop.detail,
        }


async def remeasure(folder: StrPath, id_: int) -> dict[str, Any]:
    """Run a scored experiment in more pairs, and return its result. Any agent's campaign will do.

    A campaign that had ended is closed again, and its new result is under `campaign`.
    """
    root = campaign_root(folder)
    with read_journal(root) as journal:
        outcome, result = journal.find(Outcome), journal.history.results.get(id_)
        if id_ not in journal.history.experiments or result is None or result.status != "scored":
            scored = [
                str(e) for e, r in journal.history.results.items() if e and r.score is not None
            ]
            raise InputError(
                f"Experiment {id_} has no score. Scored: {', '.join(scored) or 'none'}."
            )
    async with _opened(root, any_agent=True) as campaign:
        history, runs = campaign.history, len(campaign.history.evaluations)
        campaign.budget.begin_closing()  # The user has asked for these runs.
        was_best = history.best == id_
        await campaign.remeasure(id_)
        said = describe(history, id_, best=history.best == id_)
        if was_best and (lead := campaign.significance.lead()).pairs:
            said = f"Experiment {id_} is the best. Against the baseline it is {lead.in_words()}"
        found = entry(history, id_) | {
            "outcome": said,
            "best": history.best,
            "evaluations": len(history.evaluations) - runs,
            "is_out_of_budget": campaign.budget.affordable() < 2,
            "campaign": None,
        }
        if outcome:
            await close_campaign(campaign, Stop(outcome.stopped_reason, outcome.stop_detail))
            found["campaign"] = solution(campaign.context.journal, root)
        return found


async def finish(folder: StrPath) -> SolutionResult:
    """Confirm and deliver the winner, unless that has been done."""
    root = campaign_root(folder)
    with read_journal(root) as journal:
        outcome = journal.find(Outcome)
        if outcome and outcome.stopped_reason != "data_changed":
            return solution(journal, root)
    async with _opened(root, only_closes=True) as campaign:
        for id_ in campaign.budget.in_flight:  # their worktrees stay, in case the campaign goes on
            campaign.budget.end(id_)
        await campaign.check_target()
        ended = Stop("finished", "you or your agent finished the campaign")
        await close_campaign(campaign, campaign.stop or campaign.budget.refusal() or ended)
        return solution(campaign.context.journal, root)


@asynccontextmanager
async def _opened(
    folder: StrPath,
    open_sources: OpenSources | None = None,
    *,
    only_closes: bool = False,
    any_agent: bool = False,
) -> AsyncIterator[Campaign]:
    root = campaign_root(folder)
    if not any_agent:
        with read_journal(root) as journal:
            _check_external(journal)
    with readable_failures(), ExitStack() as held:
        journal = await _take_turn(root, held)
        async with open_campaign(
            root,
            journal,
            journal.latest(Launch),
            Caller(Console(quiet=True), open_sources=open_sources, only_closes=only_closes),
        ) as campaign:
            for experiment in campaign.unfinished():
                if _worktree(campaign, experiment).exists():
                    campaign.take(experiment)
            yield campaign


async def _take_turn(root: Path, held: ExitStack) -> Journal:
    """Wait for the campaign's lock, since several agents may share a campaign."""
    while True:
        try:
            return held.enter_context(claim(root, resume=True))
        except CampaignBusy:
            await asyncio.sleep(0.1)


def _check_external(journal: Journal) -> None:
    chosen = journal.find(AgentChosen)
    if chosen is None or chosen.agent != EXTERNAL:
        raise InputError(
            "This campaign has an agent of its own. Start one with `kapso evolve -a external`."
        )


def _open_experiment(campaign: Campaign, id_: int) -> Experiment:
    if id_ in campaign.budget.in_flight:
        return campaign.history.experiments[id_]
    state = "has its result already" if id_ in campaign.history.results else "is not open"
    still_open = ", ".join(map(str, campaign.budget.in_flight)) or "none"
    raise InputError(
        f"Experiment {id_} {state}. Open: {still_open}. `kapso experiment start` opens another."
    )


def _worktree(campaign: Campaign, experiment: Experiment) -> Path:
    return campaign.context.workspace.state / "external" / f"exp-{experiment.id:03}"


def _session(campaign: Campaign, experiment: Experiment) -> ExperimentSession:
    path = _worktree(campaign, experiment)
    return ExperimentSession(campaign.context.workspace, path, adopt=campaign.start_of(experiment))
