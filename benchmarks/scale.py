"""What the engine adds to an experiment, late in a long campaign and in a large repository.

python benchmarks/scale.py long --experiments 10000
python benchmarks/scale.py large --files 10000

The agent builds its brief and changes one line, and the evaluator is a function that reads that
line, so the time between two experiments is all the engine's.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from kapso import Kapso, register_agent
from kapso.agents.base import Report

CONFIG = "modes: {GENERIC: {search_strategy: {params: {operators: [debug, explore, merge]}}}}"
STARTS = []


@register_agent("stepper")
class Stepper:
    def __init__(self, setup):
        pass

    async def run(self, task):
        STARTS.append(time.perf_counter())
        task.brief.render()
        score = task.id if task.id % 10 == 0 else -task.id
        (task.worktree / "solution.py").write_text(f'VALUE = "{score}"\n')
        return Report(f"Try {score}")


def read_value(context):
    return int((context.workspace_dir / "solution.py").read_text().split('"')[1])


def campaign(folder, experiments, **options):
    (folder / "repo").mkdir(exist_ok=True)
    (folder / "repo" / "solution.py").write_text('VALUE = "0"\n')
    (folder / "config.yaml").write_text(CONFIG)
    began = time.perf_counter()
    Kapso(folder / "config.yaml").evolve(
        "Maximize the score",
        initial_repo=folder / "repo",
        output_path=folder / "out",
        coding_agent="stepper",
        max_iterations=experiments,
        workers=1,
        quiet=True,
        **options,
    )
    print(f"launch to first experiment: {STARTS[0] - began:.2f} s")
    return [1000 * (later - earlier) for earlier, later in pairwise(STARTS)]


def seconds_of(folder, code):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", f"from kapso import Kapso\n{code}"], cwd=folder, check=True
    )
    return time.perf_counter() - began


def long(folder, options):
    gaps = campaign(folder, options.experiments, iteration_evaluator=read_value)
    early, late = statistics.fmean(gaps[50:150]), statistics.fmean(gaps[-100:])
    print(f"around experiment 100: {early:.1f} ms; at the end: {late:.1f} ms ({late / early:.2f}x)")
    status = "Kapso.status('out').explain()"
    print(f"status, in a new process: {seconds_of(folder, status):.2f} s")
    began = time.perf_counter()
    more = {"max_iterations": options.experiments + 1, "iteration_evaluator": read_value}
    Kapso().evolve(output_path=folder / "out", resume=True, quiet=True, **more)
    print(f"resume to next experiment, imports done: {STARTS[-1] - began:.2f} s")
    resume = "Kapso().evolve(output_path='out', resume=True, iteration_evaluator=print)"
    print(f"resume of the finished campaign, in a new process: {seconds_of(folder, resume):.2f} s")


def large(folder, options):
    for number in range(options.files):
        path = (
            folder / "repo" / f"package{number // 1000}" / f"part{number // 50}" / f"m{number}.py"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"def function_{number}(x):\n    return x\n" * 20)
    (folder / "data").mkdir()
    for number in range(5):
        with (folder / "data" / f"shard{number}.bin").open("wb") as file:
            file.truncate(2**30)
    gaps = campaign(folder, 40, data_dir=folder / "data", iteration_evaluator=read_value)
    print(f"an experiment: {statistics.fmean(gaps[5:]):.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["long", "large"])
    parser.add_argument("--experiments", type=int, default=10_000)
    parser.add_argument("--files", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"long": long, "large": large}[options.part](Path(folder), options)


if __name__ == "__main__":
    main()
