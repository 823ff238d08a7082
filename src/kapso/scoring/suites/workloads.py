"""This module checks the results that benchmark tools reported, and merges them into a `Suite`."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso.errors import KapsoError
from kapso.text import one_line

_NAME_CHARACTERS = 1000


class UnreadableSuite(KapsoError):
    """A benchmark tool ran, but its results are missing, damaged or incomplete."""


@dataclass(frozen=True)
class Suite:
    """What the benchmark tools of one command measured. It has at least one value."""

    tool: str
    """The tool's name, or several joined with commas."""
    seconds: dict[str, float]
    """Each workload's time for one operation. It is empty if the tool measured only memory."""
    memory_mb: dict[str, float]
    """The peak memory, in 10^6 bytes, of each workload for which the tool measured one."""


@dataclass(frozen=True)
class WorkloadResult:
    """One value that a tool reported, which has not been checked yet."""

    name: str
    value: float
    """Seconds for one operation, or megabytes if `is_memory`."""
    is_memory: bool = False
    full_name: str = ""
    """The name with its file, package or program. It is used only where `name` is not unique."""


def median(values: Sequence[float]) -> float:
    """Return the median, or NaN if there are no values or one of them is not finite."""
    return statistics.median(values) if values and all(map(math.isfinite, values)) else math.nan


def workload_failed(name: str, why: str = "") -> UnreadableSuite:
    """Return the error for a workload that the tool reports as failed."""
    reason = f" ({one_line(why)})" if why else ""
    return UnreadableSuite(
        f"The workload `{one_line(name)}` failed{reason}. "
        "Fix it, or leave it out of the benchmark command."
    )


def repeated_name(name: str) -> UnreadableSuite:
    """Return the error for two results that cannot be told apart."""
    return UnreadableSuite(
        f"Two results are named `{one_line(name)}`. Give each workload a name of its own, "
        "and run it in only one step of the benchmark command."
    )


def merge(tool: str, results: Sequence[WorkloadResult], root: Path | None) -> Suite:
    """Check the results, and give each a name that does not depend on the folder `root`."""
    times = _by_name([result for result in results if not result.is_memory], root)
    peaks = _by_name([result for result in results if result.is_memory], root)
    return Suite(tool, times, peaks)


def _by_name(results: list[WorkloadResult], root: Path | None) -> dict[str, float]:
    for result in results:
        if not math.isfinite(result.value) or result.value <= 0:
            what = "peak memory" if result.is_memory else "time"
            raise UnreadableSuite(
                f"The workload `{one_line(result.name)}` has no positive {what}. "
                "Give it enough work to measure, or leave it out of the benchmark command."
            )
    # An identical result is a copy: the tool has both printed and saved it, or saved it twice.
    distinct = dict.fromkeys(results)
    uses = Counter(result.name for result in distinct)
    values: dict[str, float] = {}
    for result in distinct:
        name = result.full_name if uses[result.name] > 1 and result.full_name else result.name
        name = one_line(_without_folder(name, root), _NAME_CHARACTERS) or "unnamed"
        if name in values:
            raise repeated_name(name)
        values[name] = result.value
    return values


def _without_folder(name: str, root: Path | None) -> str:
    """Replace the folder with a dot. A name has it when the command or a parameter is a path."""
    folders = {str(root), str(root.resolve())} if root else set()
    for folder in sorted(folders, key=len, reverse=True):
        name = name.replace(folder, ".")
    return name
