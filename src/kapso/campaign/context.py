"""The machine that holds the campaign: its journal, its progress and the user's replies."""

import random
from pathlib import Path

from kapso.campaign.progress import Progress
from kapso.campaign.replies import Replies
from kapso.config import Config
from kapso.journal.launch import Launch, Origin
from kapso.journal.records import BASELINE
from kapso.journal.store import Journal
from kapso.runtime.process import ProcessRunner
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.layout import CLONED_EVALUATION
from kapso.workspace.python import Interpreter
from kapso.workspace.repository import ExperimentWorkspace


class CampaignContext(ExecutionEnvironment):
    def __init__(
        self,
        journal: Journal,
        config: Config,
        workspace: ExperimentWorkspace,
        runner: ProcessRunner,
        python: Interpreter,
        progress: Progress,
    ) -> None:
        launch = with_cloned_evaluation(journal.latest(Launch), workspace.root)
        origin = journal.latest(Origin)
        super().__init__(launch, origin, config, workspace, runner, python, progress.say)
        self.journal = journal
        self.history = journal.history
        self.progress = progress
        self.replies = Replies(workspace.root, journal.inbox)
        self.sandbox.keep_secret(*self.replies.secrets())

    @property
    def baseline(self) -> str:
        """The baseline's commit, with the evaluator once an agent has written one."""
        submitted = self.history.submissions.get(BASELINE)
        return submitted.commit if submitted else self.origin.commit

    def commit_of(self, experiment: int) -> str:
        return self.history.submissions[experiment].commit

    def seed_for(self, experiment: int) -> int:
        return random.Random(f"{self.launch.seed}/{experiment}").getrandbits(31)

    def transcribe(self, experiment: int, line: str) -> None:
        path = self.workspace.state / "transcripts" / f"{experiment:03}.log"
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8", errors="replace") as file:
            print(self.sandbox.redact(line), file=file)


def with_cloned_evaluation(launch: Launch, root: Path) -> Launch:
    """Set `eval_dir` to where the campaign keeps the `private/` of a cloned repository, if any."""
    if (cloned := root / CLONED_EVALUATION).exists() and not launch.eval_dir:
        return launch.model_copy(update={"eval_dir": str(cloned)})
    return launch
