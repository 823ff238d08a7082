"""What was tried. It reads results and submissions, never the runs, where the holdout's are."""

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

_MOST = 15
_DIFF_PAGE = 8_000


class HistoryGate:
    """One index for the campaign, brought up to date when somebody searches."""

    def __init__(self) -> None:
        self._index = TextIndex()
        self._indexed = 0

    def close(self) -> None:
        self._index.close()

    def tools(self, access: ToolAccess) -> list[Tool]:
        results = access.history.results

        async def get_top_experiments(count: int = 5) -> str:
            """The best experiments so far."""
            scored = (result for result in results.values() if result.status == "scored")
            best = heapq.nlargest(_few(count), scored, lambda r: access.objective.rank(r.metrics))
            return _lines(access, best)

        async def get_recent_experiments(count: int = 5) -> str:
            """The latest experiments, failures too."""
            return _lines(access, islice(reversed(results.values()), _few(count)))

        async def search_similar_experiments(query: str) -> str:
            """Was an idea tried?"""
            self._catch_up(access.history)
            return _lines(access, (results[int(hit.key)] for hit in self._index.search(query, 8)))

        async def get_experiment(number: int, page: int = 1) -> str:
            """An experiment's result and diff."""
            if number not in results:
                return f"Experiment {number} has no result."
            return _details(access, results[number], page)

        return as_tools(
            get_top_experiments, get_recent_experiments, search_similar_experiments, get_experiment
        )

    def _catch_up(self, history: History) -> None:
        new = [*islice(reversed(history.results.values()), len(history.results) - self._indexed)]
        self._index.add(_document(history, result) for result in reversed(new))
        self._indexed += len(new)


def describe_score(score: float, metrics: Metrics, objective: Objective) -> str:
    others = [f"{name} {value:.6g}" for name, value in metrics.items() if name != objective.metric]
    broken = [rule.describe() for rule in objective.constraints if not rule.kept(metrics)]
    return (
        f"{score:.10g}"
        + (f" ({one_line(', '.join(others[:6]))})" if others else "")
        + (f", but it breaks {' and '.join(broken)}" if broken else "")
    )


def _few(count: int) -> int:
    return min(max(count, 1), _MOST)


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
    number = result.experiment
    has_diff = number != BASELINE and number in access.history.submissions
    # Redacted whole, since a page may end in the middle of a secret.
    diff = access.redact(printable(access.diff(number))) if has_diff else ""
    pages = max(1, -(-len(diff) // _DIFF_PAGE))
    page = min(max(page, 1), pages)
    output = clip(access.redact(result.diagnostics), 2000) if page == 1 else ""
    part = diff[(page - 1) * _DIFF_PAGE : page * _DIFF_PAGE]
    parts = (_line(access, result), output, part and f"Diff, page {page} of {pages}:\n{part}")
    return "\n".join(filter(None, parts))
