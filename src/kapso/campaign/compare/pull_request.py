"""`as_markdown` writes a comparison for a pull request. It also reads well in a terminal."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kapso.campaign.compare.revisions import Revision
from kapso.formatting import change, counted, number
from kapso.journal.records import MetricChange
from kapso.text import fence, one_line, printable

if TYPE_CHECKING:
    from kapso.campaign.compare.findings import CompareResult

_HEADINGS = ("Metric", "Before", "After", "Change", "95% interval")
_USUAL_CHECKS = ("tests", "output")
"""Those whose absence is worth a line. The others are for campaigns."""
_MARKUP = re.compile(r"[\\`*\[|~$]|<(?=\S)|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_MENTION = re.compile(r"(?<!\w)[@#]\w+")


def as_markdown(result: "CompareResult") -> str:
    """Return the verdict, a table of the metrics, the checks and notes, and how it was measured."""
    parts = [
        _verdict(result),
        result.output and fence(printable(result.output), "text"),
        _table(result),
        "\n".join(f"- {line}" for line in _remarks(result)),
        _method(result),
    ]
    return "\n\n".join(filter(None, parts))


def _verdict(result: "CompareResult") -> str:
    name, score = _code(result.metric), result.metrics.get(result.metric)
    if result.failure:
        return f"**Worse:** {_side(result.head)} fails: {_text(result.failure)}."
    if result.broken:
        return f"**Worse:** {_text('; '.join(result.broken))}."
    moved = change(1, result.ratio) if result.ratio else score and change(score.before, score.after)
    ends = result.ratio_interval
    bounds = _change(*ends) if ends and ends[0] != ends[1] else ""
    if result.verdict == "inconclusive":
        return (
            f"**Inconclusive:** these runs cannot tell whether {name} changed"
            f"{bounds and f' ({bounds})'}. Allow more runs, or use a quieter machine."
        )
    if result.verdict == "same":
        found = f"has not changed by enough to matter ({bounds})" if bounds else "has not changed"
        return f"**Same:** {name} {found}."
    return f"**{result.verdict.capitalize()}:** {name} is {moved or result.verdict}."


def _table(result: "CompareResult") -> str:
    names = sorted(result.metrics, key=lambda name: name != result.metric)
    rows = [_HEADINGS, *(_row(name, result.metrics[name]) for name in names)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ("-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])))
    lines = ([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])] for name, *cells in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if names else ""


def _row(name: str, metric: MetricChange) -> tuple[str, ...]:
    before, after, ends = metric.before, metric.after, metric.ratio_interval
    if before is None or after is None:
        moved = "only after" if before is None else "only before"
    elif before == after:
        moved = "none"
    elif metric.ratio is not None:
        moved = _change(metric.ratio)
    else:
        moved = f"{after - before:+.4g}"
    varies = ends is not None and ends[0] != ends[1]
    values = (_value(each, varies=varies) for each in (before, after))
    return (
        _code(name).replace("|", r"\|"),
        *values,
        moved,
        _change(*ends) if ends and varies else "",
    )


def _value(value: float | None, *, varies: bool) -> str:
    """Format a value. Four digits are enough for one that differs from run to run."""
    return "" if value is None else number(float(f"{value:.4g}") if varies else value)


def _change(*ratios: float) -> str:
    """Format a ratio, or the ends of its interval. Large changes are given as factors."""
    if all(ratio >= 2 for ratio in ratios) or all(0 < ratio <= 0.5 for ratio in ratios):
        return " to ".join(str(change(1, ratio)) for ratio in ratios)
    shares = (100 * (ratio - 1) for ratio in ratios)
    return " to ".join(f"{each:+.1f}%" if abs(each) >= 0.1 else f"{each:+.1g}%" for each in shares)


def _remarks(result: "CompareResult") -> Iterator[str]:
    for name, check in result.checks.items():
        if check.status == "not_run" and name not in _USUAL_CHECKS:
            continue
        status = "**failed**" if check.status == "failed" else check.status.replace("_", " ")
        why = f" ({_text(check.why.rstrip('.'))})" if check.why else ""
        yield f"{_text(name.capitalize())}: {status}{why}."
    yield from map(_text, result.notes)


def _method(result: "CompareResult") -> str:
    runs = f" in {counted(result.pairs, 'pair')} of runs" if result.pairs else ""
    instrument = result.instrument and f", by {_text(result.instrument)}"
    sides = f"{_side(result.head)} with {_side(result.base)}"
    return f"Kapso compared {sides} on {_code(result.command)}{runs}{instrument}."


def _side(revision: Revision) -> str:
    if revision.commit is None:
        return revision.name
    short = revision.commit[:10]
    return (
        short if revision.commit.startswith(revision.name) else f"{_code(revision.name)} ({short})"
    )


def _code(text: str) -> str:
    """Return `text` as inline code that nothing in it can close."""
    text = one_line(text, 300)
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _text(text: str) -> str:
    """Return one line that Markdown shows as it is, and that mentions no user and no issue."""
    return _MENTION.sub(r"`\g<0>`", _MARKUP.sub(r"\\\g<0>", one_line(text, 1000)))
