"""A model session asks single questions of a model, directly or through an agent program."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from kapso.agents.auto import choose_agent
from kapso.agents.base import AgentSetup, CodingAgentFactory, SupportsAsk
from kapso.config import Config
from kapso.errors import AgentFailed, InputError
from kapso.models.client import ModelClient
from kapso.models.usage import Meter
from kapso.runtime.process import ProcessRunner
from kapso.runtime.redaction import engine_secrets
from kapso.runtime.sandbox import Sandbox, Shell
from kapso.workspace.python import active_python

NO_MODEL = "none"
MOST_CHARACTERS = 100_000
ANSWER_SECONDS = 900

Metering = Callable[[float], AbstractAsyncContextManager[Meter]]
"""Opens the meter for one question, and raises `TimeoutError` after that many seconds."""


def metered_by(meter: Meter) -> Metering:
    """Return a `Metering` that charges every question to the same meter."""

    @asynccontextmanager
    async def metering(seconds: float) -> AsyncIterator[Meter]:
        async with asyncio.timeout(seconds):
            yield meter

    return metering


@dataclass(frozen=True)
class ModelSession:
    """A model that answers single questions, each under a meter and a deadline."""

    name: str
    source: ModelClient | SupportsAsk
    empty_shell: Callable[[], AbstractContextManager[Shell]]
    """Opens a shell in an empty folder, where an agent program runs while it answers."""
    redact: Callable[[str], str]
    metering: Metering

    @classmethod
    def standalone(
        cls,
        name: str,
        source: ModelClient | SupportsAsk,
        config: Config,
        runner: ProcessRunner,
        metering: Metering,
    ) -> "ModelSession":
        """Make a session with a sandbox of its own, which holds nothing of any campaign."""
        withheld = engine_secrets(config)
        blank = dict.fromkeys(withheld, "")
        sandbox = Sandbox(runner, config.sandbox, python=active_python(), env=blank)
        sandbox.keep_secret(*withheld.values())

        @contextmanager
        def empty_shell() -> Iterator[Shell]:
            with TemporaryDirectory() as folder:
                yield sandbox.shell(Path(folder))

        return cls(name, source, empty_shell, sandbox.redact, metering)

    @property
    def is_small(self) -> bool:
        """Whether this is the embedded model, which is too weak for many questions."""
        return isinstance(self.source, ModelClient) and self.source.embedded

    @property
    def room(self) -> int:
        """How many characters of material a question can hold."""
        if isinstance(self.source, ModelClient):
            return min(2 * self.source.context_tokens, MOST_CHARACTERS)
        return MOST_CHARACTERS

    async def ask(self, prompt: str) -> str:
        """Return the model's answer. Raises `AgentFailed`, `AgentUnavailable` or `OutOfBudget`."""
        prompt = self.redact(prompt)
        async with self.question() as meter:
            if isinstance(self.source, ModelClient):
                most = 300 if self.is_small else None  # a small model may never stop
                return (await self.source.ask(prompt, meter=meter, max_tokens=most)).text
            with self.empty_shell() as shell:
                return await self.source.answer(prompt, shell, meter)

    @asynccontextmanager
    async def question(self) -> AsyncIterator[Meter]:
        """Yield the meter for one question, and raise `AgentFailed` if it takes too long."""
        try:
            async with self.metering(ANSWER_SECONDS) as meter:
                yield meter
        except TimeoutError:
            raise AgentFailed("The model did not answer in time.") from None


@asynccontextmanager
async def open_model_session(
    agent: str, model: str | None, config: Config, runner: ProcessRunner, meter: Meter
) -> AsyncIterator[ModelSession | None]:
    """Open the named model, or else one that is available. Yield None if there is none.

    The embedded model is too slow to be chosen unless the user names it.
    """
    if model == NO_MODEL:
        yield None
        return
    choice = choose_agent(agent, model, None, config.models, config.agents, embedded=False)
    make_agent = CodingAgentFactory.lookup(choice.agent)
    if hasattr(make_agent, "answer"):
        program = make_agent(AgentSetup(config.agents, model_name=model, models=config.models))
        assert isinstance(program, SupportsAsk)
        yield ModelSession.standalone(choice.agent, program, config, runner, metered_by(meter))
    elif choice.model:
        async with ModelClient(choice.model, config.models, runner) as client:
            yield ModelSession.standalone(choice.model, client, config, runner, metered_by(meter))
    elif agent in ("auto", "builtin"):
        yield None
    else:
        raise InputError(f"The agent {agent} cannot answer questions. Choose another, or a model.")
