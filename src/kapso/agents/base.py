"""An agent takes a `Task`, edits the files in its worktree, and returns a `Report`.

The engine then commits and scores what the agent left; an agent never reports its own score. This
module defines that interface, and the registry in which agents are found by name.
"""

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
    """One experiment's work.

    The agent edits `worktree`; the engine commits and scores the result.
    """

    id: int
    """The number of this experiment."""
    parent: int
    """The experiment whose code is in the worktree at the start. The baseline is 0."""
    worktree: Path
    files: Sequence[str]
    """The parent's files, relative to the worktree."""
    brief: Brief
    """What the agent is told. `brief.render()` gives the prompt."""
    rules: EditRules
    """Which files the agent may change."""
    objective: Objective | None
    """None while the agent writes the evaluator."""
    history: History
    """Every experiment so far, with its submission and its result."""
    seed: int
    """The seed for the agent's random choices and model calls in this experiment."""
    shell: Shell
    """Runs commands in the worktree, inside the sandbox."""
    meter: Meter
    """Every model call goes through it, so that it is budgeted and journaled."""
    evaluate: Callable[[], Awaitable[Measurement]]
    """Scores the worktree as it stands. Raises `OutOfBudget` when the agent should wrap up."""
    evaluations: int | None
    """How often the agent may call `evaluate`, or None if it has no share of its own.

    This is the experiment's share of `max_evaluations`, less the run that scores its result.
    """
    announce: Callable[[str], None]
    """Shows in the status what the agent is doing. Give it a few words."""
    tools: Sequence[Tool] = ()
    """The campaign's tools for this experiment, `evaluate` among them."""
    serve_tools: Callable[[], AbstractAsyncContextManager[ToolEndpoint | None]] = nullcontext
    """A context manager that offers `tools` over MCP while it is open. With none, it gives None."""
    transcribe: Callable[[str], None] = lambda line: None
    """Appends a line to the experiment's transcript, without secrets."""
    dollars: float | None = None
    """This experiment's share of what is left of the cost budget."""
    tune: Sequence[str] = ()
    """Globs over the names of the constants that the tuner may change without a declaration."""


@dataclass(frozen=True)
class Report:
    """What an agent says about its work. The work itself is in the worktree."""

    summary: str
    """The idea, in one line."""
    memo: dict[str, JsonValue] = field(default_factory=dict)
    """Data of the agent's own. It is stored with the submission, for later tasks' `history`."""
    text: str = ""
    """The agent's last message, whole. Claims about the repository and notes are read from it."""
    used: tuple[str, ...] = ()
    """The ids of the brief's references that the agent applied, if `text` does not name them."""


@dataclass(frozen=True)
class AgentSetup:
    """The settings and the model that an agent is constructed with."""

    settings: AgentSettings
    model: ModelClient | None = None
    """The client for the model that the user named, for an agent that calls it through Kapso."""
    command: str | None = None
    """The shell command of the `command` agent."""
    model_name: str | None = None
    """The model's name, for an outside program, which calls the model itself."""
    models: ModelSettings | None = None
    """The config's default models and prices."""
    cost_budget: bool = False
    """Whether the campaign has a cost budget.

    If so, an agent that cannot price its work refuses.
    """


class CodingAgentInterface(Protocol):
    """The interface of every agent.

    An agent is constructed with an `AgentSetup`, and raises `InputError` then if something that it
    needs is missing. One instance serves all workers at once.
    """

    async def run(self, task: Task) -> Report:
        """Change the code in `task.worktree`, and report the idea.

        Raise `AgentFailed` to fail this experiment, `AgentCrashed` if the agent's own program
        broke, or `AgentUnavailable` to stop the campaign because only the user can help.
        """
        ...


@runtime_checkable
class SupportsAsk(Protocol):
    """An agent that brings its own model, which can then also audit and judge."""

    async def answer(self, prompt: str, shell: Shell, meter: Meter) -> str:
        """Reply to `prompt`, working in the empty worktree of `shell`. It raises as `run` does."""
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
        "builtin": "kapso.agents.builtin.builtin_agent:BuiltinAgent",
        "command": "kapso.agents.command:CommandAgent",
        "tuner": "kapso.agents.tuner.tuner_agent:TunerAgent",
    },
)
register_agent = CodingAgentFactory.register
