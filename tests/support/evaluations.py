"""A worktree and a confined shell, laid out as a campaign lays them out for an evaluation."""

import atexit
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

import kapso_referee
from kapso.config import load_config
from kapso.journal.objective import Objective
from kapso.runtime.process import ProcessRunner
from kapso.runtime.sandbox import Sandbox, Shell
from kapso.scoring.evaluator import Evaluator, Job, find_evaluator
from kapso.scoring.measurement import measure

PYTHON = Path(os.environ.get("KAPSO_TEST_PYTHON", sys.executable))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(dedent(text).encode())


def score_of(output, metric="score"):
    return measure(Objective(metric=metric, direction="maximize"), output).score


@cache
def _library():
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    shutil.copytree(Path(kapso_referee.__file__).parent, Path(folder.name, "kapso_referee"))
    subprocess.run([PYTHON, "-m", "compileall", "-q", folder.name], check=True)
    return Path(folder.name)


@dataclass
class EvaluationSetup:
    shell: Shell
    private: Path | None

    def job(self, changed=(), seconds=60, context=None):
        return Job(self.shell, seconds, False, self.private, list(changed), context)

    def install(self, files):
        """Goes on in a new environment, which has these modules as well as the tests' own."""
        prefix = self.shell.worktree.with_name("environment")
        subprocess.run([PYTHON, "-m", "venv", "--without-pip", prefix], check=True)
        (ours,) = PYTHON.parents[1].glob("lib/python3*/site-packages")
        write(next(prefix.glob("lib/*/site-packages")), {"tests.pth": str(ours), **files})
        env = {**self.shell.env, "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}"}
        self.shell = replace(self.shell, env=env, read=[prefix])

    def evaluator(self, command=None, **options):
        root = self.shell.worktree
        files = [path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()]
        return Evaluator(
            find_evaluator(root, files, eval_command=command, callback=False), **options
        )

    async def experiment(self, evaluator, files):
        write(self.shell.worktree, files)
        return await evaluator.run(self.job(files))


@asynccontextmanager
async def evaluation_setup(folder, files, eval_dir=None):
    worktree, private = folder / "worktree", None
    worktree.mkdir()
    write(worktree, files)
    write(worktree / "kapso_evaluation", eval_dir or {})
    if (link := worktree / "kapso_evaluation" / "private").exists():
        private = link.rename(folder / "private")
        link.symlink_to(private)
    library = _library()
    env = {
        "PYTHONPATH": f"{library}:{worktree}:{worktree / 'src'}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PATH": f"{PYTHON.parent}:{os.environ['PATH']}",
    }
    config = load_config()
    async with ProcessRunner(config.limits) as runner:
        sandbox = Sandbox(
            runner, config.sandbox, python=PYTHON, hidden=[folder], readable=[library]
        )
        yield EvaluationSetup(sandbox.shell(worktree, env=env), private)
