"""leeroo-kapso, through its documented API, with stand-ins for the programs that it runs."""

import os
import shlex
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.compare.drivers.job import Job
from kapso import Kapso


def run(job: Job) -> None:
    job.path("bin").mkdir()
    command = shlex.join([job.python, "-I", str(Path(__file__).with_name("stand_in.py"))])
    for name in ("claude", "codex"):
        job.path(f"bin/{name}").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        job.path(f"bin/{name}").chmod(0o755)
    identity = [
        f"GIT_{who}_{what}" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    ]
    os.environ.update(
        dict.fromkeys([*identity, "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY"], "benchmark"),
        PATH=os.pathsep.join((str(job.path("bin")), os.defpath)),
        BENCHMARK_MODEL=urlsplit(job.url).netloc,
        BENCHMARK_SCORES=str(job.path("log/scores")),
    )
    Kapso().evolve(
        goal=job.goal,
        initial_repo=str(job.path("repo")),
        eval_dir=str(job.path("evaluation")),
        output_path=str(job.path("output")),
        mode="MINIMAL",
        coding_agent="claude_code",
        max_iterations=10**6,
    )
