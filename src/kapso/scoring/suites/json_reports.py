"""This module reads the benchmark tools' JSON. Each model has only the fields that Kapso uses.

A reader raises `ValueError` if the document is not in its tool's format.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import PurePath
from typing import Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter

from kapso.scoring.suites.workloads import WorkloadResult, median, workload_failed

_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_MEGABYTE = 1e6


class _ToolJson(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _PytestStats(_ToolJson):
    median: float


class _PytestEntry(_ToolJson):
    name: str
    fullname: str
    stats: _PytestStats


class _PytestReport(_ToolJson):
    benchmarks: list[_PytestEntry]


def read_pytest_benchmark(document: object) -> Iterator[WorkloadResult]:
    """Yield the median of each test."""
    for test in _PytestReport.model_validate(document).benchmarks:
        yield WorkloadResult(test.name, test.stats.median, full_name=test.fullname)


class _PyperfMetadata(_ToolJson):
    name: str = ""
    unit: str = ""


class _PyperfRun(_ToolJson):
    values: list[float] = []  # A calibration run has none.


class _PyperfEntry(_ToolJson):
    metadata: _PyperfMetadata | None = None
    runs: list[_PyperfRun]


class _PyperfReport(_ToolJson):
    metadata: _PyperfMetadata | None = None
    """What all the benchmarks have in common, which includes the name if there is only one."""
    benchmarks: list[_PyperfEntry]


def read_pyperf(document: object) -> Iterator[WorkloadResult]:
    """Yield the median of each benchmark. With `--track-memory`, peaks replace the times."""
    report = _PyperfReport.model_validate(document)
    common = report.metadata or _PyperfMetadata()
    for entry in report.benchmarks:
        own = entry.metadata or common
        unit = own.unit or common.unit or "second"
        name = own.name or common.name
        value = median([value for run in entry.runs for value in run.values])
        if unit == "second":
            yield WorkloadResult(name, value)
        elif unit == "byte":
            yield WorkloadResult(name, value / _MEGABYTE, is_memory=True)


class _HyperfineEntry(_ToolJson):
    command: str
    median: float
    exit_codes: list[int | None] = []
    memory_usage_byte: list[float] = []


class _HyperfineReport(_ToolJson):
    results: list[_HyperfineEntry]


def read_hyperfine(document: object) -> Iterator[WorkloadResult]:
    """Yield the median of each command, and the peak memory of the first."""
    entries = _HyperfineReport.model_validate(document).results
    for entry in entries:
        if any(code != 0 for code in entry.exit_codes):
            raise workload_failed(entry.command, "its exit status was not 0")
        yield WorkloadResult(entry.command, entry.median)
    # hyperfine reports the largest peak of all its children so far, so a later command's figure
    # may be an earlier command's.
    if entries and (peak := max(entries[0].memory_usage_byte, default=0)):
        yield WorkloadResult(entries[0].command, peak / _MEGABYTE, is_memory=True)


class _GoogleContext(_ToolJson):
    executable: str = ""


class _GoogleRow(_ToolJson):
    run_name: str
    family_index: int = 0
    per_family_instance_index: int = 0
    aggregate_name: str = ""
    real_time: float = math.nan
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False


class _GoogleReport(_ToolJson):
    context: _GoogleContext
    benchmarks: list[_GoogleRow]


def read_google_benchmark(document: object) -> Iterator[WorkloadResult]:
    """Yield each benchmark's elapsed time: the median, if it was repeated."""
    report = _GoogleReport.model_validate(document)
    repetitions: dict[tuple[str, int, int], list[float]] = defaultdict(list)
    medians: dict[tuple[str, int, int], float] = {}
    for row in report.benchmarks:
        if row.error_occurred:
            raise workload_failed(row.run_name, row.error_message)
        key = row.run_name, row.family_index, row.per_family_instance_index
        seconds = row.real_time * _SECONDS_IN[row.time_unit]
        if row.aggregate_name == "median":
            medians[key] = seconds
        elif not row.aggregate_name and not row.skipped:
            repetitions[key].append(seconds)
    program = PurePath(report.context.executable).name
    times = {key: median(values) for key, values in repetitions.items()} | medians
    for (name, _, _), seconds in times.items():
        yield WorkloadResult(name, seconds, full_name=f"{program}:{name}")


class _AsvReport(_ToolJson):
    result_columns: list[str]
    results: dict[str, list[object]]


class _AsvRow(_ToolJson):
    result: list[float | None] | None = None
    """One value for each combination of the parameters: null if it failed, NaN if skipped."""
    params: list[list[str]] = []


class _AsvBenchmark(_ToolJson):
    type: str


def read_asv(document: object, index: object) -> Iterator[WorkloadResult]:
    """Yield each time and peak. Only `index`, asv's `benchmarks.json`, says which a value is."""
    report = _AsvReport.model_validate(document)
    benchmarks = TypeAdapter(dict[str, object]).validate_python(index)
    for name, columns in report.results.items():
        kind = _AsvBenchmark.model_validate(benchmarks.get(name)).type
        if kind not in ("time", "peakmemory"):
            continue
        # asv leaves out the empty columns at the end of a row.
        row = _AsvRow.model_validate(dict(zip(report.result_columns, columns, strict=False)))
        is_memory = kind == "peakmemory"
        if row.result is None:
            raise workload_failed(name)
        for arguments, value in zip(product(*row.params), row.result, strict=True):
            case = f"{name}({', '.join(arguments)})" if arguments else name
            if value is None:
                raise workload_failed(case)
            if not math.isnan(value):
                yield WorkloadResult(case, value / _MEGABYTE if is_memory else value, is_memory)


class _CriterionId(_ToolJson):
    full_id: str


class _CriterionEstimate(_ToolJson):
    point_estimate: float


class _CriterionEstimates(_ToolJson):
    median: _CriterionEstimate


def read_criterion(estimates: object, benchmark: object) -> WorkloadResult:
    """Return the median from one benchmark's `estimates.json`, named by its `benchmark.json`."""
    nanoseconds = _CriterionEstimates.model_validate(estimates).median.point_estimate
    return WorkloadResult(_CriterionId.model_validate(benchmark).full_id, nanoseconds * 1e-9)
