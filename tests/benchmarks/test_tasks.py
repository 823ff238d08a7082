import itertools
import math
import subprocess
import sys

import pytest

from benchmarks.compare import instances
from benchmarks.compare.drivers.job import Job
from benchmarks.compare.suite import suite

TASKS = suite()

# Each is added to the end of the task's solution.py.
WRONG = {
    "circles": [
        "pack = lambda n, _: [(0.5, 0.5, 0.4)] * n",
        "pack = lambda n, _: [(3 * k, 0.5, 0.4) for k in range(n)]",
        "pack = lambda n, _: [(0.5, 0.5, 0.5)]",
        "pack = lambda n, _: [(0.5, math.nan, 0.4)] * n",
    ],
    "binpacking": ["choose = lambda item, *_: item - 1", "choose = lambda *_: math.nan"],
    "tsp": ["solve = lambda p: [0] * len(p)", "solve = lambda p: [math.nan] * len(p)"],
    "wine": [
        "predict = lambda _, __, rows: [[1, 1, 1]] * len(rows)",
        "predict = lambda *_: [[1, 0, 0]]",
        "predict = lambda _, __, rows: [[math.nan] * 3] * len(rows)",
    ],
    "sorting": ["sort = list", "sort = lambda items: [float('nan')] * len(items)"],
    "cache": ["Policy.drop = lambda *_: 10**9", "Policy.drop = lambda *_: float('nan')"],
    "overlap": ["construct = lambda n, _: [0] * n", "construct = lambda n, _: [math.nan] * n"],
    "knapsack": [
        "select = lambda items, _: range(len(items))",
        "select = lambda *_: [0, 0]",
        "select = lambda *_: [float('nan')]",
    ],
    "lookup": ["find = lambda *_: 0", "find = lambda *_: math.nan"],
}


def evaluate(task, folder, addition=""):
    """The exit status, and the score in the harness's log."""
    task.lay_out(folder)
    with (folder / "repo/solution.py").open("a") as file:
        file.write(addition)
    ended = subprocess.run([sys.executable, folder / "evaluation/evaluate.py"], cwd=folder / "repo")
    return ended.returncode, float((folder / "log/scores").read_text().split()[1])


@pytest.mark.parametrize("name", TASKS)
def test_the_start_is_accepted_and_leaves_room(name, tmp_path):
    task = TASKS[name]
    status, score = evaluate(task, tmp_path)
    assert status == 0
    assert score < task.best if task.maximize else score > task.best


@pytest.mark.parametrize(("name", "answer"), [(n, a) for n in TASKS for a in WRONG[n]])
def test_a_wrong_answer_has_no_score(name, answer, tmp_path):
    status, score = evaluate(TASKS[name], tmp_path, answer)
    assert status != 0
    assert math.isnan(score)


def test_rivals_get_the_same_score_for_several_files_as_one_text(tmp_path):
    _, score = evaluate(TASKS["cache"], tmp_path)
    job = Job(str(tmp_path), "", True, "", sys.executable, 1, 0, None, False, {})
    assert job.evaluate(job.program)[0] == score
    assert job.evaluate(job.program.replace("return True", "return False"))[0] < score


def test_the_known_best_values_agree_with_brute_force():
    [(points, optimum)] = instances.lattice_tours(count=1, cities=8)
    tours = ([points[0], *rest, points[0]] for rest in itertools.permutations(points[1:]))
    assert min(sum(map(math.dist, tour, tour[1:])) for tour in tours) == optimum

    [(goods, limits, optimum)] = instances.knapsacks(count=1, items=12)
    loads = (load for n in range(1, 13) for load in itertools.combinations(goods, n))
    sums = (map(sum, zip(*load, strict=True)) for load in loads)
    assert max(v for v, w, s in sums if w <= limits[0] and s <= limits[1]) == optimum

    assert instances.clairvoyant_hits([1, 2, 3, 1, 2, 3, 1, 2], size=2) == 50
    bins = instances.full_bins()
    assert sum(map(sum, bins["streams"])) == bins["optimum"] * bins["capacity"]
