"""Benchmark tools' output is read as named workloads, or refused with the remedy.

Each folder of `recorded_suites` holds what a real tool printed, and under `files` what it wrote.
"""

import gzip
import json
import math
import os
import random
import re
import shutil
from pathlib import Path

import pytest

from kapso.scoring.suites import UnreadableSuite, read_suite, run_output, tool_in
from kapso.text import printable
from tests.support.projects import committed, kapso, write

RECORDED = Path(__file__).with_name("recorded_suites")
GO_PACKAGES = ("example.com/demo/a.BenchmarkJoin", "example.com/demo/b.BenchmarkJoin")
GO_SIZES = ("BenchmarkSize/n-10", "BenchmarkSize/n-100")
EXPECTED = {
    "pytest": {"test_sum": 8.858e-6, "test_sort[10]": 250.5e-9, "test_sort[100]": 676.8e-9},
    "pyperf": {"sum": 8.491e-6, "sort": 704.1e-9},
    "pyperf-memory": {},
    "hyperfine-1.15": {"b": 10.91e-3, "true": 75.3e-6},
    "hyperfine-1.20": {"big": 58.1e-3, "small": 11.33e-3},
    "google-1.7": {
        "BM_Fill/100": 14.13e-9,
        "BM_Fill/1000": 17.93e-9,
        "BM_Sleep/real_time": 1.081e-3,
    },
    "google-1.9-skipped": {"BM_Sleep/real_time": 1.085e-3},
    "google-1.9-aggregates": {"BM_Sleep/real_time": 1.094e-3},
    "go-count": {"BenchmarkJoin": 277.15e-9, GO_SIZES[0]: 27.89e-9, GO_SIZES[1]: 251.35e-9},
    "go-one-processor": {"BenchmarkJoin": 161.6e-9, GO_SIZES[0]: 25.54e-9, GO_SIZES[1]: 55.08e-9},
    "go-cpu": {
        "BenchmarkSize/n-10": 29.15e-9,
        "BenchmarkSize/n-10-2": 32.44e-9,
        "BenchmarkSize/n-100": 184.4e-9,
        "BenchmarkSize/n-100-2": 234.8e-9,
    },
    "go-1.26": {GO_PACKAGES[0]: 189.7e-9, GO_PACKAGES[1]: 312.1e-9, "BenchmarkLoud": 849.4e-9},
    "go-1.26-json": {GO_PACKAGES[0]: 422.9e-9, GO_PACKAGES[1]: 792.8e-9, "BenchmarkLoud": 1716e-9},
    "go-1.19-json": {GO_PACKAGES[0]: 163.4e-9, GO_PACKAGES[1]: 907.6e-9, "BenchmarkLoud": 1848e-9},
    "asv": {
        "speed.Sort.time_sort(10, 'up')": 2.88e-6,
        "speed.Sort.time_sort(10, 'down')": 2.97e-6,
        "speed.Sort.time_sort(100, 'up')": 4.23e-6,
        "speed.time_sum": 1.168e-05,
    },
    "criterion": {
        "fib 20": 14.675e-6,
        "a rather long group name/fib/5": 9.856e-9,
        "a rather long group name/fib/10": 115.7e-9,
    },
}
# hyperfine repeats the first command's peak for the second, which only sleeps.
PEAKS = {
    "pyperf-memory": {"sum": 12.05, "sort": 12.01},
    "hyperfine-1.20": {"big": 108.9},
    "asv": {"speed.peakmem_list": 63.1},
}
TOOLS = {
    "pytest": "pytest-benchmark",
    "google": "Google Benchmark",
    "go": "go test -bench",
    **{name: name for name in ("pyperf", "hyperfine", "asv", "criterion")},
}


class Run:
    """The output and files of one command, which start as those of the recorded cases."""

    def __init__(self, folder, *cases):
        self.stdout, self.stderr, self.files = folder / "stdout", "", folder / "files"
        self.files.mkdir(parents=True)
        self.stdout.write_bytes(b"".join((RECORDED / c / "stdout").read_bytes() for c in cases))
        for case in cases:
            if (RECORDED / case / "stderr").exists():
                self.stderr += (RECORDED / case / "stderr").read_text()
            if (RECORDED / case / "files").exists():
                shutil.copytree(RECORDED / case / "files", self.files / case)

    def file(self, pattern):
        return next(self.files.rglob(pattern))

    def read(self):
        return read_suite(self.stdout, self.stderr, list(self.files.rglob("*")), self.files)

    def refusal(self):
        with pytest.raises(UnreadableSuite) as error:
            self.read()
        return str(error.value)


def replace(file, old, new):
    text, count = re.subn(old, lambda _: new, file.read_text(), count=1)
    assert count
    file.write_text(text)


@pytest.mark.parametrize("case", EXPECTED)
def test_each_tools_workloads_are_read_in_seconds_and_megabytes(case, tmp_path):
    suite = Run(tmp_path, case).read()
    assert suite.tool == TOOLS[case.split("-")[0]]
    assert suite.seconds == pytest.approx(EXPECTED[case], rel=2e-3)
    assert suite.memory_mb == pytest.approx(PEAKS.get(case, {}), rel=2e-3)


def test_several_tools_in_one_command_are_merged(tmp_path):
    cases = ("pytest", "asv", "pyperf", "pyperf-memory", "hyperfine-1.20", "go-1.26-json")
    suite = Run(tmp_path, *cases).read()
    assert suite.tool == "pytest-benchmark, asv, pyperf, hyperfine, go test -bench"
    assert set(suite.seconds) == {name for case in cases for name in EXPECTED[case]}
    assert set(suite.memory_mb) == {"sum", "sort", "big", "speed.peakmem_list"}


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("pytest", "--benchmark-json="),
        ("pyperf", "-o bench.json"),
        ("hyperfine-1.15", "--export-json"),
        ("google-1.7", "--benchmark_out="),
        ("asv", "--set-commit-hash"),
        ("criterion", "CRITERION_HOME"),
    ],
)
@pytest.mark.parametrize("stream", ["stdout", "stderr", "file"])
def test_a_table_alone_is_refused_with_the_flag_to_add(case, remedy, stream, tmp_path):
    run = Run(tmp_path, "go-count")  # Another tool's results do not excuse it.
    table = (RECORDED / case / "stdout").read_text()
    if stream == "stderr":
        run.stderr = table
    else:
        (run.stdout if stream == "stdout" else run.files / "run.log").write_text(table)
    assert remedy in run.refusal()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("pytest-failed", "`test_bad.py::test_raises` failed"),
        ("hyperfine-failed", "`false` failed (its exit status was not 0)"),
        ("google-1.7-failed", "`BM_Bad` failed (no input)"),
        ("go-failed", "`BenchmarkFail` failed"),
        ("go-no-time", "`BenchmarkNoTime` has no positive time"),
    ],
)
def test_a_workload_that_failed_is_named(case, message, tmp_path):
    assert message in Run(tmp_path, case).refusal()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NaN", "null", "`speed.Sort.time_sort(100, 'down')` failed"),
        (r'"speed.time_sum": \[\[[^]]*\]', '"speed.time_sum": [null', "`speed.time_sum` failed"),
        (", NaN", "", "in a format that Kapso does not know"),
    ],
)
def test_asv_results_with_a_gap_are_refused(old, new, message, tmp_path):
    run = Run(tmp_path, "asv")
    replace(run.file("*-existing.json"), old, new)
    assert message in run.refusal()


@pytest.mark.parametrize("median", ["0", "-1.0", "NaN", "Infinity"])
def test_a_time_must_be_positive_and_finite(median, tmp_path):
    run = Run(tmp_path, "hyperfine-1.15")
    replace(run.file("bench.json"), r'"median": [\d.]+', f'"median": {median}')
    assert "`b` has no positive time" in run.refusal()


def test_a_suite_whose_workloads_were_all_skipped_is_refused(tmp_path):
    run = Run(tmp_path, "google-1.9-skipped")
    replace(run.stdout, '"threads": 1,', '"skipped": true,')
    assert "no workload" in run.refusal()


def test_a_report_that_is_cut_short_is_refused(tmp_path):
    run = Run(tmp_path, "google-1.7")
    os.truncate(run.file("bench.json"), 3000)
    assert "The file bench.json from Google Benchmark is cut short" in run.refusal()


def test_a_copy_of_the_results_counts_once(tmp_path):
    run = Run(tmp_path, "go-count", "pytest")
    once = run.read()
    shutil.copy(run.stdout, run.files / "tee.txt")
    shutil.copy(run.file("bench.json"), run.files / "autosaved.json")
    assert run.read() == once


def test_results_that_share_a_name_are_refused(tmp_path):
    run = Run(tmp_path / "hyperfine", "hyperfine-1.15")
    replace(run.file("bench.json"), '"command": "true"', '"command": "b"')
    assert "Two results are named `b`" in run.refusal()
    assert "Two results are named" in Run(tmp_path / "go", "go-count", "go-1.26").refusal()
    run = Run(tmp_path / "criterion", "criterion")
    run.stdout.write_text(run.stdout.read_text() * 2)
    assert "Two results are named `fib 20`" in run.refusal()


def test_tests_of_one_name_are_told_apart_by_their_files(tmp_path):
    run = Run(tmp_path, "pytest")
    report = json.loads(run.file("bench.json").read_text())
    report["benchmarks"][1].update(name="test_sum", fullname="test_other.py::test_sum")
    run.file("bench.json").write_text(json.dumps(report))
    names = {"test_speed.py::test_sum", "test_other.py::test_sum", "test_sort[100]"}
    assert set(run.read().seconds) == names


def test_a_name_has_neither_the_folder_nor_terminal_codes(tmp_path):
    run = Run(tmp_path, "hyperfine-1.15")
    replace(run.file("bench.json"), '"b"', json.dumps(f"{run.files}/a.out\n\x1b[31m\ud800-x"))
    assert set(run.read().seconds) == {"./a.out -x", "true"}


@pytest.mark.parametrize("name", ["results", "out.dat", "bench.json.gz"])
def test_a_report_is_found_under_any_name(name, tmp_path):
    run = Run(tmp_path)
    report = (RECORDED / "pyperf/files/bench.json").read_bytes()
    (run.files / name).write_bytes(gzip.compress(report) if name.endswith(".gz") else report)
    assert set(run.read().seconds) == {"sum", "sort"}


def test_go_output_is_found_in_a_file(tmp_path):
    run = Run(tmp_path)
    shutil.copy(RECORDED / "go-count/stdout", run.files / "new.txt")
    assert set(run.read().seconds) == set(EXPECTED["go-count"])


def test_criterions_saved_baselines_are_not_results(tmp_path):
    run = Run(tmp_path, "criterion")
    before = run.read()
    base = shutil.copytree(run.file("fib 20") / "new", run.file("fib 20") / "base")
    (base / "estimates.json").write_text('{"median": {"point_estimate": 1.0}}')
    assert run.read() == before


def test_an_ordinary_command_is_no_suite_whatever_it_writes(tmp_path):
    run = Run(tmp_path)
    run.stdout.write_bytes(b'\xff\x00 sorted 10 rows\n{"results": [{"command": "ls"}]}\n')
    (run.files / "link.json").symlink_to(RECORDED / "pytest/files/bench.json")
    (run.files / "dangling.json").symlink_to("nowhere")
    os.mkfifo(run.files / "pipe.json")
    (run.files / "broken.gz").write_text("no archive")
    (run.files / "data.json").write_text('{"benchmarks": [{"name": "a", "seconds": 1}]}')
    (run.files / "program").write_bytes(b"\x7fELF\0Wrote benchmark data in: ")
    shutil.copy(RECORDED / "go-count/stdout", run.files / "README.md")
    (run.files / "new").mkdir()
    (run.files / "new/estimates.json").write_text("{}")
    assert run.read() is None


def test_too_much_output_is_never_read_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr(run_output, "MAX_LOG_BYTES", 16_000)
    monkeypatch.setattr(run_output, "MAX_REPORT_BYTES", 4000)
    runs = {case: Run(tmp_path / case, case) for case in ("go-count", "pyperf", "pytest")}
    for run in runs.values():
        run.stdout.write_text("working\n" * 3000 + run.stdout.read_text())
    assert "Make the benchmarks print less" in runs["go-count"].refusal()
    assert set(runs["pyperf"].read().seconds) == {"sum", "sort"}
    assert "--benchmark-autosave" in runs["pytest"].refusal()


@pytest.mark.parametrize("case", sorted(folder.name for folder in RECORDED.iterdir()))
def test_each_tool_is_recognised_by_its_table_and_by_its_json(case):
    texts = [file.read_text() for file in (RECORDED / case).rglob("bench.json")]
    if case != "pyperf-memory":  # With a single value, it prints only `sum: 11.5 MiB`.
        texts.append((RECORDED / case / "stdout").read_text())
    assert {tool_in(text) for text in texts} == {TOOLS[case.split("-")[0]]}


@pytest.mark.parametrize(
    ("text", "tool"),
    [
        ("BenchmarkParse-8   \t  10000\t     123456 ns/op\t    4096 B/op", "go test -bench"),
        ("fib 20     time:   [1.0210 ms \x1b[1m1.0290 ms\x1b[0m 1.0380 ms]", "criterion"),
        ("test fib 20 ... bench:       14675 ns/iter (+/- 743)", "criterion"),
        ("Benchmark 1: sort\ntime: 12 ms", None),
        ("Benchmark   Time   Memory\nsort\t10\t3.2 ms", None),
        ("time: [1.0, 1.1, 1.2]\nmean +- std dev: 0.91 +- 0.02", None),
        ("Mean +- std dev: 0.91 +- 0.02", None),
        ("latency: 120 ns/op", None),
        ("--- PASS: TestParse (0.00s)\nPASS\nok  \texample.com/p\t1.532s", None),
        ('{"machine_info": {"cpu": "x"}, "score": 1}', None),
        ('{"context": {"date": "today"}, "benchmarks": [{"name": "a", "real_time": 1}]}', None),
        ('{"benchmarks": [{"runs": [1.0, 1.1]}]}', None),
    ],
)
def test_only_a_tools_own_words_are_taken_for_its_output(text, tool):
    assert tool_in(text) == tool


def test_a_suite_that_measures_only_memory_can_be_compared(tmp_path):
    report = (RECORDED / "pyperf-memory/files/bench.json").read_text()
    repo = committed(tmp_path, {"work.py": f"print({report!r})"})
    write(repo, {"work.py": f"print({report.replace('12054528', '6000000')!r})"})
    flags = ["--metric", "peak_memory_mb", "--minimize", "--editable", "work.py", "--json"]
    done = kapso("compare", "HEAD", "--bench-command", "python work.py", *flags, cwd=repo)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ratio"] == pytest.approx((6 / 12.054528) ** 0.5, rel=1e-3)


def mangle(content, draw):
    """Cut, repeat or overwrite a part, or put another JSON value in a value's place."""
    start = draw.randrange(len(content) + 1)
    end = start + draw.randrange(200)
    values = list(re.finditer(rb'-?\d[\d.e+-]*|"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}', content))
    if values and draw.random() < 0.7:
        odd = [b"null", b"true", b"0", b"-1", b"NaN", b"1e999", b"1e-323", b"[]", b"{}", b'""']
        odd += [b'"\\ud800"', b"[[null]]", b"9" * 400, b"9" * 5000, b"[" * 5000]
        value = draw.choice(values)
        return content[: value.start()] + draw.choice(odd) + content[value.end() :]
    middle = draw.choice([b"", content[start:end] * 2, draw.randbytes(3)])
    return content[:start] + middle + draw.choice([content[end:], content[end:], b""])


@pytest.mark.parametrize("case", EXPECTED)
def test_mangled_output_is_read_soundly_or_refused(case, tmp_path):
    draw = random.Random(case)
    run = Run(tmp_path, case)
    for _ in range(150):
        file = draw.choice([run.stdout, *sorted(run.files.rglob("*.json"))])
        original = file.read_bytes()
        file.write_bytes(mangle(original, draw))
        try:
            suite = run.read()
            texts = [*suite.seconds, *suite.memory_mb] if suite else ["no tool"]
            values = [*suite.seconds.values(), *suite.memory_mb.values()] if suite else [1]
        except UnreadableSuite as error:
            texts, values = [str(error)], [1]
        assert values
        assert all(0 < value < math.inf for value in values)
        assert all(text and printable(text) == text for text in texts)
        file.write_bytes(original)
