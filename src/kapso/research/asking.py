"""What the parts of one piece of research share: its model, its prompts and its audience."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kapso.agents.model_session import ModelSession
from kapso.errors import AgentFailed
from kapso.text import macros


@dataclass(frozen=True)
class Desk:
    session: ModelSession | None
    say: Callable[[str], None] = lambda line: None
    enter: Callable[[str], None] = lambda phase: None

    async def ask(self, prompt: str) -> str:
        """Empty if the model fails, since research can go on without it."""
        assert self.session
        try:
            return await self.session.ask(prompt)
        except AgentFailed as error:
            self.say(str(error))
            return ""


def prompts() -> Any:
    return macros(__package__, "prompts.md.j2")
