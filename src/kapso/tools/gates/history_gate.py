"""The history gate lets an agent look up earlier experiments.

It reads results and submissions but never single runs, since those include the holdout's.
"""

import heapq
from collections.abc import Iterable
from itertools import islice

from kapso.campaign.tool_access import ToolAccess
from kapso.journal.history import History
from kapso.journal.objective import Metrics, Objective
from kapso.journal.records import BASELINE, Result
from kapso.models.tool import Tool, as_tools
from kapso.runtime.text_index import Document, TextIndex
from kapso.text import clip, one_line, printable
from kapso.tools.gates import paginate

_MOST_LISTED = 15


class HistoryGate:
    """Keeps one search index for the campaign, which is updated when an agent searches."""

    def __init__(self) -> None:
        self._index = TextIndex()
        self._indexed = 0

    def close(self) -> None:
        """Release the index."""
        self._index.close()

    def tools(self, access: ToolAccess) -> list[Tool]:
        """Return the tools that list, search and show experiments."""
        results = access.history.results

        async def get_top_experiments(count: int = 5) -> str:
            """List the best experiments."""
            scored = (result for result in results.values() if result.status == "scored")
            best = heapq.nlargest(
                _bounded(count), scored, lambda r: access.objective.rank(r.metrics)
            )
            return _lines(access, best)

        async def get_recent_experiments(count: int = 5) -> str:
            """List recent experiments, failures too."""
            return _lines(access, islice(reversed(results.values()), _bounded(count)))

        async def search_similar_experiments(query: str) -> str:
            """Was an idea tried?"""
            self._update_index(access.history)
            return _lines(access, (results[int(hit.key)] for hit in self._index.search(query, 8)))

        async def get_experiment(number: int, page: int = 1) -> str:
            """Show an experiment's result and diff."""
            if number not in results:
                return f"Experiment {number} has no result."
            return _details(access, results[number], page)

        return as_tools(
            get_top_experiments, get_recent_experiments, search_similar_experiments, get_experiment
        )

    def _update_index(self, history: History) -> None:
        new = [*islice(reversed(history.results.values()), len(history.results) - self._indexed)]
        self._index.add(_document(history, result) for result in reversed(new))
        self._indexed += len(new)


def describe_score(score: float, metrics: Metrics, objective: Objective) -> str:
    """Return a score with the other metrics, and any constraints that it breaks."""
    others = [f"{name} {value:.6g}" for name, value in metrics.items() if name != objective.metric]
    broken = [rule.describe() for rule in objective.constraints if not rule.kept(metrics)]
    return (
        f"{score:.10g}"
        + (f" ({one_line(', '.join(others[:6]))})" if others else "")
        + (f", but it breaks {' and '.join(broken)}" if broken else "")
    )


def _bounded(count: int) -> int:
    return min(max(count, 1), _MOST_LISTED)


def _document(history: History, result: Result) -> Document:
    work = history.submissions.get(result.experiment)
    body = " ".join([(result.reason or "")[:500], *(work.changed[:20] if work else ())])
    return Document(str(result.experiment), body, title=work.summary if work else "")


def _lines(access: ToolAccess, results: Iterable[Result]) -> str:
    return "\n".join(_line(access, result) for result in results) or "No such experiments yet."


def _line(access: ToolAccess, result: Result) -> str:
    history, number = access.history, result.experiment
    origin = "the baseline" if number == BASELINE else f"from #{history.experiments[number].parent}"
    if result.status != "scored" or result.score is None:
        outcome = f"{result.status}: {one_line(access.redact(result.reason or ''), 200)}"
    else:
        outcome = describe_score(result.score, result.metrics, access.objective)
    work = history.submissions.get(number)
    idea = one_line(access.redact(work.summary), 200) if work else ""
    return f"#{number} ({origin}) {idea} -> {outcome}" + " (best)" * (number == history.best)


def _details(access: ToolAccess, result: Result, page: int) -> str:
    """Return an experiment's result, its output, and one page of its diff."""
    number = result.experiment
    has_diff = number != BASELINE and number in access.history.submissions
    diff = access.redact(printable(access.diff(number))) if has_diff else ""
    part, page, pages = paginate(diff, page)
    output = clip(access.redact(result.diagnostics), 2000) if page == 1 else ""
    parts = (_line(access, result), output, part and f"Diff, page {page} of {pages}:\n{part}")
    return "\n".join(filter(None, parts))
