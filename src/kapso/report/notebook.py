"""This module shows a result in a notebook, without the scripts and styles that notebooks strip."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from kapso.formatting import number, title
from kapso.text import one_line, printable

WIDTH, HEIGHT, MARGIN = 540, 130, 10
MAX_DOTS = 400
MAX_LISTED = 30


def notebook_html(result: Mapping[str, Any], rows: list[tuple[str, str]]) -> str:
    """Render `SolutionResult.to_dict()`, which is enough even when the folder is gone."""
    ended = result.get("stopped_reason")
    lineage = _lineage(result) if ended else []
    scores = result["baseline_score"], result["final_score"]
    environment = Environment(
        loader=PackageLoader("kapso.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    return environment.get_template("notebook.html.j2").render(
        title=title(result["metric"], *scores, result["improved"]) if ended else "Solution",
        goal=one_line(result["goal"], 300),
        improved=result["improved"],
        rows=rows,
        chart=_chart(result, lineage),
        lineage=lineage[-MAX_LISTED:],
        number=number,
    )


def _lineage(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the scored experiments that led to the delivered one.

    They are found by their parents, since a higher score may not have counted.
    """
    by_id = {each["id"]: each for each in result.get("experiments", ())}
    line = [each for each in by_id.values() if each["branch"] == result["branch"]]
    while line and (parent := by_id.get(line[-1]["parent"])):
        line.append(parent)
    return [each for each in reversed(line) if each["score"] is not None]


def _chart(result: Mapping[str, Any], lineage: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the coordinates for the chart of scores, or None if the score did not move."""
    before, after = result["baseline_score"], result["final_score"]
    if not lineage or before is None or after is None or before == after:
        return None
    steps = [(0, before), *((each["id"], each["score"]) for each in lineage[:-1])]
    last = result["experiments"][-1]["id"]
    steps += [(lineage[-1]["id"], after), (last, after)]
    low, high = min(score for _, score in steps), max(score for _, score in steps)
    low, high = low - (high - low) / 6, high + (high - low) / 6

    def spot(id_: int, score: float) -> tuple[float, float]:
        x = MARGIN + id_ / last * (WIDTH - 2 * MARGIN)
        return round(x, 1), round(MARGIN + (high - score) / (high - low) * (HEIGHT - 2 * MARGIN), 1)

    scores = [(each["id"], each["score"]) for each in result["experiments"]]
    dots = [spot(id_, score) for id_, score in scores if score is not None and low < score < high]
    return {
        "width": WIDTH,
        "height": HEIGHT,
        "dots": dots[:: len(dots) // MAX_DOTS + 1],
        "steps": [spot(*step) for step in steps],
        "labels": {spot(last, score)[1]: score for score in (before, after)},
    }
