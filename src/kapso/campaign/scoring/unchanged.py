"""Holds each metric named `unchanged_*`, such as a checksum of the output, to the baseline's."""

from kapso.evaluation.scores import UNCHANGED
from kapso.journal.history import History
from kapso.journal.records import BASELINE, Measurement, Purpose


def held(history: History, experiment: int, purpose: Purpose, run: Measurement) -> Measurement:
    """`run`, as a failure if it changed what the baseline reproduces."""
    if run.score is None or experiment == BASELINE:
        return run
    references = baseline_runs(history, holdout=purpose == "holdout")[:1]
    for name, is_steady in steadiness(history).items():
        if is_steady and any(run.metrics.get(name) != other.get(name) for other in references):
            return Measurement(
                failure=f"the output is not the baseline's ({name} differs)",
                metrics={key: value for key, value in run.metrics.items() if key == "cost_usd"},
                diagnostics=f"{run.diagnostics}\nthe results must stay as they were",
                seconds=run.seconds,
            )
    return run


def steadiness(history: History) -> dict[str, bool]:
    """For each such metric, whether all the baseline's runs agree on it."""
    runs = baseline_runs(history)
    names = (name for run in runs[:1] for name in run if name.startswith(UNCHANGED))
    return {name: len({run.get(name) for run in runs}) == 1 for name in names}


def baseline_runs(history: History, *, holdout: bool = False) -> list[dict[str, float]]:
    return [
        each.measurement.metrics
        for each in history.evaluations_of.get(BASELINE, [])
        if each.measurement.score is not None and (each.purpose == "holdout") == holdout
    ]
