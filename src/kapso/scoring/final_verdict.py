"""This module writes a campaign's `Verdict`: the winner's score, and the evidence in a sentence."""

from kapso.formatting import counted
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Judgement, MetricChange, Purpose, Verdict
from kapso.scoring.comparison import Comparison
from kapso.scoring.evidence import Evidence

IMPROVED: dict[Judgement, bool | None] = {"better": True, "not_better": False, "inconclusive": None}


def final_verdict(
    objective: Objective,
    history: History,
    winner: int,
    judgement: Judgement,
    comparison: Comparison | None,
) -> Verdict:
    """Sum up the runs of the winner. `comparison` is of its final pairs, if it had any."""
    evidence, metric = Evidence(objective, history), objective.metric
    noisy = evidence.noisy()
    purposes = _unbiased_purposes(evidence, winner) if noisy else ("first",)
    scores, after = evidence.scores(winner, *purposes), evidence.metrics(winner, *purposes)
    if noisy:
        interval = evidence.interval(winner, scores) if purposes or not winner else None
        before = evidence.metrics(BASELINE, "confirm") or evidence.metrics(BASELINE)
    else:
        interval = (scores[0], scores[0]) if scores and evidence.scores(winner)[1:] else None
        before = evidence.metrics(BASELINE, "first")
    paired = dict(comparison.metrics) if comparison and comparison.pairs else {}
    if not paired and winner and history.results.get(winner) and history.results[winner].verdict:
        before, after = evidence.level(BASELINE), evidence.level(winner)  # from the search's pairs
    if winner == BASELINE:
        before = after
    changes = {
        name: _change(before.get(name), after.get(name), is_exact=not noisy and name == metric)
        for name in before | after
    }
    if comparison and comparison.is_ratio:
        interval = _widened(interval, paired[metric])
    elif paired and noisy:  # Its score comes from later runs, which chose nothing.
        own = changes[metric].model_dump(include={"before", "after"})
        paired[metric] = paired[metric].model_copy(update=own)
    changes |= paired
    score = changes.get(metric, MetricChange())
    return Verdict(
        winner=winner,
        baseline_score=score.before,
        final_score=score.after,
        score_interval=interval,
        metrics={name: each.after for name, each in changes.items() if each.after is not None},
        improved=IMPROVED[judgement],
        note=_note(history, evidence, winner, judgement, comparison),
        changes=changes,
    )


def _unbiased_purposes(evidence: Evidence, winner: int) -> tuple[Purpose, ...]:
    """Return the kinds of run that had the least say in choosing the winner, if any."""
    if len(evidence.scores(winner, "estimate")) > 1:
        return ("estimate",)
    closing: tuple[Purpose, ...] = ("confirm", "estimate")
    return closing if winner and evidence.scores(winner, *closing) else ()


def _change(before: float | None, after: float | None, *, is_exact: bool) -> MetricChange:
    """Describe a metric that was not run in pairs. Only a steady score then has a ratio."""
    if not (is_exact and before and after and min(before, after) > 0):
        return MetricChange(before=before, after=after)
    ratio = after / before
    return MetricChange(before=before, after=after, ratio=ratio, ratio_interval=(ratio, ratio))


def _widened(own: tuple[float, float] | None, score: MetricChange) -> tuple[float, float] | None:
    """Return an interval that holds the winner's `own` runs, and all that its ratio allows."""
    if not (own and score.before and score.ratio_interval):
        return None
    ends = [*own, *(score.before * end for end in score.ratio_interval)]
    return min(ends), max(ends)


def _note(
    history: History,
    evidence: Evidence,
    winner: int,
    judgement: Judgement,
    comparison: Comparison | None,
) -> str:
    if winner == BASELINE and judgement == "inconclusive":
        return "No gain was shown, but the noise was too great to rule out a worthwhile one."
    if winner == BASELINE:
        if len(history.leaders) > 1:
            return "No experiment's gain held up when it was run again."
        return "No experiment beat the baseline."
    if judgement == "inconclusive":
        return "The gain is unconfirmed: there were too few repeats to rule out noise."
    if comparison:
        how = f", by {comparison.instrument}" if comparison.instrument else ""
        return f"The gain held in {counted(comparison.pairs, 'fresh pair')} of runs{how}."
    return f"The winner beat the baseline in each of its {len(evidence.runs(winner))} runs."
