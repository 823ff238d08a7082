"""`read_suite` finds benchmark tools' results in what a command printed and the files it wrote."""

import gzip
import json
import os
import re
import stat
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kapso.scoring.suites import json_reports
from kapso.scoring.suites.go_output import read_go
from kapso.scoring.suites.known_tools import (
    ASV,
    CRITERION,
    GO,
    GOOGLE_BENCHMARK,
    HYPERFINE,
    PYPERF,
    PYTEST_BENCHMARK,
    TOOLS,
    BenchmarkTool,
)
from kapso.scoring.suites.workloads import (
    Suite,
    UnreadableSuite,
    WorkloadResult,
    merge,
    repeated_name,
    workload_failed,
)
from kapso.text import one_line, printable

MAX_LOG_BYTES = 32 << 20
MAX_REPORT_BYTES = 256 << 20
"""pytest-benchmark saves every round, which is several MB for one quick test."""

_HEAD_BYTES = 32 << 10
_LOG_SUFFIXES = frozenset({"", ".txt", ".log", ".out", ".bench", ".csv", ".json", ".jsonl"})
_JSON_READERS = {
    PYTEST_BENCHMARK: json_reports.read_pytest_benchmark,
    PYPERF: json_reports.read_pyperf,
    HYPERFINE: json_reports.read_hyperfine,
    GOOGLE_BENCHMARK: json_reports.read_google_benchmark,
}
_PYTEST_FAILURE = re.compile(r"\n(?:FAILED|ERROR) (\S+?\.py\S*)")
_CRITERION_ANALYSIS = re.compile(r"Benchmarking (.{1,200}): Analyzing")


def read_suite(
    stdout: Path, stderr: str, written: Sequence[Path], root: Path | None = None
) -> Suite | None:
    """Return the workloads that benchmark tools measured in one run, or None if no tool ran.

    `stdout` is a file with all of standard output, and `written` are the files that the run wrote.
    `root` is the folder that it ran in, which is taken out of the workloads' names.

    Raises:
        UnreadableSuite: A tool ran, but its results are missing, damaged, failed or ambiguous.
    """
    findings = _Findings()
    findings.add_log(stdout)
    findings.add_signs(printable(stderr))
    for file in sorted(written):
        findings.add_file(file)
    return findings.suite(root)


class _Findings:
    """Collects which tools ran, and the results of each."""

    def __init__(self) -> None:
        self._ran: set[BenchmarkTool] = set()
        self._results: dict[BenchmarkTool, list[WorkloadResult]] = {}
        self._log_too_long = False

    def suite(self, root: Path | None) -> Suite | None:
        """Merge the results. Every tool that ran must have some."""
        tools = [tool for tool in TOOLS if tool in self._ran or tool in self._results]
        for tool in tools:
            if not self._results.get(tool):
                raise self._no_results(tool)
        results = [result for tool in tools for result in self._results[tool]]
        return merge(", ".join(tool.name for tool in tools), results, root) if tools else None

    def add_file(self, file: Path) -> None:
        """Read a written file, if its path or its start shows that a tool wrote it."""
        if file.name == "estimates.json" and file.parent.name == "new":
            self._add_criterion(file)
            return
        head = _read(file, _HEAD_BYTES)
        if b"\0" in head:
            return
        start = head.decode(errors="replace").lstrip()
        tool = next((t for t in TOOLS if t.json_opening and re.match(t.json_opening, start)), None)
        if tool:
            self._add_report(tool, file)
        elif file.suffix in _LOG_SUFFIXES and any(tool.printed(start) for tool in TOOLS):
            self.add_log(file)

    def add_log(self, file: Path) -> None:
        """Read standard output, or a file to which a tool's output was redirected."""
        content = _read(file, MAX_LOG_BYTES + 1)
        if len(content) > MAX_LOG_BYTES:
            # Results in a part of the output would be incomplete, so only look for signs.
            self._log_too_long = True
            ends = content[: MAX_LOG_BYTES // 8] + _read(file, MAX_LOG_BYTES // 8, from_end=True)
            self.add_signs(printable(ends.decode(errors="replace")))
            return
        text = printable(content.decode(errors="replace"))
        tools = self.add_signs(text)
        if GO in tools:
            self._results.setdefault(GO, []).extend(read_go(text))
        for tool in (tool for tool in tools if tool in _JSON_READERS):
            for opening in re.finditer(tool.json_opening, text):
                with self._reading(tool, "output") as results:
                    document, _ = json.JSONDecoder().raw_decode(text, opening.start())
                    results.extend(_JSON_READERS[tool](document))

    def add_signs(self, text: str) -> list[BenchmarkTool]:
        """Note and return the tools that printed the text. Refuse what their reports would hide."""
        tools = [tool for tool in TOOLS if tool.printed(text)]
        self._ran.update(tools)
        # A pipe hides pytest's exit status, and a test that fails after its timing is reported.
        if PYTEST_BENCHMARK in tools and (failure := _PYTEST_FAILURE.search(text)):
            raise workload_failed(failure[1])
        # criterion saves a benchmark over an earlier one of the same name.
        if CRITERION in tools:
            for name, count in Counter(_CRITERION_ANALYSIS.findall(text)).items():
                if count > 1 and "..." not in name:  # It shortens long names.
                    raise repeated_name(name)
        return tools

    def _add_report(self, tool: BenchmarkTool, file: Path) -> None:
        with self._reading(tool, f"file {one_line(file.name)}") as results:
            if tool is ASV:
                index = _load(file.parent.parent / "benchmarks.json")
                results.extend(json_reports.read_asv(_load(file), index))
            else:
                results.extend(_JSON_READERS[tool](_load(file)))

    def _add_criterion(self, estimates: Path) -> None:
        benchmark = estimates.with_name("benchmark.json")
        if _read(benchmark, 1):
            with self._reading(CRITERION, "file estimates.json") as results:
                results.append(json_reports.read_criterion(_load(estimates), _load(benchmark)))

    @contextmanager
    def _reading(self, tool: BenchmarkTool, source: str) -> Iterator[list[WorkloadResult]]:
        """Yield the tool's list of results, and explain a report that is not in its format."""
        try:
            yield self._results.setdefault(tool, [])
        except (ValueError, RecursionError) as error:
            raise UnreadableSuite(
                f"The {source} from {tool.name} is cut short, mixed with other text, or in a "
                f"format that Kapso does not know. {tool.remedy}, and let nothing else write there."
            ) from error

    def _no_results(self, tool: BenchmarkTool) -> UnreadableSuite:
        if tool in self._results:
            return UnreadableSuite(
                f"{tool.name} measured the time or peak memory of no workload. "
                "Check that the command selects a benchmark that is not skipped."
            )
        if self._log_too_long and tool is GO:
            return UnreadableSuite(
                f"{tool.name} printed over {MAX_LOG_BYTES >> 20} MB, which is too much to read. "
                "Make the benchmarks print less."
            )
        return UnreadableSuite(
            f"{tool.name} ran, but left no results that Kapso can read, and timing the tool itself "
            f"would say nothing about the code. {tool.remedy}. Check that it selects a benchmark, "
            "and that its results are saved inside the project's folder."
        )


def _load(file: Path) -> object:
    content = _read(file, MAX_REPORT_BYTES + 1)
    if len(content) > MAX_REPORT_BYTES:
        raise UnreadableSuite(
            f"{one_line(file.name)} has over {MAX_REPORT_BYTES >> 20} MB, which is too much to "
            "read. Run fewer rounds, or with pytest-benchmark use --benchmark-autosave in place of "
            "--benchmark-json."
        )
    return json.loads(content)


def _read(file: Path, limit: int, *, from_end: bool = False) -> bytes:
    """Return up to `limit` bytes of a regular file, and none of a link, a pipe or a missing file.

    A `.gz` file, which pyperf can write, is unpacked.
    """
    try:
        with open(file, "rb", opener=_open_in_place) as stream:
            status = os.fstat(stream.fileno())
            if not stat.S_ISREG(status.st_mode):
                return b""
            if file.suffix == ".gz":
                return gzip.GzipFile(fileobj=stream).read(limit)
            stream.seek(max(0, status.st_size - limit) if from_end else 0)
            return stream.read(min(limit, status.st_size))
    except (OSError, EOFError, zlib.error):
        return b""


def _open_in_place(path: str, flags: int) -> int:
    """Open a file without following a link, or waiting for a pipe's writer."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
