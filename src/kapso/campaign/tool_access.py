"""These types connect a campaign to `kapso.tools`, which it does not import."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from kapso.agents.base import ToolEndpoint
from kapso.agents.model_session import ModelSession
from kapso.brief.provider import ContextProvider
from kapso.brief.repo_memory import RepoMemory
from kapso.config import Config, ToolSettings
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment, Measurement, ReferenceKind
from kapso.models.tool import Tool
from kapso.runtime.process import ProcessRunner


@dataclass(frozen=True)
class ResearchAccess:
    """What the research tools need."""

    config: Config
    session: ModelSession | None


@dataclass(frozen=True)
class ToolAccess:
    """One experiment's view of its campaign. Holdout runs are in `history`, and not for agents."""

    experiment: Experiment
    history: History
    objective: Objective
    evaluate: Callable[[], Awaitable[Measurement]]
    diff: Callable[[int], str]
    """A submitted experiment's change to its parent."""
    repo_memory: Callable[[], RepoMemory]
    """As inherited from the parent."""
    leave_note: Callable[[str], None]
    request_from_user: Callable[[str, str, str, str, str], int]
    """Takes key, hit, tried, fix and next_steps, and returns the request's id."""
    redact: Callable[[str], str]
    providers: Mapping[ReferenceKind, ContextProvider] = field(default_factory=dict)
    opened: Callable[[ReferenceKind, str, str], None] = lambda kind, id_, title: None
    """Records that the agent read a card or a page."""
    research: ResearchAccess | None = None
    """None when the campaign is off the network."""


class Toolkit(Protocol):
    """The tools of a campaign."""

    def tools(self, access: ToolAccess) -> Sequence[Tool]:
        """Return the tools for one experiment."""
        ...

    def serve(self, tools: Sequence[Tool]) -> AbstractAsyncContextManager[ToolEndpoint | None]:
        """Offer `tools` over MCP, for an agent program."""
        ...


OpenToolkit = Callable[[ToolSettings, ProcessRunner], AbstractAsyncContextManager[Toolkit]]
