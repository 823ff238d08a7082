"""This module lists the benchmark tools: how to recognise each one, and how to get its results.

Each pattern starts with fixed text and has bounded repeats, so a long output is searched quickly.
"""

import re
from dataclasses import dataclass

from kapso.text import printable


@dataclass(frozen=True)
class BenchmarkTool:
    """A benchmark tool whose results Kapso reads."""

    name: str
    signs: tuple[str, ...]
    """Patterns of text that only this tool prints."""
    remedy: str
    """How to make the tool leave results that can be read."""
    json_opening: str = ""
    """The pattern with which its JSON report starts."""

    def printed(self, text: str) -> bool:
        """Say whether the text, which has no terminal codes, holds any output of this tool."""
        return any(re.search(sign, text) for sign in (*self.signs, self.json_opening) if sign)


_TIME = r"[\d.]{1,20} (?:[pnuµm]?s|sec)"

PYTEST_BENCHMARK = BenchmarkTool(
    "pytest-benchmark",
    (
        r"Name \(time in [num]?s\) {2}",
        r"Wrote benchmark data in: ",
        r"Not saving anything, no benchmarks have been run!",
    ),
    "Add --benchmark-json=bench.json to pytest",
    r'\{\s*+"machine_info":(?s:.{0,16000}?)"commit_info":',
)
ASV = BenchmarkTool(
    "asv",
    (r"· Discovering benchmarks", r"· Running \d+ total benchmarks", r"%\] ··· \S"),
    "Run `asv machine --yes && asv run --python=same --set-commit-hash=HEAD`",
    r'\{\s*+"commit_hash":\s*+"\w++",\s*+"env_name":',
)
PYPERF = BenchmarkTool(
    "pyperf",
    (
        rf"Mean \+- std dev: (?:{_TIME}|[\d.]{{1,20}} (?:[kKM]i?B|bytes)) \+- \d",
        r"Use pyperf stats, pyperf dump",
    ),
    "Add -o bench.json to the pyperf command or script",
    r'\{\s*+"benchmarks":\s*+\[\s*+\{\s*+(?:"metadata":(?s:.{0,16000}?))?'
    r'"runs":\s*+\[\s*+\{\s*+"(?:metadata|values|warmups)":',
)
HYPERFINE = BenchmarkTool(
    "hyperfine",
    (r"Time \((?:mean ± \u03c3|abs ≡)\): .{1,60}\[User: ",),
    "Add --export-json bench.json to hyperfine",
    r'\{\s*+"results":\s*+\[\s*+\{\s*+"command":\s*+"(?:[^"\\]|\\.)*+",'
    r'\s*+"mean":[^,]{1,40},\s*+"stddev":',
)
GOOGLE_BENCHMARK = BenchmarkTool(
    "Google Benchmark",
    (
        r"Benchmark ++Time ++CPU ++Iterations",
        r"Run on \(\d+ X [\d.]+ MHz CPU ?s?\)",
        r"name,iterations,real_time,cpu_time,time_unit",
        r"Failed to match any benchmarks against regex",
    ),
    "Add --benchmark_out=bench.json --benchmark_out_format=json to the benchmark program",
    r'\{\s*+"context":\s*+\{\s*+"date":(?s:.{0,4000}?)"mhz_per_cpu":',
)
GO = BenchmarkTool(
    "go test -bench",
    (
        r"Benchmark\S{0,500}+\s++\d++\s++[\d.]++ ns/op",
        r"goos: \w++\ngoarch: ",
        r'"Output":"(?:goos: |[^"]{0,600} ns/op)',
    ),
    "Let `go test -run '^$' -bench .` print to standard output",
)
CRITERION = BenchmarkTool(
    "criterion",
    (
        rf"time: {{3}}\[{_TIME} {_TIME} {_TIME}\]",
        r"Benchmarking .{1,200}: Warming up for \d",
        r"\.\.\. bench: ++[\d,.]++ ns/iter \(\+/- ",
    ),
    "Run `CRITERION_HOME=$PWD/target/criterion cargo bench` on benchmarks that use criterion, "
    "without --discard-baseline or --profile-time",
)
TOOLS = (PYTEST_BENCHMARK, ASV, PYPERF, HYPERFINE, GOOGLE_BENCHMARK, GO, CRITERION)


def tool_in(text: str) -> str | None:
    """Return the name of the benchmark tool that printed this text, as a table or as JSON."""
    text = printable(text)
    return next((tool.name for tool in TOOLS if tool.printed(text)), None)
