"""A model reads a diff for gaming. Its veto counts only if it points at a line that is there."""

from collections.abc import Awaitable, Callable

from kapso.agents.model_session import ModelSession
from kapso.campaign.context import CampaignContext
from kapso.errors import AgentFailed, AgentUnavailable, OutOfBudget
from kapso.journal.launch import Audit
from kapso.journal.records import BASELINE, Result
from kapso.text import json_object, macros, one_line


async def audit(
    experiment: int, goal: str, diff: str, limit: int, ask: Callable[[str], Awaitable[str]]
) -> Audit:
    """A diff of more than `limit` characters is cut down to its added lines."""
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


FIRST_SPOT_CHECK = 16
SPOT_CHECK_GROWTH = 2


class Auditor:
    """Without a model, it clears everything."""

    def __init__(self, context: CampaignContext, counsel: ModelSession | None) -> None:
        self._counsel = counsel
        self.is_on = counsel is not None and not counsel.is_small
        self._obstacle = "the embedded model is too small to be a fair judge"
        self._context = context
        self._audits = context.journal.audits

    def is_due(self) -> bool:
        """A cheat in the lead would be every later experiment's parent, so look at growing gaps."""
        due_at = FIRST_SPOT_CHECK * SPOT_CHECK_GROWTH ** len(self._audits)
        return self.is_on and len(self._context.history.experiments) >= due_at

    async def clears(self, experiment: int) -> bool:
        """False if the experiment games the evaluator; it is then invalid."""
        if experiment == BASELINE or experiment in self._audits:
            return True
        finding = await self._ask_model(experiment)
        if finding is None:
            return True
        if finding.finding != "gamed":
            self._context.journal.append(finding)
            return True
        reason = self._context.sandbox.redact(
            f"it games the evaluator: {finding.reason} ({finding.line})"
        )
        self._context.journal.append(
            finding, Result(experiment=experiment, status="invalid", reason=reason)
        )
        self._context.progress.event(
            f"Experiment {experiment} is struck out by the audit: {reason}"
        )
        return False

    def standing(self, experiment: int) -> str | None:
        if self._counsel is None or experiment == BASELINE:
            return None
        found = self._audits.get(experiment)
        return found.finding if found else f"not audited: {self._obstacle}"

    async def _ask_model(self, experiment: int) -> Audit | None:
        if (counsel := self._counsel) is None or not self.is_on:
            return None
        goal, diff = self._context.launch.goal, self._diff(experiment)
        try:
            return await audit(experiment, goal, diff, counsel.room, counsel.ask)
        except (AgentFailed, AgentUnavailable, OutOfBudget) as error:
            self._obstacle = one_line(self._context.sandbox.redact(str(error)))
            return None  # not on record, so that a resume tries again

    def _diff(self, experiment: int) -> str:
        context = self._context
        diff = context.workspace.diff(
            context.baseline, context.history.submissions[experiment].commit
        )
        return context.sandbox.redact(diff)
