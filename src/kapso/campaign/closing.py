"""Closing a campaign confirms the winner, audits it, tries it on the holdout, and delivers it."""

from collections.abc import Sequence
from contextlib import suppress

from kapso.budget import ClosingNeeds, Stop
from kapso.campaign.core import Campaign
from kapso.config import Config, EvaluationSettings
from kapso.formatting import number
from kapso.journal.launch import FINAL_STOPS, Launch, Outcome
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, EvaluatorSpec, Verdict
from kapso.journal.store import Journal
from kapso.scoring.evidence import Evidence
from kapso.scoring.holdout import Holdout
from kapso.scoring.metric_names import is_cost
from kapso.scoring.repeat_limits import RepeatLimits
from kapso.workspace.inputs import DataChanged
from kapso.workspace.repository import BASELINE_BRANCH


def closing_needs(journal: Journal, config: Config, *, can_audit: bool) -> ClosingNeeds:
    """Return what `close` is expected to need, which the budget holds back during the search."""
    history, objective = journal.history, journal.latest(Objective)
    limits = RepeatLimits(objective, Evidence(objective, history), repeat_settings(journal, config))
    runs = limits.to_confirm(history.best)
    if holdout := _holdout(journal, config):
        runs += holdout.runs_needed()
    return ClosingNeeds(runs, audit=can_audit and not journal.latest(EvaluatorSpec).criteria)


def repeat_settings(journal: Journal, config: Config) -> EvaluationSettings:
    """Return the limits on repeats. A judged goal counts as slow, since each is a model call."""
    is_judged = journal.latest(EvaluatorSpec).criteria
    return config.evaluation.model_copy(update={"slow_seconds": 0} if is_judged else {})


async def close(campaign: Campaign, stop: Stop) -> None:
    """Settle on the winner, check it out in the campaign's folder, and journal the `Outcome`."""
    context, budget = campaign.context, campaign.budget
    holdout = _holdout(context.journal, context.config)
    budget.begin_closing()
    if stop.reason != "interrupted":  # The check may have to read files.
        with suppress(DataChanged):
            await context.environment.inputs.check()
    while True:
        for_holdout = holdout.runs_needed() if holdout else 0
        with budget.holding_back(min(for_holdout, max(1, budget.affordable() // 3))):
            outcome = _outcome(campaign, stop, await campaign.significance.confirm())
        if await campaign.passes_audit(outcome.verdict.winner):
            break
    if holdout:
        outcome = await holdout.check(outcome, campaign.evaluation_service)
    winner = outcome.verdict.winner
    _deliver(campaign, winner)
    stop = campaign.data_stop() or stop
    if stop.reason in FINAL_STOPS:
        context.replies.forget_secrets(context.history.results)
    closing = {
        "stopped_reason": stop.reason,
        "stop_detail": stop.detail,
        "seconds": context.journal.elapsed,
        "audit": campaign.auditor.summary(winner),
    }
    context.journal.append(outcome.model_copy(update=closing))


def _holdout(journal: Journal, config: Config) -> Holdout | None:
    if not journal.latest(Launch).holdout_dir:
        return None
    objective = journal.latest(Objective)
    return Holdout(objective, Evidence(objective, journal.history), config.evaluation)


def _outcome(campaign: Campaign, stop: Stop, verdict: Verdict) -> Outcome:
    """Decide whether the verdict means that the goal is met."""
    objective = campaign.objective
    if objective.target_is_unknown:
        succeeded = False
    elif objective.target is None:
        succeeded = bool(verdict.improved) and objective.feasible(verdict.metrics)
    else:
        # A time is counted from the baseline's by a paired ratio. Any other score is not, so
        # "5% more" must also hold against the baseline's runs from beside the winner's.
        targets = (objective, objective.rebased(verdict.baseline_score))
        succeeded = all(target.met(verdict.metrics) for target in targets)
        if succeeded and not _is_more_than_luck(campaign, stop, verdict):
            note = f"{verdict.note} The target is within the noise, so it is not confirmed."
            succeeded, verdict = False, verdict.model_copy(update={"note": note})
    if caveats := _caveats(campaign, verdict):
        verdict = verdict.model_copy(update={"note": " ".join([verdict.note, *caveats])})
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


def _caveats(campaign: Campaign, verdict: Verdict) -> list[str]:
    """Return a sentence on the constraints that the winner breaks, and one on what else changed."""
    if verdict.winner == BASELINE:
        return []
    objective, after, caveats = campaign.objective, verdict.metrics, []
    if broken := [rule.describe() for rule in objective.constraints if not rule.kept(after)]:
        caveats.append(
            f"It still breaks {' and '.join(broken)}. Coming closer to that ranks before the score."
        )
    evidence = Evidence(objective, campaign.history)
    covered = {objective.metric, "cost_usd", *(rule.metric for rule in objective.constraints)}
    runs = [run.metrics for run in evidence.runs(BASELINE)]
    changed = [
        f"{name} from {number(before)} to {number(after.get(name))}"
        for name, before in runs[0].items()
        if name not in covered
        and not is_cost(name)
        and all(run.get(name) == before for run in runs)
        and after.get(name) != before
    ]
    if changed and is_cost(objective.metric, objective.unit):
        caveats.append(f"The contract does not cover what else changed: {', '.join(changed[:5])}.")
    return caveats


def _is_more_than_luck(campaign: Campaign, stop: Stop, verdict: Verdict) -> bool:
    """Say whether the target is met beyond the noise."""
    objective = campaign.objective
    tested = stop.reason == "goal_achieved" and verdict.winner == campaign.history.best
    if tested or not Evidence(objective, campaign.history).noisy():
        return True
    ends: Sequence[float] = verdict.score_interval or ()
    score = verdict.changes.get(objective.metric)
    if objective.relative_to and score and score.before and score.ratio_interval:
        ends = [score.before * end for end in score.ratio_interval]
    return bool(ends) and all(
        objective.met({**verdict.metrics, objective.metric: end}) for end in ends
    )


def _deliver(campaign: Campaign, winner: int) -> None:
    """Check the winner out with its artifacts, and keep any files of the user's that are there."""
    context, workspace, artifacts = campaign.context, campaign.context.workspace, campaign.artifacts
    experiment, commit = campaign.history.experiments.get(winner), context.history.commit_of(winner)
    context.environment.clear_worktrees()
    artifacts.undo_delivery()
    if moved := workspace.set_aside([*workspace.files(commit), *artifacts.paths(winner)]):
        context.progress.say(f"Files of yours that the winner also has are now in {moved}.")
    if workspace.check_out(experiment.branch if experiment else BASELINE_BRANCH, commit):
        context.progress.say(f"Your edits in {workspace.root} are kept in `git stash`.")
    workspace.show_links(context.environment.links)
    memory = campaign.tasks.repo_memory(winner).to_json()
    (workspace.state / "repo_memory.json").write_text(memory, encoding="utf-8")
    artifacts.deliver(winner)
