"""Kapso runs experiments with coding agents, for better code with a score you can trust."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kapso.agents.base import CodingAgentFactory, CodingAgentInterface, register_agent
    from kapso.campaign.result import FeedbackResult, SolutionResult
    from kapso.errors import InputError, IterationEvaluationError, KapsoError
    from kapso.evaluation.callback import (
        IterationEvaluationContext,
        IterationEvaluationResult,
        IterationEvaluator,
    )
    from kapso.journal.inbox import Request
    from kapso.kapso import Kapso
    from kapso.report.status import OperationStatusView
    from kapso.search.base import SearchStrategy, SearchStrategyFactory, register_strategy

_HOMES = {
    "CodingAgentFactory": "agents.base",
    "CodingAgentInterface": "agents.base",
    "FeedbackResult": "campaign.result",
    "InputError": "errors",
    "IterationEvaluationContext": "evaluation.callback",
    "IterationEvaluationError": "errors",
    "IterationEvaluationResult": "evaluation.callback",
    "IterationEvaluator": "evaluation.callback",
    "Kapso": "kapso",
    "KapsoError": "errors",
    "OperationStatusView": "report.status",
    "Request": "journal.inbox",
    "SearchStrategy": "search.base",
    "SearchStrategyFactory": "search.base",
    "SolutionResult": "campaign.result",
    "register_agent": "agents.base",
    "register_strategy": "search.base",
}

__all__ = [
    "CodingAgentFactory",
    "CodingAgentInterface",
    "FeedbackResult",
    "InputError",
    "IterationEvaluationContext",
    "IterationEvaluationError",
    "IterationEvaluationResult",
    "IterationEvaluator",
    "Kapso",
    "KapsoError",
    "OperationStatusView",
    "Request",
    "SearchStrategy",
    "SearchStrategyFactory",
    "SolutionResult",
    "register_agent",
    "register_strategy",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'kapso' has no attribute {name!r}")
    return getattr(import_module(f"kapso.{_HOMES[name]}"), name)
