"""The `Kapso` class: arguments in, results out."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from kapso.config import read_config

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult
    from kapso.evaluation.callback import IterationEvaluator
    from kapso.journal.inbox import Request
    from kapso.report.status import OperationStatusView

StrPath = str | os.PathLike[str]


class Kapso:
    """`config_path` names a YAML file that is laid over the packaged config."""

    def __init__(self, config_path: StrPath | None = None) -> None:
        self._config = None if config_path is None else read_config(config_path)

    def evolve(
        self,
        goal: str | None = None,
        context: Sequence[object] | None = None,
        output_path: StrPath | None = None,
        initial_repo: StrPath | None = None,
        max_iterations: int | None = None,
        time_budget_minutes: float | None = None,
        cost_budget: float | None = None,
        finalization_reserve_minutes: float | None = None,
        resume: bool = False,
        iteration_evaluator: IterationEvaluator | None = None,
        iteration_evaluator_failure_policy: str = "record",
        mode: str | None = None,
        coding_agent: str | None = None,
        eval_dir: StrPath | None = None,
        data_dir: StrPath | None = None,
        additional_context: str = "",
        serving_scope: dict[str, str] | None = None,
        on_status: Callable[[dict[str, Any]], object] | None = None,
        *,
        eval_command: str | None = None,
        screen_command: str | None = None,
        eval_timeout: float | None = None,
        holdout_dir: StrPath | None = None,
        setup: str | None = None,
        metric: str | None = None,
        direction: Literal["maximize", "minimize"] | None = None,
        target: float | None = None,
        editable: Sequence[str] | None = None,
        protect: Sequence[str] | None = None,
        link: Sequence[StrPath] | None = None,
        max_evaluations: int | None = None,
        agent_command: str | None = None,
        model: str | None = None,
        workers: int | None = None,
        ray: str | None = None,
        seed: int | None = None,
        pass_env: Sequence[str] | None = None,
        allow_read: Sequence[StrPath] | None = None,
        allow_write: Sequence[StrPath] | None = None,
        no_network: bool = False,
        no_sandbox: bool = False,
        quiet: bool = False,
    ) -> SolutionResult:
        """Run a campaign of experiments toward `goal`, and deliver the best code.

        Progress goes to stderr unless `quiet`. Ctrl-C ends the campaign with the best so far.
        Raises `InputError`, before anything is spent, for arguments that cannot work.
        """
        arguments: dict[str, Any] = dict(locals(), config=self._config)
        del arguments["self"]
        from kapso.campaign.evolve import evolve
        from kapso.tools.toolkit import open_toolkit

        return evolve(**arguments, open_toolkit=open_toolkit)

    @staticmethod
    def inbox(campaign: StrPath) -> list[Request]:
        """What the campaign is waiting on you for, oldest first."""
        from kapso.campaign.inbox import open_requests

        return open_requests(campaign)

    @staticmethod
    def inbox_ideas(campaign: StrPath) -> dict[int, str]:
        """Each experiment's idea in one line, by its id."""
        from kapso.campaign.inbox import ideas

        return ideas(campaign)

    @staticmethod
    def reply(campaign: StrPath, request_id: int, note: str = "") -> SolutionResult | None:
        """Answer a request and, if its experiment has no other open, resume the campaign.

        Returns None if it has, or if the campaign needs your script's `iteration_evaluator`.
        """
        from kapso.campaign.inbox import record_reply

        if record_reply(campaign, request_id, note):
            return Kapso().evolve(output_path=campaign, resume=True)
        return None

    @staticmethod
    def status(path: StrPath) -> OperationStatusView:
        """Read a workspace, a status file, or the newest in a folder of either."""
        from kapso.report.status import OperationStatusView

        return OperationStatusView.read(path)
