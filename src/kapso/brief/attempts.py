"""This module sums up what was tried in a few lines, however long the campaign has run."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from kapso.journal.history import History
from kapso.journal.records import BASELINE, Result
from kapso.text import one_line

_RECENT = 5
_WINNERS = 3
_IN_FLIGHT = 4
_LOOK_BACK = 64


@dataclass(frozen=True)
class Attempts:
    """The campaign's other experiments, as the brief of the experiment `current` describes them."""

    history: History
    current: int
    redact: Callable[[str], str]

    def latest(self) -> Result | None:
        """Return the newest result, or None if only the baseline has one."""
        return next(iter(self._recent(1)), None)

    def lines(self) -> list[str]:
        """Return one line for each attempt that is worth knowing about, the most useful first.

        The order is: the latest, the latest failure, the winners, other recent ones, running ones.
        """
        recent = self._recent(_LOOK_BACK)
        failures = [result for result in recent if result.status in ("failed", "invalid")]
        results = self.history.results
        winners = [results[number] for number in self._winners() if number in results]
        chosen = {
            r.experiment: r for r in (*recent[:1], *failures[:1], *winners, *recent[:_RECENT])
        }
        lines = [self._line(result, detailed=not at) for at, result in enumerate(chosen.values())]
        started = islice(reversed(self.history.experiments), _LOOK_BACK)
        running = [n for n in started if n != self.current and n not in results]
        return lines + [f"#{n}{self._idea(n)} -> in progress" for n in running[:_IN_FLIGHT]]

    def winners_files(self) -> list[str]:
        """Return the files that the latest winners changed."""
        submissions = self.history.submissions
        won = (submissions[number] for number in self._winners() if number in submissions)
        return [path for submission in won for path in submission.changed]

    def _winners(self) -> list[int]:
        """Return the latest experiments that became the best, newest first."""
        return [n for n in reversed(self.history.leaders[-_WINNERS:]) if n != BASELINE]

    def _recent(self, count: int) -> list[Result]:
        results = reversed(self.history.results.values())
        return list(islice((r for r in results if r.experiment != BASELINE), count))

    def _line(self, result: Result, *, detailed: bool) -> str:
        outcome: str = result.status
        if result.score is not None:
            best = result.experiment == self.history.best
            outcome += f" {result.score:.8g}" + (" (best)" if best else "")
        if result.reason:
            outcome += ": " + one_line(self.redact(result.reason), 300 if detailed else 90)
        return f"#{result.experiment}{self._idea(result.experiment)} -> {outcome}"

    def _idea(self, number: int) -> str:
        """Return an experiment's summary after a space, or nothing if it has not submitted yet."""
        submission = self.history.submissions.get(number)
        return " " + one_line(self.redact(submission.summary), 80) if submission else ""
