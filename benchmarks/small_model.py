"""How often a real small model succeeds: on the README's first campaign, and on Iris from nothing.

python benchmarks/small_model.py speedup --seeds 10
"""

import argparse
import tempfile
import time
from pathlib import Path

from kapso import Kapso, KapsoError

SPEEDUP = Path(__file__).parent.parent / "examples" / "speedup"
TASKS = {
    "speedup": {
        "goal": (SPEEDUP / "goal.txt").read_text(),
        "initial_repo": SPEEDUP,
        "max_iterations": 20,
    },
    "iris": {
        "goal": "Build a random forest classifier for Iris with accuracy > 0.9",
        "max_iterations": 10,
    },
}


def attempt(task, model, seed, folder):
    try:
        result = Kapso().evolve(**TASKS[task], model=model, seed=seed, output_path=folder)
    except KapsoError as error:
        return False, str(error).splitlines()[0]
    facts = result.metadata
    return result.succeeded, (
        f"{result.baseline_score} to {result.final_score}, improved {result.improved}, "
        f"{facts['iterations']} experiments, {facts['model_calls']} model calls"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM2-1.7B-Instruct")
    options = parser.parse_args()
    runs, successes = Path(tempfile.mkdtemp(prefix=f"{options.task}-")), 0
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        start = time.monotonic()
        succeeded, detail = attempt(options.task, options.model, seed, runs / str(seed))
        successes += succeeded
        outcome = "succeeded" if succeeded else "failed"
        print(f"seed {seed}: {outcome} in {time.monotonic() - start:.0f} s; {detail}", flush=True)
    print(f"{successes} of {options.seeds} succeeded. The campaigns are in {runs}")


if __name__ == "__main__":
    main()
