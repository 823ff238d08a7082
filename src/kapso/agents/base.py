"""What every agent is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydantic import JsonValue

from kapso.config import AgentSettings
from kapso.evaluation.rules import EditRules
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Measurement
from kapso.memory.brief import Brief
from kapso.runtime.model import Meter, ModelClient
from kapso.runtime.registry import Registry
from kapso.runtime.sandbox import Shell


@dataclass(frozen=True)
class Task:
    """One experiment. The agent edits `worktree`; the engine commits and scores what it leaves."""

    id: int
    parent: int
    worktree: Path
    files: Sequence[str]
    """The parent's files, relative to the worktree."""
    brief: Brief
    rules: EditRules
    objective: Objective | None
    """None while the agent writes the evaluator."""
    history: History
    seed: int
    shell: Shell
    """Runs commands in the worktree, confined."""
    meter: Meter
    """Every model call goes through it, so that it is budgeted and journaled."""
    evaluate: Callable[[], Awaitable[Measurement]]
    """Scores the worktree as it stands. Raises `OutOfBudget` when the agent should wrap up."""
    evaluations: int | None
    """This experiment's share of `max_evaluations`, less the run that scores its result."""
    announce: Callable[[str], None]
    """Says in a few words what the agent is doing, for the status."""


@dataclass(frozen=True)
class Report:
    summary: str
    """The idea, in one line."""
    memo: dict[str, JsonValue] = field(default_factory=dict)
    """Kept with the submission, where later tasks find it in `history`."""


@dataclass(frozen=True)
class AgentSetup:
    """What an agent is made from."""

    settings: AgentSettings
    model: ModelClient | None = None
    command: str | None = None


class CodingAgentInterface(Protocol):
    """Made from an `AgentSetup`; raises `InputError` there if something that it needs is missing.

    One instance serves all workers at once.
    """

    async def run(self, task: Task) -> Report:
        """Change the code. Raises `AgentFailed`, `AgentCrashed` or `AgentUnavailable`."""
        ...


CodingAgentFactory: Registry[CodingAgentInterface] = Registry(
    "agent",
    "kapso.agents",
    {
        "builtin": "kapso.agents.builtin:BuiltinAgent",
        "command": "kapso.agents.command:CommandAgent",
        "tuner": "kapso.agents.tuner:TunerAgent",
    },
)
register_agent = CodingAgentFactory.register
