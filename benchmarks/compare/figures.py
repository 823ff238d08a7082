"""From the runs of a search comparison to its figures. Everything is a median over seeds."""

import math
from dataclasses import dataclass
from statistics import median_high, median_low
from typing import Any

from benchmarks.compare.engines import RIVALS

Row = dict[str, Any]
MISS_FACTOR = 2
"""A task on which the target is missed is charged this many times the rival's total calls."""


@dataclass(frozen=True)
class Runs:
    """One engine on one task. With an even number of seeds, a median takes the worse middle."""

    rows: list[Row]

    @property
    def sign(self) -> int:
        return 1 if self.rows[0]["maximize"] else -1

    @property
    def calls(self) -> int:
        return int(median_low(row["calls"] for row in self.rows))

    def score(self, calls: float = math.inf) -> float:
        bests = (
            max((self.sign * s for _, at, s in row["curve"] if at <= calls), default=-math.inf)
            for row in self.rows
        )
        return self.sign * float(median_low(bests))

    def calls_by_seed(self, target: float) -> list[float]:
        """At least 1, so that a ratio exists; infinite for a run that never gets there."""
        least = self.sign * target - 1e-9
        hits = ([at for _, at, s in row["curve"] if self.sign * s >= least] for row in self.rows)
        return [max(1, min(calls, default=math.inf)) for calls in hits]

    def calls_to(self, target: float) -> float:
        return median_high(self.calls_by_seed(target))


@dataclass(frozen=True)
class Contest:
    """The engines on one task."""

    task: str
    engines: dict[str, Runs]

    @property
    def rivals(self) -> dict[str, Runs]:
        return {name: runs for name, runs in self.engines.items() if name in RIVALS}

    @property
    def rival(self) -> str:
        """The one with the best final score; of equals, the one that got there first."""
        ranks = {n: (-r.sign * r.score(), r.calls_to(r.score())) for n, r in self.rivals.items()}
        return min(ranks, key=ranks.__getitem__)

    @property
    def target(self) -> float:
        return self.engines[self.rival].score()

    @property
    def rows(self) -> list[Row]:
        return [row for runs in self.engines.values() for row in runs.rows]

    @property
    def start(self) -> float:
        return next((row["curve"][0][2] for row in self.rows if row["curve"]), math.nan)

    def reached(self, engine: str) -> bool:
        return math.isfinite(self.engines[engine].calls_to(self.target))

    def ratios(self, engine: str) -> tuple[float, float]:
        """Calls to the target, over the rival's total calls and over its calls to the target."""
        rival, needed = self.engines[self.rival], self.engines[engine].calls_to(self.target)
        total = max(1, rival.calls)
        charged = needed if self.reached(engine) else MISS_FACTOR * total
        return charged / total, charged / rival.calls_to(self.target)

    def gap_closed(self, engine: str) -> float:
        best: float = self.rows[0]["best_known"]
        return max(0.0, (self.engines[engine].score() - self.start) / (best - self.start))


def contests(rows: list[Row]) -> list[Contest]:
    grouped: dict[str, dict[str, Runs]] = {}
    for row in sorted(rows, key=lambda row: (row["held_out"], row["task"], row["engine"])):
        grouped.setdefault(row["task"], {}).setdefault(row["engine"], Runs([])).rows.append(row)
    return [Contest(task, engines) for task, engines in grouped.items()]
