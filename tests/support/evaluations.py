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

from anyio.lowlevel import checkpoint

import kapso_referee
from kapso.config import load_config
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment
from kapso.runtime.process import ProcessRunner
from kapso.runtime.sandbox import Sandbox, Shell
from kapso.scoring.evaluator import CommandEvaluator
from kapso.scoring.evaluator_discovery import find_evaluator
from kapso.scoring.guard import Guard, planted_file
from kapso.scoring.measurement import has_a_metric, read_measurement
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest

PYTHON = Path(os.environ.get("KAPSO_TEST_PYTHON", sys.executable))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(dedent(text).encode())


def score_of(output, metric="score"):
    return read_measurement(Objective(metric=metric, direction="maximize"), output).score


@cache
def _library():
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    shutil.copytree(Path(kapso_referee.__file__).parent, Path(folder.name, "kapso_referee"))
    subprocess.run([PYTHON, "-m", "compileall", "-q", folder.name], check=True)
    return Path(folder.name)


class GuardedEvaluator:
    """A command evaluator in a fixed worktree. `fields` are those of its request."""

    def __init__(self, setup, spec, **options):
        self.setup, self.spec, self._options, self._evaluator = setup, spec, options, None

    async def baseline(self):
        self.spec = self.spec.model_copy(update={"keeps_guard": True})
        outcome = await self.run(calibration=has_a_metric)
        self.spec = outcome.calibrated_spec
        return outcome

    async def run(self, changed=(), shell=None, **fields):
        shell, private = shell or self.setup.shell, self.setup.private
        if reason := planted_file(shell.worktree, list(changed), private):
            return EvaluationOutcome(failure=reason, cheated=True)
        if self._evaluator is None:
            guard = Guard(self.spec, shell.worktree, private, **self._options)
            self._evaluator = CommandEvaluator(guard)
        request = request_for(self.spec, changed, **fields)
        if request.calibration:
            return await self._evaluator.calibrate(request, shell, has_a_metric, checkpoint)
        return await self._evaluator.run(request, shell)


def request_for(spec, changed=(), *, cold=True, seconds=60, **fields):
    experiment = Experiment(id=4, parent=0, branch="", agent="")
    purpose = "confirm" if cold else "first"
    return EvaluationRequest(
        spec, purpose, "", "", experiment, list(changed), seconds=seconds, **fields
    )


@dataclass
class EvaluationSetup:
    shell: Shell
    private: Path | None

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
        spec = find_evaluator(root, files, eval_command=command, callback=False)
        return GuardedEvaluator(self, spec, **options)

    async def experiment(self, evaluator, files):
        write(self.shell.worktree, files)
        return await evaluator.run(files)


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
