"""Kapso runs experiments with coding agents, for better code with a score you can trust."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kapso.agents.base import AgentSetup as AgentSetup
    from kapso.agents.base import CodingAgentFactory as CodingAgentFactory
    from kapso.agents.base import CodingAgentInterface as CodingAgentInterface
    from kapso.agents.base import Report as Report
    from kapso.agents.base import Task as Task
    from kapso.agents.base import register_agent as register_agent
    from kapso.brief.brief import ContextManager as ContextManager
    from kapso.brief.repo_memory import RepoMemory as RepoMemory
    from kapso.campaign.compare.comparing import compare as compare
    from kapso.campaign.compare.findings import CompareResult as CompareResult
    from kapso.campaign.result import FeedbackResult as FeedbackResult
    from kapso.campaign.result import SolutionResult as SolutionResult
    from kapso.deployment.base import DeployConfig as DeployConfig
    from kapso.deployment.base import DeploymentFactory as DeploymentFactory
    from kapso.deployment.base import DeployStrategy as DeployStrategy
    from kapso.deployment.base import register_deployment as register_deployment
    from kapso.deployment.software import Software as Software
    from kapso.errors import AgentFailed as AgentFailed
    from kapso.errors import AgentUnavailable as AgentUnavailable
    from kapso.errors import InputError as InputError
    from kapso.errors import IterationEvaluationError as IterationEvaluationError
    from kapso.errors import KapsoError as KapsoError
    from kapso.handlers import GenericProblemHandler as GenericProblemHandler
    from kapso.handlers import ProblemHandler as ProblemHandler
    from kapso.journal.records import Request as Request
    from kapso.kapso import Kapso as Kapso
    from kapso.knowledge.base import KnowledgeHit as KnowledgeHit
    from kapso.knowledge.base import KnowledgeSearch as KnowledgeSearch
    from kapso.knowledge.base import KnowledgeSearchFactory as KnowledgeSearchFactory
    from kapso.knowledge.base import Query as Query
    from kapso.knowledge.base import register_knowledge_search as register_knowledge_search
    from kapso.knowledge.ingest.pipeline_result import MergeResult as MergeResult
    from kapso.knowledge.ingest.pipeline_result import PipelineResult as PipelineResult
    from kapso.knowledge.pages import WikiPage as WikiPage
    from kapso.lessons.lesson_result import LessonResult as LessonResult
    from kapso.lessons.lesson_result import MemoryStatus as MemoryStatus
    from kapso.orchestrator import OrchestratorAgent as OrchestratorAgent
    from kapso.research.findings import ResearchDepth as ResearchDepth
    from kapso.research.findings import ResearchFindings as ResearchFindings
    from kapso.research.findings import ResearchMode as ResearchMode
    from kapso.research.findings import Source as Source
    from kapso.scoring.callback import IterationEvaluationContext as IterationEvaluationContext
    from kapso.scoring.callback import IterationEvaluationResult as IterationEvaluationResult
    from kapso.scoring.callback import IterationEvaluator as IterationEvaluator
    from kapso.scoring.judge import FeedbackGenerator as FeedbackGenerator
    from kapso.search.base import Proposal as Proposal
    from kapso.search.base import SearchStrategy as SearchStrategy
    from kapso.search.base import SearchStrategyFactory as SearchStrategyFactory
    from kapso.search.base import Situation as Situation
    from kapso.search.base import register_strategy as register_strategy
    from kapso.status.view import OperationStatusView as OperationStatusView
    from kapso.workspace.repository import ExperimentWorkspace as ExperimentWorkspace
    from kapso.workspace.session import ExperimentSession as ExperimentSession

_NAMES_BY_MODULE = {
    "agents.base": "AgentSetup CodingAgentFactory CodingAgentInterface Report Task register_agent",
    "campaign.compare.findings": "CompareResult",
    "campaign.compare.comparing": "compare",
    "campaign.result": "FeedbackResult SolutionResult",
    "deployment.base": "DeployConfig DeployStrategy DeploymentFactory register_deployment",
    "deployment.software": "Software",
    "errors": "AgentFailed AgentUnavailable InputError IterationEvaluationError KapsoError",
    "scoring.callback": ("IterationEvaluationContext IterationEvaluationResult IterationEvaluator"),
    "scoring.judge": "FeedbackGenerator",
    "handlers": "GenericProblemHandler ProblemHandler",
    "journal.records": "Request",
    "kapso": "Kapso",
    "knowledge.base": (
        "KnowledgeHit KnowledgeSearch KnowledgeSearchFactory Query register_knowledge_search"
    ),
    "knowledge.ingest.pipeline_result": "MergeResult PipelineResult",
    "knowledge.pages": "WikiPage",
    "lessons.lesson_result": "LessonResult MemoryStatus",
    "brief.brief": "ContextManager",
    "brief.repo_memory": "RepoMemory",
    "orchestrator": "OrchestratorAgent",
    "status.view": "OperationStatusView",
    "research.findings": "ResearchDepth ResearchFindings ResearchMode Source",
    "search.base": "Proposal SearchStrategy SearchStrategyFactory Situation register_strategy",
    "workspace.repository": "ExperimentWorkspace",
    "workspace.session": "ExperimentSession",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'kapso' has no attribute {name!r}")
    return getattr(import_module(f"kapso.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
