"""Each real benchmark tool is run in the sandbox, with the command that the docs give.

The workloads sleep, so a busy machine cannot blur a factor of two.
"""

import json
import os
import pwd
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.projects import committed, kapso

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

DEBIAN_CRATES = Path("/usr/share/cargo/registry")
PYTHON = {
    "work.py": """
        import time
        def first(): time.sleep(FIRST / 1000)
        def second(): time.sleep(SECOND / 1000)
        FIRST = 16
        SECOND = 16
    """
}


@dataclass
class Project:
    """Two workloads of 16 ms. The first of the `files` has their constants."""

    program: str
    command: str
    files: dict
    workloads: tuple = ("first", "second")
    setup: str = ""
    has_library: bool = True


PROJECTS = {
    "pytest-benchmark": Project(
        "pytest-benchmark",
        "pytest --benchmark-only --benchmark-json=bench.json --benchmark-max-time=0.1",
        PYTHON
        | {
            "test_speed.py": """
                import work
                def test_first(benchmark): benchmark(work.first)
                def test_second(benchmark): benchmark(work.second)
            """
        },
        ("test_first", "test_second"),
    ),
    "asv": Project(
        "asv",
        "git branch -f master && asv machine --yes && asv run --python=same --set-commit-hash=HEAD"
        " -a rounds=1 -a repeat=5 -a warmup_time=0.01",
        PYTHON
        | {
            "asv.conf.json": '{"version": 1, "project": "work", "repo": ".", "branches": ["master"], "environment_type": "virtualenv"}',
            "benchmarks/__init__.py": "",
            "benchmarks/speed.py": """
                import work
                def time_first(): work.first()
                def time_second(): work.second()
            """,
        },
        ("speed.time_first", "speed.time_second"),
    ),
    "pyperf": Project(
        "pyperf",
        "python bench.py -o bench.json --processes=2 --values=3 --min-time=0.02",
        PYTHON
        | {
            "bench.py": """
                import pyperf, work
                runner = pyperf.Runner()
                runner.bench_func("first", work.first)
                runner.bench_func("second", work.second)
            """
        },
    ),
    "hyperfine": Project(
        "hyperfine",
        'hyperfine --export-json bench.json --runs 5 "sh $PWD/work.sh first" "sh work.sh second"',
        {
            "sizes.sh": "first=$((FIRST = 16)) second=$((SECOND = 16))",
            "work.sh": """
                . ./sizes.sh
                if [ $1 = first ]; then sleep ${first}e-3; else sleep ${second}e-3; fi
            """,
        },
        ("sh ./work.sh first", "sh work.sh second"),
    ),
    "google-benchmark": Project(
        "g++",
        "./bench --benchmark_out=bench.json --benchmark_min_time=0.1",
        {
            "work.h": "const int FIRST = 16, SECOND = 16;",
            "bench.cc": """
                #include <benchmark/benchmark.h>
                #include <unistd.h>
                #include "work.h"
                void first(benchmark::State& state) { for (auto _ : state) usleep(FIRST * 1000); }
                void second(benchmark::State& state) { for (auto _ : state) usleep(SECOND * 1000); }
                BENCHMARK(first)->UseRealTime();
                BENCHMARK(second)->UseRealTime();
                BENCHMARK_MAIN();
            """,
        },
        ("first/real_time", "second/real_time"),
        setup="g++ bench.cc -o bench -lbenchmark -lpthread",
        has_library=Path("/usr/include/benchmark/benchmark.h").exists(),
    ),
    "go": Project(
        "go",
        "go test -run '^$' -bench . ./... -benchtime 100ms",
        {
            "work.go": "package work\nconst FIRST = 16\nconst SECOND = 16\n",
            "go.mod": "module example.com/work\n",
            "work_test.go": """
                package work
                import ("testing"; "time")
                func BenchmarkFirst(b *testing.B) { for i := 0; i < b.N; i++ { time.Sleep(FIRST * time.Millisecond) } }
                func BenchmarkSecond(b *testing.B) { for i := 0; i < b.N; i++ { time.Sleep(SECOND * time.Millisecond) } }
            """,
        },
        ("BenchmarkFirst", "BenchmarkSecond"),
    ),
    "criterion": Project(
        "cargo",
        "cargo bench --bench speed -- --warm-up-time 1 --measurement-time 1 --sample-size 10 --noplot",
        {
            "src/lib.rs": "pub const FIRST: u64 = 16;\npub const SECOND: u64 = 16;\n",
            "Cargo.toml": """
                package = { name = "work", version = "0.1.0", edition = "2021" }
                dev-dependencies = { criterion = "*" }
                bench = [{ name = "speed", harness = false }]
                profile = { bench = { opt-level = 0 } }
            """,
            ".cargo/config.toml": f"""
                source.crates-io.replace-with = "debian"
                source.debian.directory = "{DEBIAN_CRATES}"
            """,
            "benches/speed.rs": """
                use criterion::{criterion_group, criterion_main, Criterion};
                use std::{thread::sleep, time::Duration};
                fn both(c: &mut Criterion) {
                    c.bench_function("first", |b| b.iter(|| sleep(Duration::from_millis(work::FIRST))));
                    c.bench_function("second", |b| b.iter(|| sleep(Duration::from_millis(work::SECOND))));
                }
                criterion_group!(all, both);
                criterion_main!(all);
            """,
        },
        setup="cargo bench --bench speed --no-run",
        has_library=any(DEBIAN_CRATES.glob("criterion-[0-9]*")),
    ),
}


@pytest.fixture(params=PROJECTS)
def project(request, monkeypatch):
    project = PROJECTS[request.param]
    is_python, folders = "work.py" in project.files, os.get_exec_path()
    if is_python:  # Kapso runs the code in the activated environment, which must have the tool.
        folders = [each for each in folders if (Path(each).parent / "pyvenv.cfg").exists()]
    program = shutil.which(project.program, path=os.pathsep.join(folders))
    if not (program and project.has_library):
        pytest.skip(f"{request.param} is not installed")
    if is_python:
        monkeypatch.setenv("VIRTUAL_ENV", str(Path(program).parents[1]))
    monkeypatch.setenv("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup")
    return project


def edit(project, first, second):
    """Return a command that gives the workloads these milliseconds."""
    edits = rf"s/(FIRST[^=]*= )16/\1{first}/; s/(SECOND[^=]*= )16/\1{second}/"
    return f"sed -i -E '{edits}' {next(iter(project.files))}"


def flags(project):
    return ["--bench-command", project.command, *(["--setup", project.setup] * bool(project.setup))]


def test_a_campaign_delivers_a_gain_in_one_workload(scenario, project):
    agent, task = edit(project, 8, 16), {"goal": "Make it faster", "files": project.files}
    done = kapso(*scenario.command_line(agent, *flags(project), "-i", 1, **task))
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["verdict"] == "better"
    workloads = {name for name in result["metrics"] if name.startswith("seconds of ")}
    assert workloads == {f"seconds of {name}" for name in project.workloads}


def test_a_better_mean_does_not_excuse_a_slower_workload(tmp_path, project):
    repo = committed(tmp_path / "repo", project.files)
    subprocess.run(edit(project, 2, 32), shell=True, cwd=repo, check=True)
    done = kapso("compare", "HEAD", *flags(project), "--json", cwd=repo)
    assert done.returncode == 3, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert result["verdict"] == "worse"
    assert f"seconds of {project.workloads[1]}" in result["metrics"]
