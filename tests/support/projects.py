"""Small projects and scripted agents for tests of whole campaigns."""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

from kapso import Kapso, register_agent
from kapso.agents.base import Report

EVALUATOR = "import solution\nprint('score:', solution.VALUE)\n"
PROJECT = {"solution.py": "VALUE = 1\n", "evaluate.py": EVALUATOR}
KAPSO = [sys.executable, "-m", "kapso"]


def write(folder, files):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(dedent(text))
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def committed(folder, files):
    write(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Start")
    return folder


def fingerprint(folder):
    """Every byte and every name below `folder`."""
    paths = sorted(Path(folder).rglob("*"))
    return {
        str(p): hashlib.sha256(p.read_bytes()).hexdigest() if p.is_file() else None for p in paths
    }


def value(number):
    return {"solution.py": f"VALUE = {number}\n"}


class ScriptedAgent:
    """Experiment N takes step N: files to write, a shell command, or an async function of the task."""

    def __init__(self, steps):
        self.steps, self.briefs, self.calls = steps, {}, []

    async def run(self, task):
        self.calls.append(task.id)
        self.briefs[task.id] = task.brief.render()
        step = self.steps[min(task.id, len(self.steps)) - 1]
        if callable(step):
            step = await step(task) or {}
        if isinstance(step, str):
            ended = await task.shell.run(step, keys=True)
            return Report(ended.stdout + ended.stderr)
        write(task.worktree, step)
        return Report(f"step {task.id}")


class Scenario:
    """A project in `repo`, and campaigns on it in `out`."""

    def __init__(self, folder):
        self.folder, self.repo, self.out = folder, folder / "repo", folder / "out"
        self.agent = None

    def evolve(self, steps, files=PROJECT, goal="Maximize the score", config=None, **options):
        if files is not None:
            options.setdefault("initial_repo", write(self.repo, files))
        options = {
            "max_iterations": len(steps),
            "mode": "MINIMAL",
            "coding_agent": "scripted",
        } | options
        self._hire(steps)
        config_path = (
            config and write(self.folder, {"config.yaml": json.dumps(config)}) / "config.yaml"
        )
        return Kapso(config_path).evolve(goal, output_path=self.out, **options)

    def resume(self, steps, **options):
        self._hire(steps)
        return Kapso().evolve(output_path=self.out, resume=True, **options)

    def command_line(self, script, *options, goal="Maximize the score", files=PROJECT):
        """The arguments of a campaign whose agent is a shell script."""
        write(self.repo, files)
        where = ["--initial-repo", self.repo, "-o", self.out, "-m", "MINIMAL", "--workers", 2]
        return ["evolve", "-g", goal, *where, "--agent-command", script, "--json", *options]

    def _hire(self, steps):
        self.agent = ScriptedAgent(steps)
        register_agent("scripted")(lambda setup: self.agent)


def kapso(*arguments, **options):
    return subprocess.run([*KAPSO, *map(str, arguments)], capture_output=True, text=True, **options)


def start_kapso(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [*KAPSO, *map(str, arguments)], text=True, start_new_session=True, **pipes
    )


def statuses(result):
    return [experiment["status"] for experiment in result.metadata["experiments"]]


def scores(result):
    return [experiment["score"] for experiment in result.metadata["experiments"]]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def processes_in(folder):
    """The ids of living processes whose working directory is below `folder`."""
    import psutil

    found = psutil.process_iter(["cwd"])
    return [p.pid for p in found if (p.info["cwd"] or "").startswith(os.fspath(folder))]
