"""This module reads what `go test -bench` prints, with or without `-json`."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kapso.scoring.suites.workloads import WorkloadResult, median, workload_failed

_NAME = re.compile(r"(Benchmark(?![a-z])\S{0,500}+) *+\t")
_NANOSECONDS = re.compile(r"\d\t *+(\d++(?:\.\d++)?) ns/op")
_FAILURE = re.compile(r"--- FAIL: (\S+)|^FAIL\t(\S+)")
_PROCESSORS = re.compile(r"-\d{1,6}$")


class _GoBenchmark(NamedTuple):
    run: int
    """Which run of a test program printed it. Only repeats within one run are averaged."""
    package: str
    name: str


def read_go(text: str) -> Iterator[WorkloadResult]:
    """Yield each benchmark's time: the median, with `-count`."""
    times: dict[_GoBenchmark, list[float]] = defaultdict(list)
    for benchmark, seconds in _samples(_without_events(text)):
        times[benchmark].append(seconds)
    # Go appends the number of processors, unless it is 1. An ending that differs between names
    # is either their own or comes from `-cpu 1,4`, and stays.
    endings = {"".join(_PROCESSORS.findall(benchmark.name)) for benchmark in times}
    ending = endings.pop() if len(endings) == 1 else ""
    for benchmark, values in times.items():
        name = benchmark.name.removesuffix(ending)
        full_name = f"{benchmark.package}.{name}" if benchmark.package else name
        yield WorkloadResult(name, median(values), full_name=full_name)


def _samples(text: str) -> Iterator[tuple[_GoBenchmark, float]]:
    """Yield each result line's benchmark and seconds, which are NaN if it has no time.

    Go prints the name, runs the benchmark, and then prints the time. So whatever the benchmark
    prints comes between the two.
    """
    run, package = 0, ""
    running: _GoBenchmark | None = None
    for line in text.split("\n"):
        if line.startswith("goos: "):
            run, package = run + 1, ""
        elif line.startswith("pkg: "):
            package = line.removeprefix("pkg: ")
        elif failure := _FAILURE.search(line):
            raise workload_failed(failure[1] or failure[2])
        elif name := _NAME.search(line):
            if running:
                yield running, math.nan
            running = _GoBenchmark(run, package, name[1])
        if running and (time := _NANOSECONDS.search(line)):
            yield running, float(time[1]) * 1e-9
            running = None
        elif running and f"--- SKIP: {running.name}" in line:
            running = None
    if running:
        yield running, math.nan


def _without_events(text: str) -> str:
    """Replace the events of `-json` with the text that they carry, package by package."""
    printed: dict[str, list[str]] = defaultdict(list)
    for line in text.split("\n"):
        try:
            event = json.loads(line) if line.startswith("{") and '"Action"' in line else {}
        except (ValueError, RecursionError):
            event = {}
        if "Action" in event:
            printed[str(event.get("Package"))].append(str(event.get("Output", "")))
        else:
            printed[""].append(line + "\n")
    return "\n".join("".join(pieces) for pieces in printed.values())
