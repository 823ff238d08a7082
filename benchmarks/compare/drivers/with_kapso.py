import json
import os
import sys

from benchmarks.compare.drivers.job import EVALUATION_SECONDS, Job
from kapso.cli import main

MODEL = "openai:proposer"


def run(job: Job) -> None:
    job.path("config.yaml").write_text(json.dumps(_config(job)))
    os.environ.update(OPENAI_BASE_URL=job.url, OPENAI_API_KEY="not-a-real-key")
    # The simulated proposer cannot read a goal, so all but its last sentence goes in as context.
    aim, _, goal = job.goal.rpartition(". ")
    job.path("aim.txt").write_text(aim)
    flags = {
        "goal": goal,
        "context": "aim.txt",
        "initial-repo": "repo",
        "eval-dir": "evaluation",
        "eval-timeout": EVALUATION_SECONDS,
        "output": "output",
        "config": "config.yaml",
        "allow-write": job.path("log"),
        "metric": "score",
        "tune": "*",  # the simulated proposer declares nothing
        "model": MODEL,
        "mode": job.settings["mode"],
        "workers": job.workers,
        "seed": job.seed,
        "iterations": 10**6,
        **({"time-budget-minutes": job.seconds / 60} if job.seconds else {}),
    }
    direction = "--maximize" if job.maximize else "--minimize"
    sys.argv = ["kapso", "evolve", direction, *(f"--{k}={v}" for k, v in flags.items())]
    try:
        main()
    except SystemExit as ended:
        if ended.code:
            raise


def _config(job: Job) -> dict[str, object]:
    # At this context size Kapso writes the short brief that it gives its embedded model.
    model = {"context_tokens": 4096} if job.small_model else {}
    return {
        "modes": {job.settings["mode"]: job.settings.get("config", {})},
        "models": {"overrides": {MODEL: model}},
    }
