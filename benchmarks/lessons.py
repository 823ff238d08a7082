"""What unseen tasks cost with an empty bank, and after learning from three related campaigns.

    python benchmarks/lessons.py [--seeds 3] [--tasks 2] [CASE ...]

Everything goes through `Kapso.evolve` and `Kapso.learn`, with no serving_scope and no model.
Each seed has its own bank, its own three tasks to learn from, and its own unseen ones.
"""

import argparse
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory, mkdtemp

from lessons_tasks import FAMILIES, Pipelines, Proposer

from kapso import Kapso, register_agent
from kapso.workspace.stored import read_journal

TASKS = FAMILIES | {"pipelines": Pipelines()}
TUNER = {"coding_agent": "tuner", "max_evaluations": 120, "max_iterations": 4}
PROPOSER = {"coding_agent": "simulated", "max_iterations": 25, "max_evaluations": 200}
CASES = {
    "tuner-regression": ("regression", "regression", TUNER),
    "tuner-forecasting": ("forecasting", "forecasting", TUNER),
    "tuner-annealing": ("annealing", "annealing", TUNER),
    "simulated-pipelines": ("pipelines", "pipelines", PROPOSER),
    "simulated-regression": ("regression", "regression", PROPOSER),
    "unrelated-tuner": ("regression", "forecasting", TUNER),
    "unrelated-simulated": ("regression", "pipelines", PROPOSER),
}
"""The family that is learned from, the one that is then solved, and how. The mode is GENERIC."""


@dataclass(frozen=True)
class Run:
    folder: Path
    reached: bool
    evaluations: int
    """All of them: the baseline's, the trials and those that confirm the winner."""
    proposals: int
    cards: int


@cache
def target(family: str, task: int) -> float:
    return TASKS[family].target(task)


@cache
def solve(root: Path, bank: Path, family: str, task: int, options: str) -> Run:
    folder, kind = Path(mkdtemp(dir=root)), TASKS[family]
    (folder / "repo").mkdir()
    for name, text in kind.files(task).items():
        (folder / "repo" / name).write_text(text)
    result = Kapso(bank=bank).evolve(
        kind.goal.format(task),
        initial_repo=folder / "repo",
        output_path=folder / "out",
        metric=kind.metric,
        direction=kind.goal.split()[0].lower(),
        target=target(family, task),
        tune=["*"],
        workers=1,
        seed=task,
        quiet=True,
        **json.loads(options),
    )
    with read_journal(folder / "out") as journal:
        history = journal.history
    proposals = sum(each.agent == "simulated" for each in history.experiments.values())
    cards = {each.id for seen in history.consulted.values() for each in seen}
    return Run(folder / "out", result.succeeded, len(history.evaluations), proposals, len(cards))


@cache
def learned(root: Path, family: str, seed: int, options: str) -> Path:
    bank = Path(mkdtemp(dir=root))
    for task in range(100 * seed, 100 * seed + 3):
        campaign = solve(root, bank, family, task, options).folder
        assert Kapso(bank=bank).learn(campaign, model="none", quiet=True).admitted
    return bank


def row(root: Path, case: str, seeds: int, tasks: int) -> str:
    source, family, settings = CASES[case]
    options, cold, warm = json.dumps(settings), [], []
    for seed in range(1, seeds + 1):
        bank = learned(root, source, seed, options)
        for task in range(100 * seed + 10, 100 * seed + 10 + tasks):
            cold.append(solve(root, root / "empty", family, task, options))
            warm.append(solve(root, bank, family, task, options))
    cost = "evaluations" if settings is TUNER else "proposals"
    before, after = ([getattr(run, cost) for run in runs] for runs in (cold, warm))
    cells = [
        case,
        cost,
        *(f"{fmean(costs):.1f} ({median(costs):g})" for costs in (before, after)),
        f"{sum(after) / sum(before):.2f}",
        f"{sum(a > b for a, b in zip(after, before, strict=True))} of {len(cold)}",
        " → ".join(f"{fmean(run.evaluations for run in runs):.1f}" for runs in (cold, warm)),
        " → ".join(str(sum(run.reached for run in runs)) for runs in (cold, warm)),
        f"{fmean(run.cards for run in warm):.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", type=int, default=2, help="unseen tasks for each seed")
    arguments = parser.parse_args()
    register_agent("simulated")(Proposer)
    print("| Case | Counted | Empty bank, mean (median) | With lessons | Ratio | Dearer ", end="")
    print("| Evaluations | Reached | Cards |\n" + "|---" * 9 + "|")
    with TemporaryDirectory() as root:
        for case in arguments.cases or CASES:
            print(row(Path(root), case, arguments.seeds, arguments.tasks), flush=True)


if __name__ == "__main__":
    main()
