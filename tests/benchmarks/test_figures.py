import json
import math
import subprocess
import sys
from xml.etree import ElementTree

from benchmarks.compare.engines import ROOT
from benchmarks.compare.figures import contests
from benchmarks.compare.search import curve
from benchmarks.compare.throughput import steady_rate


def runs(engine, *gains):
    """One seed for each (calls, loss), on a loss that starts at 10."""
    common = {"task": "t", "held_out": False, "maximize": False, "best_known": 0, "calls": 40}
    return [{**common, "engine": engine, "curve": [(0, 0, 10), (1, *gain)]} for gain in gains]


RIVALS = [*runs("gepa", (20, 4), (30, 3), (5, 6)), *runs("greedy", (2, 1), (2, 5), (2, 5))]


def test_the_figure_compares_medians_with_the_best_rival():
    [task] = contests([*RIVALS, *runs("kapso", (6, 4), (15, 2), (1, 9))])
    assert (task.rival, task.target) == ("gepa", 4)
    assert task.ratios("kapso") == (15 / 40, 15 / 30)


def test_a_target_that_most_seeds_miss_is_charged_twice_the_budget():
    [task] = contests([*RIVALS, *runs("kapso", (1, 1), (1, 5), (1, 5))])
    assert not task.reached("kapso")
    assert task.ratios("kapso") == (2, 80 / 30)


def test_a_failure_is_never_the_best():
    seen = [(1, math.nan), (2, 9), (3, math.nan), (4, 7), (5, 8)]
    assert curve(seen, [2.5, 3.5, 4.5], 0, maximize=False) == [(2, 0, 9), (4, 2, 7)]


def test_the_rate_leaves_out_start_up_and_an_unfinished_round():
    assert steady_rate([9.9, 10, 11.9, 12, 13.9, 14, 15.9], workers=2) == 1


def test_a_run_ends_in_a_table_and_a_plot(tmp_path):
    options = "search --engines greedy --tasks sorting --seeds 0 --seconds 2 --latency 0.05"
    command = [sys.executable, "-m", "benchmarks.compare", *options.split(), "--output", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    row = json.loads((tmp_path / "results.jsonl").read_text())
    assert row["error"] is None
    assert "no program" not in row["kinds"]
    assert f"| greedy | {row['curve'][-1][2]:.5g} |" in (tmp_path / "tables.md").read_text()
    assert ElementTree.parse(tmp_path / "search-1.svg").findall(".//{*}path")
