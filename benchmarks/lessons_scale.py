"""How long learning and serving take: python -m benchmarks.lessons_scale [CARDS]

The model is scripted and answers at once, so the times are Kapso's own.
"""

import os
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tests.support.lessons import CODE, GOAL, BankAndCampaigns, tuned
from tests.support.model_server import ScriptedServer

# A campaign has loaded all this by the time that it opens the bank. Nothing of the bank's is.
SERVE = """
import gc, sys, time, pathlib
import kapso.campaign.lifecycle
from kapso.config import load_config
from kapso.journal.history import History
from kapso.journal.launch import Launch
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment
from kapso.journal.store import Journal
from kapso.brief.provider import Topic

bank, file, goal, code = sys.argv[1:]
config, journal = load_config(), Journal(pathlib.Path(file))
journal.append(Launch(goal=goal))
objective = Objective(metric="score", direction="maximize")
experiment = Experiment(id=1, parent=0, branch="", agent="any")
topic = Topic(goal, objective, experiment, History(), ["router.py"], lambda _: code)
gc.collect()  # the one that the imports above have made due
clock = lambda: (time.perf_counter(), time.process_time())
times = [clock()]
from kapso.lessons.serving import open_provider
provider = open_provider(pathlib.Path(bank), config, journal)
for _ in range(2):
    assert len(provider.references(topic)) == 3
    times.append(clock())
print(*(1000 * (times[b][n] - times[a][n]) for a, b in ((0, 1), (1, 2)) for n in (0, 1)))
"""
PADDING = "".join(f"\n\ndef helper_{n}(load):\n    return load * {n + 2} + 1\n" for n in range(100))


def clocks() -> tuple[float, float]:
    return time.perf_counter(), sum(os.times()[:4])


def report(what: str, began: tuple[float, float]) -> None:
    seconds, cpu = (now - then for now, then in zip(clocks(), began, strict=True))
    print(f"| {what} | {seconds:.1f} s | {cpu:.1f} s |", flush=True)


def long_campaign(lessons: BankAndCampaigns) -> Path:
    draw, code, score = random.Random(0), CODE + PADDING, 10.0
    campaign = lessons.campaign(code=code)
    for id_ in range(1, 101):
        new = code.replace(
            f"helper_{id_ - 1}(load):", f"helper_{id_ - 1}(load, *, cap_{id_}=None):"
        )
        new = tuned(8 + id_, code=code) if id_ % 10 == 0 and "= 8\n" in code else new
        result = score + draw.gauss(-0.5, 1)
        fails = id_ % 7 == 0
        wins = result > score and not fails
        campaign.add(new, "ValueError: full" if fails else result, f"Idea {id_}", best=wins)
        code, score = (new, result) if wins else (code, score)
    return campaign.end()


def learn(lessons: BankAndCampaigns, label: str) -> None:
    campaign = long_campaign(lessons)
    with ScriptedServer(lambda _: '{"cards": []}') as server:
        os.environ.update(server.env)
        command = ["learn", campaign, "--bank", lessons.bank, "--model", "openai:scripted", "-q"]
        began = clocks()
        subprocess.run([sys.executable, "-m", "kapso", *command], check=True, capture_output=True)
        report(f"`kapso learn`, 100 experiments, {label}; calls: {len(server.requests)}", began)


def fill(lessons: BankAndCampaigns, count: int) -> None:
    """The worst case for the index: every card is about the goal that is then asked for."""
    [id_] = lessons.learn(lessons.gain()).cards_created
    text = lessons.file(id_).read_text()
    for number in range(count - 1):
        lessons.write_card(f"gain-{number}", text.replace("cached_backend", f"backend_{number}"))
    began = clocks()
    lessons.served()
    report(f"Committing and indexing {count:,} new cards, once", began)


def serve(lessons: BankAndCampaigns) -> None:
    runs = []
    for _ in range(9):
        with TemporaryDirectory() as folder:
            command = [
                sys.executable,
                "-c",
                SERVE,
                lessons.bank,
                f"{folder}/j",
                GOAL,
                CODE + PADDING,
            ]
            runs.append([float(ms) for ms in subprocess.check_output(command).split()])
    first, first_cpu, later, later_cpu = (median(column) for column in zip(*runs, strict=True))
    print(f"| A new process: import, open, first brief | {first:.0f} ms | {first_cpu:.0f} ms |")
    print(f"| A later brief | {later:.0f} ms | {later_cpu:.0f} ms |")


def main() -> None:
    print("| What | Time | CPU time |\n|---|---|---|")
    with TemporaryDirectory() as folder:
        learn(BankAndCampaigns(Path(folder), "new"), "new bank")
        full = BankAndCampaigns(Path(folder), "full")
        count = int(sys.argv[1]) if sys.argv[1:] else 10_000
        fill(full, count)
        serve(full)
        learn(full, f"{count:,} cards")


if __name__ == "__main__":
    main()
