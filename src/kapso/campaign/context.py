"""The campaign context holds what nearly every part of a running campaign needs."""

import random
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from kapso.budget import Budget
from kapso.campaign.progress import Progress
from kapso.campaign.replies import Replies
from kapso.journal.launch import Launch
from kapso.journal.objective import Objective
from kapso.journal.records import EvaluatorSpec
from kapso.journal.store import Journal
from kapso.scoring.backend import EvaluationBackend
from kapso.scoring.permissions import edit_rules
from kapso.scoring.service import EvaluationService, EvaluatorSet
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.environment import ExecutionEnvironment
from kapso.workspace.layout import CLONED_EVALUATION
from kapso.workspace.repository import Changes
from kapso.workspace.session import ExperimentSession


class CampaignContext:
    """A campaign's journal, budget and progress, and the environment in which its code runs."""

    def __init__(
        self,
        journal: Journal,
        environment: ExecutionEnvironment,
        budget: Budget,
        progress: Progress,
    ) -> None:
        self.journal, self.history = journal, journal.history
        self.environment = environment
        self.launch, self.origin = environment.launch, environment.origin
        self.config = environment.config
        self.workspace, self.sandbox = environment.workspace, environment.sandbox
        self.budget = budget
        self.progress = progress
        self.replies = Replies(self.workspace.root, journal.inbox)
        self.sandbox.keep_secret(*self.replies.secrets())

    @property
    def baseline(self) -> str:
        """The baseline's commit."""
        return self.journal.baseline_commit

    def worktree(
        self, use: Literal["agent", "evaluation"], commit: str, extras: Changes | None = None
    ) -> AbstractContextManager[ExperimentSession]:
        """Lend a worktree that holds `commit`, with `extras` laid over it."""
        return self.environment.worktree(use, commit, self.baseline, extras)

    def edit_rules(
        self, objective: Objective | None, spec: EvaluatorSpec, also_frozen: tuple[str, ...] = ()
    ) -> EditRules:
        """Return the rules on which files an experiment may change, under this evaluator."""
        return edit_rules(self.environment, self.baseline, objective, spec, also_frozen)

    def evaluation_service(
        self, backend: EvaluationBackend, evaluators: EvaluatorSet
    ) -> EvaluationService:
        """Make a service that runs `evaluators` on `backend`, under this campaign's budget."""
        return EvaluationService(self.journal, self.environment, self.budget, backend, evaluators)

    def seed_for(self, experiment: int) -> int:
        """Return an experiment's random seed, which is the same after a resume."""
        return random.Random(f"{self.launch.seed}/{experiment}").getrandbits(31)

    def transcribe(self, experiment: int, line: str) -> None:
        """Append a line to the transcript of an experiment's agent, with secrets masked."""
        path = self.workspace.state / "transcripts" / f"{experiment:03}.log"
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8", errors="replace") as file:
            print(self.sandbox.redact(line), file=file)


def with_cloned_evaluation(launch: Launch, root: Path) -> Launch:
    """Set `eval_dir` to where the campaign keeps the `private/` of a cloned repository, if any."""
    if (cloned := root / CLONED_EVALUATION).exists() and not launch.eval_dir:
        return launch.model_copy(update={"eval_dir": str(cloned)})
    return launch
