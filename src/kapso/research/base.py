"""This module holds what the parts of research share, and says which ways to search are available.

It must stay cheap to import, since every campaign asks whether it can offer research tools.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from kapso.agents.model_session import ModelSession
from kapso.config import ResearchSettings, with_variables
from kapso.errors import AgentFailed, InputError
from kapso.models.client import ModelClient
from kapso.models.providers import checked_url
from kapso.runtime.extras import install_command, installed, require
from kapso.text import macros

SearchMethod = Literal["searxng", "provider", "agent", "keyless"]

_SETTING = "research.searxng_url"
_REMEDIES: dict[SearchMethod, str] = {
    "searxng": "set SEARXNG_URL or research.searxng_url to a SearXNG server",
    "provider": "pass --model with a model of Anthropic, OpenAI (at its own address) or Google",
    "agent": "sign in to Claude Code or Codex",
    "keyless": f"run {install_command('research')} in Kapso's source folder",
}


@dataclass(frozen=True)
class ResearchContext:
    """The model that plans and writes, if any, and the callbacks that show progress."""

    session: ModelSession | None
    say: Callable[[str], None] = lambda line: None
    enter: Callable[[str], None] = lambda phase: None

    async def ask(self, prompt: str) -> str:
        """Return the answer, or "" if the model fails, since research can go on without it."""
        assert self.session
        try:
            return await self.session.ask(prompt)
        except AgentFailed as error:
            self.say(str(error))
            return ""


def prompts() -> Any:
    """Return the research prompts, as functions that return text."""
    return macros(__package__, "prompts.md.j2")


def require_extra() -> None:
    """Raise `InputError` unless the packages of the `research` extra are installed."""
    require("research", "Research", "trafilatura")


def search_methods(settings: ResearchSettings, session: ModelSession | None) -> list[SearchMethod]:
    """Return the available ways to search, in the order in which to try them.

    Raises `InputError` if there is none.
    """
    require_extra()
    source = session.source if session else None
    own = getattr(source, "searches_web", False)
    available: dict[SearchMethod, bool] = {
        "searxng": settings.search in ("auto", "searxng") and bool(searxng_url(settings)),
        "provider": own and isinstance(source, ModelClient),
        "agent": own and not isinstance(source, ModelClient),
        "keyless": installed("ddgs"),
    }
    allowed = [method for method in available if settings.search in ("auto", method)]
    if methods := [method for method in allowed if available[method]]:
        # Whoever runs their own server may not want their questions to go anywhere else.
        return methods[:1] if "searxng" in methods else methods
    remedies = "; or ".join(_REMEDIES[method] for method in allowed)
    raise InputError(
        f"There is no way to search (research.search is {settings.search}), and Kapso does not "
        f"answer from memory. To search, {remedies}."
    )


def searxng_url(settings: ResearchSettings) -> str:
    """Return the address of the user's SearXNG server, or "" if none is set."""
    if settings.searxng_url:
        return checked_url(with_variables(settings.searxng_url, _SETTING).strip(), _SETTING)
    address = os.environ.get("SEARXNG_URL", "").strip()
    return address and checked_url(address, "SEARXNG_URL")
