"""The cost that the tuner reaches with guessed and with declared ranges, beside Optuna's TPE.

    python benchmarks/tuner.py [--seeds 5] [--evaluations 300] [--search NAME] [TASK ...]

The tuner runs whole campaigns with one worker, so every run of the evaluator counts.
TPE gets the declared ranges and the starting values. Each cell has the median over seeds of the
lowest cost by then, and the worst seed's in brackets.
"""

import argparse
import math
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import optuna
from tuner_tasks import TASKS, Task

from kapso import Kapso
from kapso.workspace.stored import read_journal


def by_tuner(task: Task, evaluations: int, seed: int, *, declared: bool) -> list[float]:
    with TemporaryDirectory() as folder:
        repo = Path(folder, "repo")
        repo.mkdir()
        for name, text in task.files(declared=declared).items():
            (repo / name).write_text(text)
        Kapso().evolve(
            "Minimize cost",
            initial_repo=repo,
            output_path=Path(folder, "out"),
            coding_agent="tuner",
            tune=None if declared else ["*"],
            max_evaluations=evaluations,
            workers=1,
            seed=seed,
            quiet=True,
        )
        with read_journal(Path(folder, "out")) as journal:
            scores = [run.measurement.score for run in journal.history.evaluations]
    return [math.inf if score is None else score for score in scores]


def by_tpe(task: Task, evaluations: int, seed: int) -> list[float]:
    def cost(trial: optuna.Trial) -> float:
        return task.cost(
            {
                name: trial.suggest_float(name, each.low, each.high, log=each.log)
                for name, each in task.constants.items()
            }
        )

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial({name: each.start for name, each in task.constants.items()})
    study.optimize(cost, n_trials=evaluations)
    return [trial.value for trial in study.trials]


SEARCHES = {
    "guessed": partial(by_tuner, declared=False),
    "declared": partial(by_tuner, declared=True),
    "tpe": by_tpe,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--search", action="append", choices=SEARCHES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--evaluations", type=int, default=300)
    options = parser.parse_args()
    marks = [options.evaluations // share for share in (10, 3, 1)]
    print(f"| Task | Start | Search | {' | '.join(f'After {n}' for n in marks)} |")
    print("|---" * 6 + "|")
    for name in options.tasks or TASKS:
        task = TASKS[name]
        start = task.cost({name: each.start for name, each in task.constants.items()})
        for search in options.search or SEARCHES:
            run = partial(SEARCHES[search], task, options.evaluations)
            runs = [run(seed) for seed in range(options.seeds)]
            lowest = ([min(costs[:mark]) for costs in runs] for mark in marks)
            cells = " | ".join(f"{median(each):.3g} ({max(each):.3g})" for each in lowest)
            print(f"| {name} | {start:.3g} | {search} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
