"""What every agent is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from pydantic import JsonValue

from kapso.brief.brief import Brief
from kapso.config import AgentSettings, ModelSettings
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Measurement
from kapso.models.client import ModelClient
from kapso.models.tool import Tool
from kapso.models.usage import Meter
from kapso.runtime.registry import Registry
from kapso.runtime.sandbox import Shell
from kapso.workspace.edit_rules import EditRules


@dataclass(frozen=True)
class ToolEndpoint:
    """An MCP server on loopback, over streamable HTTP, for one agent's run."""

    url: str
    token: str
    """Sent as `Authorization: Bearer`. It must stay out of command lines."""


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
    tools: Sequence[Tool] = ()
    """The campaign's tools for this experiment, `evaluate` among them."""
    serve_tools: Callable[[], AbstractAsyncContextManager[ToolEndpoint | None]] = nullcontext
    """Offers `tools` over MCP while it is open. Gives None when there are none."""
    transcribe: Callable[[str], None] = lambda line: None
    """Appends a line to the experiment's transcript, without secrets."""
    dollars: float | None = None
    """This experiment's share of what is left of the cost budget."""
    tune: Sequence[str] = ()
    """Globs over the names of the constants that the tuner may change without a declaration."""


@dataclass(frozen=True)
class Report:
    summary: str
    """The idea, in one line."""
    memo: dict[str, JsonValue] = field(default_factory=dict)
    """Kept with the submission, where later tasks find it in `history`."""
    text: str = ""
    """The agent's last message, whole. Claims about the repository and notes are read from it."""
    used: tuple[str, ...] = ()
    """The ids of the brief's references that it applied, unless `text` names them."""


@dataclass(frozen=True)
class AgentSetup:
    """What an agent is made from."""

    settings: AgentSettings
    model: ModelClient | None = None
    command: str | None = None
    model_name: str | None = None
    """For an outside program, which names and calls its model itself."""
    models: ModelSettings | None = None
    cost_budget: bool = False
    """The campaign has one, so an agent that cannot price its work must refuse."""


class CodingAgentInterface(Protocol):
    """Made from an `AgentSetup`; raises `InputError` there if something that it needs is missing.

    One instance serves all workers at once.
    """

    async def run(self, task: Task) -> Report:
        """Change the code. Raises `AgentFailed`, `AgentCrashed` or `AgentUnavailable`."""
        ...


@runtime_checkable
class SupportsAsk(Protocol):
    """An agent that brings its own model, which can then also audit and judge."""

    async def answer(self, prompt: str, shell: Shell, meter: Meter) -> str:
        """Reply to `prompt` from an empty worktree. Raises as `run` does."""
        ...


CodingAgentFactory: Registry[CodingAgentInterface] = Registry(
    "agent",
    "kapso.agents",
    {
        "aider": "kapso.agents.programs.aider:AiderAgent",
        "claude_code": "kapso.agents.programs.claude_code:ClaudeCodeAgent",
        "codex": "kapso.agents.programs.codex:CodexAgent",
        "gemini": "kapso.agents.programs.gemini:GeminiAgent",
        "openhands": "kapso.agents.programs.openhands:OpenHandsAgent",
        "builtin": "kapso.agents.builtin:BuiltinAgent",
        "command": "kapso.agents.command:CommandAgent",
        "tuner": "kapso.agents.tuner:TunerAgent",
    },
)
register_agent = CodingAgentFactory.register
