"""The tasks. A task's source may define a function several times: the first is where it starts,
and the rest are the library that the simulated proposer draws from."""

import marshal
import math
import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.compare import instances

TASKS = Path(__file__).parent / "tasks"
FUNCTION = re.compile(r"^def (\w+)\(.*(?:\n+ .*)+", re.MULTILINE)


@dataclass(frozen=True)
class Task:
    name: str
    aim: str
    maximize: bool
    best: float
    data: Any = None
    held_out: bool = False
    source: str = ""

    @property
    def goal(self) -> str:
        return f"{self.aim} {'Maximize' if self.maximize else 'Minimize'} the score."

    @cached_property
    def start(self) -> dict[str, str]:
        return {name: _first_definitions(text) for name, text in self._sources.items()}

    @cached_property
    def library(self) -> dict[str, list[str]]:
        """Each function's versions, by its name."""
        versions: dict[str, list[str]] = {}
        for found in FUNCTION.finditer("\n".join(self._sources.values())):
            versions.setdefault(found[1], []).append(found[0])
        return versions

    def lay_out(self, folder: Path) -> None:
        """Writes `repo` and `evaluation`. Each evaluation adds a line to `log/scores`."""
        for name in ("repo", "evaluation", "log"):
            (folder / name).mkdir(parents=True)
        for name, text in self.start.items():
            (folder / "repo" / name).write_text(text)
        for script in (TASKS / "evaluate.py", self._folder / "scoring.py"):
            shutil.copy(script, folder / "evaluation")
        log = folder / "log/scores"
        log.touch()
        (folder / "evaluation/data.bin").write_bytes(marshal.dumps((str(log), self.data)))

    @property
    def _folder(self) -> Path:
        return TASKS / (self.source or self.name)

    @cached_property
    def _sources(self) -> dict[str, str]:
        paths = sorted(path for path in self._folder.glob("*.py") if path.name != "scoring.py")
        return {path.name: path.read_text() for path in paths}


def _first_definitions(text: str) -> str:
    first: dict[str, str] = {}
    kept = FUNCTION.sub(lambda f: f[0] if first.setdefault(f[1], f[0]) == f[0] else "", text)
    return re.sub(r"\n{4,}", "\n\n\n", kept).strip() + "\n"


def suite(tsplib: Path | None = None) -> dict[str, Task]:
    trace = instances.cache_trace()
    tours = "Find short round trips. The score is the excess length in percent."
    tasks = [
        Task(
            "circles",
            "Pack 26 circles in a unit square. The score is the sum of their radii.",
            maximize=True,
            best=2.635983,
            data={"count": 26, "steps": 10},
        ),
        Task(
            "binpacking",
            "Choose a bin for each arriving item. The score is the excess bins in percent.",
            maximize=False,
            best=0,
            data=instances.full_bins(),
        ),
        Task("tsp", tours, maximize=False, best=0, data=instances.lattice_tours()),
        Task(
            "wine",
            "Predict the probability of each kind of wine. The score is the Brier loss.",
            maximize=False,
            best=0,
            data=instances.wine(),
        ),
        Task(
            "sorting",
            "Sort a list with fewer comparisons. The score is the comparisons for each item.",
            maximize=False,
            best=math.log2(math.factorial(100)) / 100,
            data=instances.shuffles(),
        ),
        Task(
            "cache",
            "Decide what a small cache keeps. The score is the hit rate in percent.",
            maximize=True,
            best=instances.clairvoyant_hits(**trace),
            data=trace,
        ),
        Task(
            "overlap",
            "Build a step function for Erdos's overlap problem. The score is the bound it proves.",
            maximize=False,
            best=0.380924,
            data={"pieces": 32, "steps": 20},
            held_out=True,
        ),
        Task(
            "knapsack",
            "Fill knapsacks that limit weight and volume. The score is the value packed.",
            maximize=True,
            best=100,
            data=instances.knapsacks(),
            held_out=True,
        ),
        Task(
            "lookup",
            "Find keys in a sorted table with fewer reads. The score is the reads for each key.",
            maximize=False,
            best=0,
            data=instances.skewed_table(),
            held_out=True,
        ),
    ]
    if tsplib:
        data = instances.tsplib_tours(tsplib)
        tasks.append(Task("tsplib", tours, maximize=False, best=0, data=data, source="tsp"))
    return {task.name: task for task in tasks}


def chores() -> dict[str, Task]:
    """Tasks with nothing to solve, for measuring what the engines themselves cost."""
    aim = "Return a large number from value()."
    return {name: Task(name, aim, maximize=True, best=0) for name in ("trivial", "sklearn_import")}
