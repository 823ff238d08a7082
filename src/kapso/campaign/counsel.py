"""The model that a campaign itself consults: to read a goal, to audit and to judge."""

from dataclasses import dataclass

from kapso.agents.base import Adviser
from kapso.campaign.budget import Budget
from kapso.campaign.meter import CampaignMeter
from kapso.campaign.site import Site
from kapso.errors import AgentFailed
from kapso.runtime.model import ModelClient

ANSWER_SECONDS = 900
MOST_CHARACTERS = 100_000


@dataclass(frozen=True)
class Counsel:
    site: Site
    budget: Budget
    source: ModelClient | Adviser

    @property
    def is_small(self) -> bool:
        return isinstance(self.source, ModelClient) and self.source.embedded

    @property
    def room(self) -> int:
        """How many characters of code a question can hold."""
        if isinstance(self.source, ModelClient):
            return min(2 * self.source.context_tokens, MOST_CHARACTERS)
        return MOST_CHARACTERS

    async def ask(self, prompt: str) -> str:
        """Raises `AgentFailed`, `AgentUnavailable` or `OutOfBudget`."""
        site, prompt = self.site, self.site.sandbox.redact(prompt)
        meter = CampaignMeter(site.journal, self.budget, site.progress.notice)
        try:
            async with meter.limit(ANSWER_SECONDS, self.budget.seconds_left()):
                if isinstance(self.source, ModelClient):
                    most = 300 if self.is_small else None  # a small model may never stop
                    return (await self.source.ask(prompt, meter=meter, max_tokens=most)).text
                with site.empty_shell() as shell:
                    return await self.source.answer(prompt, shell, meter)
        except TimeoutError:
            raise AgentFailed("The model did not answer in time.") from None
