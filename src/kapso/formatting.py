"""These functions word numbers, verdicts and tables the same way wherever they are shown."""

import re

from kapso.journal.records import Result
from kapso.text import printable


def number(value: float | None) -> str:
    """Format a number with six significant digits, or ten if it is large. None is "unknown"."""
    return "unknown" if value is None else f"{value:.6g}" if abs(value) < 1e5 else f"{value:.10g}"


def counted(count: float, noun: str) -> str:
    """Return a count with its noun, as in "1 file" and "2 files"."""
    return f"{count:.10g} {noun}{'s' * (count != 1)}"


def table(rows: list[tuple[str, str]]) -> str:
    """Return a line for each label and value, with the values aligned."""
    return printable("\n".join(f"{label:<12}{value}" for label, value in rows))


def duration(seconds: float) -> str:
    """Format a time in the unit that suits it, as in "90 s" and "2.5 h"."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.{0 if unit == 'min' else 1}f} {unit}"
    return f"{max(0, seconds):.0f} s"


def percent(share: float) -> str:
    """Format a share, as in "7.1%"."""
    return f"{_rounded(100 * share)}%"


def ratio_in_words(ratio: float, interval: tuple[float, float] | None) -> str:
    """Describe a ratio of scores, as in "7.1% lower (5.0% to 9.3% lower)"."""
    centre = change(1, ratio) or "unchanged"
    if not interval or interval[0] == interval[1] or interval[0] <= 0:
        return centre
    near, far = interval if ratio >= 1 else reversed(interval)
    is_factor = max(ratio, 1 / ratio) >= 2

    def size(end: float) -> str:
        return (
            f"{_rounded(max(end, 1 / end))}\N{MULTIPLICATION SIGN}"
            if is_factor
            else percent(abs(end - 1))
        )

    near_way, far_way = (" higher" if end > 1 else " lower" for end in (near, far))
    return f"{centre} ({size(near)}{near_way * (near_way != far_way)} to {size(far)}{far_way})"


def change(before: float | None, after: float | None) -> str | None:
    """Describe how a score moved, as in "7.1% lower". None if it did not, or is not known."""
    if before is None or after is None or before == after:
        return None
    way = "higher" if after > before else "lower"
    if before <= 0 or after <= 0:  # a share of such a score means nothing
        return f"{number(abs(after - before))} {way}"
    if (factor := max(after / before, before / after)) >= 2:
        return f"{_rounded(factor)}\N{MULTIPLICATION SIGN} {way}"
    return f"{percent(abs(after - before) / before)} {way}"


def headline(improved: bool | None, succeeded: bool, target: float | None) -> str:
    """Say whether a campaign improved the score and met its target."""
    gain = {True: "improved", False: "not improved", None: "inconclusive"}[improved]
    if target is None:
        return f"{gain} ({'succeeded' if succeeded else 'not succeeded'})"
    return f"{gain}; target {number(target)} {'met' if succeeded else 'missed'}"


def title(metric: str, before: float | None, after: float | None, improved: bool | None) -> str:
    """Sum up a campaign's result in a few words. Only a confirmed gain is stated as a fact."""
    if improved is False:
        return "No improvement"
    if after is None:
        return "No score yet"
    if before is None:
        return f"From no score to {metric} {number(after)}"
    name = metric.capitalize() if metric.isalpha() and metric.islower() else metric
    name = "Time" if name == "Seconds" else name
    is_plural = re.fullmatch(r"[A-Z][a-z]{2,}[^aisu]s", name)
    be, look = ("are", "look") if is_plural else ("is", "looks")
    if (moved := change(before, after)) is None:
        return f"{name} {be} unchanged" if improved else "No improvement so far"
    return f"{name} {be if improved else look} {moved}"


def why(result: Result) -> str:
    """Return a result's reason. A failure's last line is added, as it often names the cause."""
    last_line = result.diagnostics.strip().rpartition("\n")[2] if result.status == "failed" else ""
    return ": ".join(filter(None, [result.reason, last_line]))


def _rounded(value: float) -> str:
    if not 1 <= value < 1e9:
        return f"{value:.2g}"
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"
