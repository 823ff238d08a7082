"""Runs a campaign's winner on the whole public data, confined as it was in the search."""

import shutil
from pathlib import Path

from benchmarks.mle.competition import Rejected
from kapso import ExperimentWorkspace, SolutionResult
from kapso.campaign.setup.arguments import settings_of
from kapso.journal.launch import Launch, Origin, Outcome
from kapso.runtime.process import ProcessRunner
from kapso.status.console import Console
from kapso.text import clip
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.layout import DATA_DIR
from kapso.workspace.python import Interpreter
from kapso.workspace.stored import read_journal

_PREDICT = f"import solution; solution.predict({DATA_DIR!r}).to_csv('submission.csv', index=False)"


async def write_submission(solution: SolutionResult, public_dir: Path, target: Path) -> None:
    workspace = ExperimentWorkspace(Path(solution.code_path))
    with read_journal(workspace.root) as journal:
        launch, origin = journal.latest(Launch), journal.latest(Origin)
        commit = journal.history.submissions[journal.latest(Outcome).verdict.winner].commit
    config, say = settings_of(launch), Console(quiet=False).say
    origin = origin.model_copy(update={"links": {DATA_DIR: str(public_dir)}})
    async with ProcessRunner(config.limits) as runner:
        python = await Interpreter.inspect(runner, Path(origin.python), workspace.state / "lib", [])
        environment = ExecutionEnvironment(launch, origin, config, workspace, runner, python, say)
        with environment.worktree("evaluation", commit, origin.commit) as session:
            shell = await environment.agent_shell(session)
            ended = await shell.run(["python", "-c", _PREDICT])
        written = session.path / "submission.csv"
        if ended.status:
            raise Rejected(f"predict failed: {ended.overrun or clip(ended.stderr, 2000)}")
        # This process could follow a link to the answers, which the solution itself cannot read.
        if written.is_symlink() or not written.is_file():
            raise Rejected("predict left no plain file as its submission")
        shutil.move(written, target)
        environment.clear_worktrees()
