"""The end of a campaign: confirm the winner, try it on the holdout, and deliver it."""

from statistics import fmean

from kapso.campaign.budget import Stop
from kapso.campaign.core import Campaign
from kapso.evaluation.evidence import Evidence
from kapso.journal.launch import Outcome
from kapso.journal.objective import Metrics, Objective
from kapso.journal.records import BASELINE, Verdict
from kapso.workspace.repository import BASELINE_BRANCH

NOISY_HOLDOUT_PAIRS = 5


def closing_runs(campaign: Campaign) -> int:
    """The evaluations that `close` is expected to need."""
    return campaign.referee.reserve() + _holdout_runs(campaign)


async def close(campaign: Campaign, stop: Stop) -> None:
    site, budget = campaign.site, campaign.budget
    budget.closing = True
    budget.held_back = min(_holdout_runs(campaign), max(1, budget.affordable() // 3))
    verdict = await _confirmed(campaign)
    budget.held_back = 0
    outcome = Outcome(
        stopped_reason=stop.reason,
        stop_detail=stop.detail,
        verdict=verdict,
        succeeded=_succeeded(campaign.objective, verdict.improved, verdict.metrics),
        seconds=0,
    )
    if campaign.lab.holdout_spec:
        outcome = await _with_holdout(campaign, outcome)
    _deliver(campaign, verdict.winner)
    if stop.reason not in ("waiting_for_user", "interrupted", "agent_unavailable"):
        site.replies.forget_secrets()
    site.journal.append(outcome.model_copy(update={"seconds": site.journal.elapsed}))


async def _confirmed(campaign: Campaign) -> Verdict:
    auditor = campaign.auditor
    while True:
        if await auditor.clears(campaign.history.best):
            verdict = await campaign.referee.confirm()
            if await auditor.clears(verdict.winner):
                return verdict


def _succeeded(objective: Objective, improved: bool | None, metrics: Metrics) -> bool:
    if objective.target is None:
        return bool(improved) and objective.feasible(metrics)
    return objective.met(metrics)


def _holdout_runs(campaign: Campaign) -> int:
    if not campaign.lab.holdout_spec:
        return 0
    first = campaign.history.evaluations_of[BASELINE][0].measurement
    slow = first.seconds > campaign.site.config.evaluation.slow_seconds
    noisy = Evidence(campaign.objective, campaign.history).noisy()
    return 2 * NOISY_HOLDOUT_PAIRS if noisy and not slow else 1


async def _with_holdout(campaign: Campaign, outcome: Outcome) -> Outcome:
    """The holdout never chooses the winner. It only says whether the gain is general."""
    verdict, objective = outcome.verdict, campaign.objective
    if verdict.winner != BASELINE:
        await _run_holdout(campaign, verdict.winner)
    before, after = (_holdout_metrics(campaign, id_) for id_ in (BASELINE, verdict.winner))
    improved, note = verdict.improved, ""
    if after is None:
        improved, note = improved and None, "The budget did not cover the holdout."
    elif verdict.winner != BASELINE:
        holds = objective.rank(after) > objective.rank(before or {})
        improved = improved if holds else False
        note = f"The gain {'holds' if holds else 'does not hold'} on the holdout."
    start = (before or {}).get(objective.metric)
    succeeded = outcome.succeeded and _succeeded(objective.rebased(start), improved, after or {})
    if outcome.succeeded and not succeeded and improved:
        note = "On the holdout, the target or a constraint is missed."
    return outcome.model_copy(
        update={
            "verdict": verdict.model_copy(
                update={"improved": improved, "note": f"{verdict.note} {note}".strip()}
            ),
            "succeeded": succeeded,
            "holdout_baseline_score": start,
            "holdout_score": (after or {}).get(objective.metric),
        }
    )


async def _run_holdout(campaign: Campaign, winner: int) -> None:
    order = [winner, BASELINE, BASELINE, winner] * NOISY_HOLDOUT_PAIRS
    for experiment in order[: _holdout_runs(campaign)]:
        if campaign.budget.affordable():
            await campaign.lab.measure(experiment, "holdout")


def _holdout_metrics(campaign: Campaign, experiment: int) -> Metrics | None:
    """The means of its holdout runs; empty if one failed, and None if there was none."""
    evaluations = campaign.history.evaluations_of.get(experiment, [])
    runs = [each.measurement for each in evaluations if each.purpose == "holdout"]
    if not runs:
        return None
    if any(run.score is None for run in runs):
        return {}
    names = set.intersection(*(set(run.metrics) for run in runs))
    return {name: fmean(run.metrics[name] for run in runs) for name in names}


def _deliver(campaign: Campaign, winner: int) -> None:
    site, artifacts = campaign.site, campaign.artifacts
    experiment = campaign.history.experiments.get(winner)
    branch = experiment.branch if experiment else BASELINE_BRANCH
    site.clear_worktrees()
    artifacts.take_back()
    if site.workspace.check_out(branch, campaign.history.submissions[winner].commit):
        site.progress.say(f"Your edits in {site.workspace.root} are kept in `git stash`.")
    site.workspace.show_links(site.links)
    memory = campaign.assignments.repo_memory(winner).to_json()
    (site.workspace.state / "repo_memory.json").write_text(memory, encoding="utf-8")
    artifacts.deliver(winner)
    artifacts.prune({BASELINE})
