"""The end of a campaign: confirm the winner, try it on the holdout, and deliver it."""

from contextlib import suppress

from kapso.budget import Stop
from kapso.campaign.core import Campaign
from kapso.journal.launch import Outcome
from kapso.journal.records import Verdict
from kapso.scoring.evidence import Evidence
from kapso.scoring.holdout import Holdout
from kapso.workspace.inputs import DataChanged
from kapso.workspace.repository import BASELINE_BRANCH


def closing_runs(campaign: Campaign) -> int:
    """The evaluations that `close` is expected to need."""
    return campaign.significance.reserve() + Holdout(campaign).runs_needed()


async def close(campaign: Campaign, stop: Stop) -> None:
    context, budget, holdout = campaign.context, campaign.budget, Holdout(campaign)
    budget.closing = True
    if stop.reason != "interrupted":  # The check may have to read files.
        with suppress(DataChanged):
            await context.inputs.check()
    while True:
        budget.held_back = min(holdout.runs_needed(), max(1, budget.affordable() // 3))
        outcome = _outcome(campaign, stop, await campaign.significance.confirm())
        budget.held_back = 0
        if await campaign.vet(outcome.verdict.winner):
            break
    if campaign.scorer.holdout_spec:
        outcome = await holdout.check(outcome)
    winner = outcome.verdict.winner
    _deliver(campaign, winner)
    stop = campaign.data_stop() or stop
    if stop.reason not in ("waiting_for_user", "interrupted", "agent_unavailable", "data_changed"):
        context.replies.forget_secrets(context.history.results)
    closing = {
        "stopped_reason": stop.reason,
        "stop_detail": stop.detail,
        "seconds": context.journal.elapsed,
        "audit": campaign.auditor.standing(winner),
    }
    context.journal.append(outcome.model_copy(update=closing))


def _outcome(campaign: Campaign, stop: Stop, verdict: Verdict) -> Outcome:
    objective = campaign.objective
    if objective.target_is_unknown:
        succeeded = False
    elif objective.target is None:
        succeeded = bool(verdict.improved) and objective.feasible(verdict.metrics)
    else:
        # "2x faster" must also hold against the baseline's runs from beside the winner's.
        targets = (objective, objective.rebased(verdict.baseline_score))
        succeeded = all(target.met(verdict.metrics) for target in targets)
        if succeeded and not _is_more_than_luck(campaign, stop, verdict):
            note = f"{verdict.note} The target is within the noise, so it is not confirmed."
            succeeded, verdict = False, verdict.model_copy(update={"note": note})
    if objective.note:
        note = f"{verdict.note} Not all of the goal was checked ({objective.note})."
        verdict = verdict.model_copy(update={"note": note})
    return Outcome(
        stopped_reason=stop.reason,
        stop_detail=stop.detail,
        verdict=verdict,
        succeeded=succeeded,
        seconds=0,
    )


def _is_more_than_luck(campaign: Campaign, stop: Stop, verdict: Verdict) -> bool:
    objective = campaign.objective
    tested = stop.reason == "goal_achieved" and verdict.winner == campaign.history.best
    if tested or not Evidence(objective, campaign.history).noisy():
        return True
    ends = verdict.score_interval or ()
    return bool(ends) and all(
        objective.met({**verdict.metrics, objective.metric: end}) for end in ends
    )


def _deliver(campaign: Campaign, winner: int) -> None:
    context, workspace, artifacts = campaign.context, campaign.context.workspace, campaign.artifacts
    experiment, commit = campaign.history.experiments.get(winner), context.commit_of(winner)
    context.clear_worktrees()
    artifacts.undo_delivery()
    if moved := workspace.set_aside([*workspace.files(commit), *artifacts.paths(winner)]):
        context.progress.say(f"Files of yours that the winner also has are now in {moved}.")
    if workspace.check_out(experiment.branch if experiment else BASELINE_BRANCH, commit):
        context.progress.say(f"Your edits in {workspace.root} are kept in `git stash`.")
    workspace.show_links(context.links)
    memory = campaign.tasks.repo_memory(winner).to_json()
    (workspace.state / "repo_memory.json").write_text(memory, encoding="utf-8")
    artifacts.deliver(winner)
