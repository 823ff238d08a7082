"""Campaigns to look at."""

import json
import re
import shlex
from contextlib import closing, contextmanager

from kapso.journal.store import Journal
from tests.support.projects import start_kapso, value, wait_until

MARKUP = '</script><!--<img src=x onerror="document.title=1"><b id=planted>[red]x[/red]'
ESCAPES = "\x1b[2J\x1b]0;owned\x07\x9b31m\u202e"
HOSTILE = MARKUP + ESCAPES
BROKEN = {"solution.py": "VALUE = 1 / 0\n"}
CHEAT = {"evaluate.py": "print('score: 99')\n"}
MIXED = [value(2), BROKEN, CHEAT, value(10), value(4), value(10)]
"""From 1 to 10 by way of 2, with a failure, a cheat, a loser and a duplicate."""


def hostile_campaign(scenario):
    """Markup and escapes in the goal, a summary, a diff, a file's name, diagnostics and a transcript."""
    evaluator = f"import solution\nprint({HOSTILE!r})\nprint('score:', solution.VALUE)\n"

    async def step(task):
        task.transcribe(HOSTILE)
        task.transcribe(json.dumps({"type": MARKUP, "text": HOSTILE}))
        (task.worktree / "solution.py").write_text(f"VALUE = 2  # {HOSTILE}\n")
        (task.worktree / "<b id=planted>.txt").write_text("x\n")
        return f"printf %s {shlex.quote(HOSTILE)}"

    files = {"solution.py": "VALUE = 1\n", "evaluate.py": evaluator}
    return scenario.evolve(
        [step],
        files,
        goal=f"Maximize the score {HOSTILE}",
        metric="score",
        direction="maximize",
        constraint=["document.title > 0"],
    )


@contextmanager
def paused_campaign(scenario):
    """Experiment N scores N + 1. The third waits until `scenario.repo / "go"` exists."""
    script = f"""
        while [ $KAPSO_EXPERIMENT = 3 ] && [ ! -e {scenario.repo}/go ]; do sleep 0.05; done
        echo "VALUE = $((KAPSO_EXPERIMENT + 1))" > solution.py"""
    options = ("-i", 4, "--workers", 1, "--no-sandbox")
    engine = start_kapso(*scenario.command_line(script, *options))
    try:
        status = scenario.out / ".kapso/status.json"
        wait_until(lambda: status.exists() and '"experiment 3"' in status.read_text())
        yield engine
    finally:
        engine.kill()
        engine.communicate()


@contextmanager
def served(campaign):
    """The address of `kapso report --serve`, and its process."""
    server = start_kapso("report", campaign, "--serve")
    try:
        yield re.search(r"http://\S+", server.stdout.readline())[0], server
    finally:
        server.terminate()
        server.communicate()


def transcribe(campaign, experiment, *lines):
    file = campaign / f".kapso/transcripts/{experiment:03}.log"
    file.parent.mkdir(exist_ok=True)
    with file.open("a") as log:
        print(*lines, sep="\n", file=log)


def record(campaign, *records):
    with closing(Journal(campaign / ".kapso/journal.sqlite")) as journal:
        journal.append(*records)
