"""How quickly `kapso watch` answers, and a report builds and opens, for a long campaign.

python benchmarks/report.py --experiments 5000

The campaign is simulated: its journal, commits and transcripts are real files, written directly.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from kapso import Kapso
from kapso.journal.launch import Launch, Promotion, Tick
from kapso.journal.records import Evaluation, Experiment, Measurement, Result, Submission
from kapso.journal.store import Journal
from kapso.models.usage import Usage
from kapso.workspace.repository import ExperimentWorkspace, text_entry

RUNS = 5
LINES = 200
LOG = "".join(f"case {case}: 0.{case * 7919 % 1000:03} s, correct\n" for case in range(60))


def start(folder):
    """A real campaign with one experiment. It goes on without its ending."""
    repo = folder / "repo"
    repo.mkdir()
    (repo / "solution.py").write_text("VALUE = 100\n")
    (repo / "evaluate.py").write_text("import solution\nprint('score:', solution.VALUE)\n")
    options = {"agent_command": "echo >> solution.py", "max_iterations": 1, "quiet": True}
    Kapso().evolve("Maximize the score", initial_repo=repo, output_path=folder / "out", **options)
    return folder / "out"


def extend(root, experiments):
    rng, workspace = random.Random(0), ExperimentWorkspace(root)
    lines = {id_: [f"weight_{n} = {n}\n" for n in range(LINES)] for id_ in (0, 1)}
    with closing(Journal(root / ".kapso/journal.sqlite")) as journal:
        journal.append(journal.latest(Launch))
        history = journal.history
        (root / ".kapso/transcripts").mkdir(exist_ok=True)
        for id_ in range(2, experiments + 1):
            parent = history.best if rng.random() < 0.5 else max(0, id_ - rng.randint(1, 9))
            code = lines[id_] = list(lines[parent])
            for place in rng.sample(range(LINES), 8):
                code[place] = f"weight_{place} = {rng.random()}\n"
            changes = {"solution.py": text_entry("".join(code))}
            commit = workspace.commit(history.submissions[parent].commit, changes, "Change")
            journal.append(*records(history, id_, parent, commit, rng))
            turn = json.dumps({"type": "tool", "name": "run", "output": LOG})
            (root / f".kapso/transcripts/{id_:03}.log").write_text(f"{turn}\n" * 12)


def records(history, id_, parent, commit, rng):
    best = history.results[history.best].score
    score = (history.results[parent].score or best - 9) + rng.gauss(-3, 1.6)
    outcome = {"failure": "it crashed"} if rng.random() < 0.1 else {"score": score}
    metrics = {"score": score} if "score" in outcome else {}
    run = Measurement(**outcome, metrics=metrics, diagnostics=LOG, seconds=3)
    summary = f"Reweight eight of the terms, as in variant {id_}"
    return [
        Experiment(id=id_, parent=parent, branch=f"kapso/exp-{id_:03}", agent="builtin"),
        Usage(model_calls=1, input_tokens=9000, output_tokens=900, cost_usd=0.04),
        Tick(),
        Submission(experiment=id_, commit=commit, tree=commit, summary=summary),
        Evaluation(experiment=id_, purpose="first", measurement=run),
        Result.of(id_, run),
        *([Promotion(experiment=id_)] if run.score and run.score > best else []),
    ]


def seconds_of(*arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "kapso", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def seconds_to_open(page):
    """Until the first frame with the chart, the tree and a diff has been painted."""
    from playwright.sync_api import sync_playwright

    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(RUNS):
            with browser.new_page() as tab:
                began = time.perf_counter()
                tab.goto(page.as_uri())
                tab.wait_for_selector("#panel .line")
                tab.evaluate(painted)
                yield time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=5000)
    parser.add_argument("--keep", type=Path, help="A new folder to leave the campaign in.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        extend(root := start(folder), options.experiments)
        page = folder / "report.html"
        commands = {
            "kapso watch": ("watch", root),
            "kapso watch --tree": ("watch", root, "--tree"),
            "kapso report": ("report", root, "-o", page),
        }
        times = {name: [seconds_of(*each) for _ in range(RUNS)] for name, each in commands.items()}
        times[f"opening the {page.stat().st_size / 1e6:.1f} MB page"] = list(seconds_to_open(page))
    print(f"| {options.experiments} experiments | median of {RUNS} | slowest |\n|---|---|---|")
    for name, each in times.items():
        print(f"| {name} | {statistics.median(each):.2f} s | {max(each):.2f} s |")


if __name__ == "__main__":
    main()
