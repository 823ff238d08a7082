"""When a would-be winner is audited, and what a veto does."""

import asyncio

from kapso.campaign.budget import Budget
from kapso.campaign.meter import CampaignMeter
from kapso.campaign.site import Site
from kapso.errors import AgentFailed, AgentUnavailable, OutOfBudget
from kapso.evaluation.audit import adds, audit
from kapso.journal.launch import Audit
from kapso.journal.records import BASELINE, Result
from kapso.runtime.model import ModelClient

EXPERIMENTS_PER_SPOT_CHECK = 6
AUDIT_SECONDS = 300


class Auditor:
    """Without a model, it clears everything."""

    def __init__(self, site: Site, budget: Budget, model: ModelClient | None) -> None:
        self.model = model
        self._site = site
        self._budget = budget
        self._audits = site.journal.audits

    async def spot_check(self) -> None:
        """A cheat in the lead would be every later experiment's parent, so look now and then."""
        history = self._site.history
        due = len(self._audits) < len(history.experiments) // EXPERIMENTS_PER_SPOT_CHECK
        if due or self._known_offence(history.best):
            await self.clears(history.best)

    async def clears(self, experiment: int) -> bool:
        """False if the experiment games the evaluator; it is then invalid."""
        if experiment == BASELINE or experiment in self._audits:
            return True
        finding = self._known_offence(experiment) or await self._ask_model(experiment)
        if finding is None:
            return True
        if finding.finding != "gamed":
            self._site.journal.append(finding)
            return True
        reason = self._site.sandbox.redact(
            f"it games the evaluator: {finding.reason} ({finding.line})"
        )
        self._site.journal.append(
            finding, Result(experiment=experiment, status="invalid", reason=reason)
        )
        self._site.progress.event(f"Experiment {experiment} is struck out by the audit: {reason}")
        return False

    def _known_offence(self, experiment: int) -> Audit | None:
        offences = [found for found in self._audits.values() if found.finding == "gamed"]
        repeated = (found for found in offences if adds(self._diff(experiment), found.line))
        return next(
            (found.model_copy(update={"experiment": experiment}) for found in repeated), None
        )

    async def _ask_model(self, experiment: int) -> Audit | None:
        if (model := self.model) is None:
            return None
        meter = CampaignMeter(self._site.journal, self._budget, self._site.progress.notice)

        async def ask(prompt: str) -> str:
            async with asyncio.timeout(min(AUDIT_SECONDS, self._budget.seconds_left())):
                return (await model.ask(prompt, meter=meter)).text

        limit = min(2 * model.context_tokens, 100_000)
        try:
            return await audit(
                experiment, self._site.launch.goal, self._diff(experiment), limit, ask
            )
        except (AgentFailed, AgentUnavailable, OutOfBudget, TimeoutError):
            return None  # not on record, so that a resume tries again

    def _diff(self, experiment: int) -> str:
        site = self._site
        diff = site.workspace.diff(site.baseline, site.history.submissions[experiment].commit)
        return site.sandbox.redact(diff)
