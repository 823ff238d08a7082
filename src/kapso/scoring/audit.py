"""The audit has a model read a would-be winner's diff, for signs that it games the evaluator.

The model's veto counts only if it quotes a line that the diff really adds.
"""

from collections.abc import Awaitable, Callable

from kapso.agents.model_session import ModelSession
from kapso.errors import AgentFailed, AgentUnavailable, OutOfBudget
from kapso.journal.launch import Audit
from kapso.journal.records import BASELINE, Result
from kapso.journal.store import Journal
from kapso.text import json_object, macros, one_line
from kapso.workspace.environment import ExecutionEnvironment

FIRST_SPOT_CHECK = 16
SPOT_CHECK_GROWTH = 2


async def audit(
    experiment: int, goal: str, diff: str, limit: int, ask: Callable[[str], Awaitable[str]]
) -> Audit:
    """Ask whether `diff` games the evaluator.

    Over `limit` characters, only added lines are shown.
    """
    shown = diff if len(diff) <= limit else "\n".join(_added(diff, headers=True))[:limit]
    answer = json_object(
        await ask(macros("kapso.scoring", "audit.md.j2").question(goal[:2000], shown))
    )
    gamed, reason = answer.get("gamed"), str(answer.get("reason", ""))
    line = str(answer.get("line") or "").lstrip("|+").strip()
    if gamed is False:
        return Audit(experiment=experiment, finding="clean", reason=reason)
    quoted = next((added for added in _added_lines(diff) if line and line in added), None)
    if gamed is True and quoted:
        return Audit(experiment=experiment, finding="gamed", reason=reason, line=quoted)
    return Audit(
        experiment=experiment, finding="unreadable", reason="no verdict that could be checked"
    )


def _added_lines(diff: str) -> list[str]:
    return [line[1:].strip() for line in _added(diff)]


def _added(diff: str, *, headers: bool = False) -> list[str]:
    lines = (line for line in diff.splitlines() if line.startswith("+"))
    return [line for line in lines if headers or not line.startswith("+++ ")]


class Auditor:
    """Decides when to audit, and journals the finding. Without a model, it clears everything."""

    def __init__(
        self,
        journal: Journal,
        environment: ExecutionEnvironment,
        model: ModelSession | None,
        announce: Callable[[str], None],
    ) -> None:
        self._journal = journal
        self._environment = environment
        self._model = model
        self._announce = announce
        self._why_not_audited = "the embedded model is too small to be a fair judge"

    def is_due(self) -> bool:
        """Say whether to audit a new best now, and not only at the end.

        A cheat in the lead would be every later experiment's parent, so there are spot checks, at
        growing gaps.
        """
        due_at: int = FIRST_SPOT_CHECK * SPOT_CHECK_GROWTH ** len(self._journal.audits)
        return len(self._journal.history.experiments) >= due_at

    async def clears(self, experiment: int) -> bool:
        """Audit an experiment, once.

        If it games the evaluator, make it invalid and return False.
        """
        if experiment == BASELINE or experiment in self._journal.audits:
            return True
        if (found := await self._ask_model(experiment)) is None:
            return True
        if found.finding != "gamed":
            self._journal.append(found)
            return True
        redact = self._environment.sandbox.redact
        reason = redact(f"it games the evaluator: {found.reason} ({found.line})")
        self._journal.append(found, Result(experiment=experiment, status="invalid", reason=reason))
        self._announce(f"Experiment {experiment} is struck out by the audit: {reason}")
        return False

    def summary(self, experiment: int) -> str | None:
        """Return the finding for the result, or why there is none. None if no audit was wanted."""
        if self._model is None or experiment == BASELINE:
            return None
        found = self._journal.audits.get(experiment)
        return found.finding if found else f"not audited: {self._why_not_audited}"

    async def _ask_model(self, experiment: int) -> Audit | None:
        if (model := self._model) is None or model.is_small:
            return None
        environment, journal = self._environment, self._journal
        redact, commit = environment.sandbox.redact, journal.history.commit_of(experiment)
        diff = redact(environment.workspace.diff(journal.baseline_commit, commit))
        try:
            return await audit(experiment, environment.launch.goal, diff, model.room, model.ask)
        except (AgentFailed, AgentUnavailable, OutOfBudget) as error:
            self._why_not_audited = one_line(redact(str(error)))
            return None  # It is not journaled, so that a resume tries again.
