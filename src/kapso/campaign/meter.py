"""Puts model calls under the campaign's budget and into its journal."""

from collections.abc import Callable
from dataclasses import dataclass

from kapso.campaign.budget import Budget
from kapso.journal.store import Journal
from kapso.runtime.usage import Usage


@dataclass
class CampaignMeter:
    journal: Journal
    budget: Budget
    tell_user: Callable[[str], None]

    def approve(self) -> None:
        self.budget.approve_model_call()

    def record(self, usage: Usage) -> None:
        self.journal.append(usage)

    def waiting(self, reason: str) -> None:
        self.tell_user(reason)
