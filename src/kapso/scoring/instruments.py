"""This module chooses how a pair of benchmark runs is timed, from what earlier runs have shown.

The least noisy way is for both to run at once on one core, and to compare their CPU time: whatever
slows the machine then slows both alike. That is right only for programs that only compute.
"""

from statistics import median

import psutil

from kapso.errors import InputError
from kapso.journal.history import History
from kapso.journal.records import BASELINE, Measurement, Timing
from kapso.scoring.request import Conditions

_LEAST_SHARED, _MOST_SHARED = 0.75, 1.35
"""On a shared core, a program must use between these multiples of its CPU time when alone.

With less, it works until a deadline. With more, the two evict each other from the caches.
"""
_LEAST_ALIKE = 0.85
"""Sharing a core must change the CPU time of both sides alike, or their ratio means nothing."""
_NO_SLEEP = 0.005
_FIXED_DURATION = 1.1
_RUNS_TO_TELL = 4


def conditions_for(history: History, pair: tuple[int, int], *, holdout: bool) -> Conditions:
    """Return the conditions for the next pair of runs of two experiments."""
    runs = [_Runs(history, e, holdout=holdout) for e in pair]
    if not all(each.is_cpu_bound() for each in runs):
        return Conditions(clock="elapsed")
    factors = [each.sharing_factor() for each in runs if each.shared]
    if min(factors, default=1) < _LEAST_ALIKE * max(factors, default=1):
        return Conditions(clock="elapsed")
    megabytes = sum(each.alone[-1].metrics["peak_memory_mb"] for each in runs)
    fits = megabytes * 1e6 < psutil.virtual_memory().available / 2
    shares = fits and not any(each.is_slowed_by_sharing() for each in runs)
    never_sleeps = all(each.usual_sleep() < _NO_SLEEP for each in runs)
    return Conditions(clock="cpu", shared_core=shares, never_sleeps=never_sleeps)


def refuse_fixed_duration(history: History) -> None:
    """Raise `InputError` if the baseline takes as long with half a core as with a whole one."""
    runs = _Runs(history, BASELINE)
    times = [run.seconds for run in (*runs.alone, *runs.shared)]
    is_fixed = len(times) >= _RUNS_TO_TELL and max(times) < _FIXED_DURATION * min(times)
    if is_fixed and runs.works_until_a_deadline():
        raise InputError(
            f"The benchmark runs for {median(times):.2g} s however fast the machine is, so its "
            "time says nothing of the code. Give it a fixed amount of work. Or have it print its "
            "result, as in `ops_per_sec: 1200`, and pass it as --eval-command."
        )


def describe(timing: Timing | None) -> str:
    """Say in a phrase how a run was timed. It is empty if an evaluator did that."""
    if timing is None:
        return ""
    if timing.clock == "cpu":
        return "CPU time" + ", with both on one core at once" * timing.shared_core
    return f"the geometric mean of {timing.tool}'s times" if timing.tool else "elapsed time"


class _Runs:
    """An experiment's runs of the benchmark, alone and on a shared core."""

    def __init__(self, history: History, experiment: int, *, holdout: bool = False) -> None:
        evaluations = history.evaluations_of.get(experiment, [])
        wanted = (
            e for e in evaluations if e.purpose != "trial" and (e.purpose == "holdout") == holdout
        )
        runs = [e.measurement for e in wanted]
        timed = [(run, run.timing) for run in runs if run.timing and not run.timing.is_stalled]
        self.alone = [run for run, timing in timed if not timing.shared_core]
        self.shared = [run for run, timing in timed if timing.shared_core]
        self._votes = [timing.is_cpu_bound for _, timing in timed if not timing.shared_core]

    def usual_sleep(self) -> float:
        return median(run.timing.asleep for run in (*self.alone, *self.shared) if run.timing)

    def is_cpu_bound(self) -> bool:
        return 2 * sum(self._votes) > len(self._votes) and not self.works_until_a_deadline()

    def works_until_a_deadline(self) -> bool:
        """Say whether it computes less when it gets less of a core.

        On a machine that is busy anyway, that shows as CPU times that vary more than the elapsed.
        """
        if not (self.shared and self.alone):
            return False
        runs = [*self.alone, *self.shared]
        elapsed, cpu = (max(each) / min(each) for each in ([r.seconds for r in runs], _cpu(runs)))
        is_uneven = len(runs) >= _RUNS_TO_TELL and cpu > _FIXED_DURATION * elapsed
        return is_uneven or self.sharing_factor() < _LEAST_SHARED

    def sharing_factor(self) -> float:
        """Return its CPU time on a shared core, over that alone."""
        return median(_cpu(self.shared)) / min(_cpu(self.alone))

    def is_slowed_by_sharing(self) -> bool:
        return bool(self.shared) and min(_cpu(self.shared)) > _MOST_SHARED * max(_cpu(self.alone))


def _cpu(runs: list[Measurement]) -> list[float]:
    return [run.metrics["cpu_seconds"] for run in runs]
