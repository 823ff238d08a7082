"""What a campaign needs of its tools, and what it lets them reach. It is handed the toolkit."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from kapso.agents.base import ToolEndpoint
from kapso.config import ToolSettings
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment, Measurement
from kapso.memory.repo_memory import RepoMemory
from kapso.runtime.model import Tool
from kapso.runtime.process import ProcessRunner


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


class Toolkit(Protocol):
    def tools(self, access: ToolAccess) -> Sequence[Tool]: ...

    def serve(self, tools: Sequence[Tool]) -> AbstractAsyncContextManager[ToolEndpoint | None]: ...


OpenToolkit = Callable[[ToolSettings, ProcessRunner], AbstractAsyncContextManager[Toolkit]]
