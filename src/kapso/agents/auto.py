"""This module chooses the agent and the model when the user has not named them."""

from dataclasses import dataclass
from typing import Any

from kapso.agents.programs.claude_code import ClaudeCodeAgent
from kapso.agents.programs.codex import CodexAgent
from kapso.config import AgentSettings, ModelSettings, load_config
from kapso.errors import InputError
from kapso.models import providers
from kapso.runtime import extras

OLLAMA_SECONDS = 1.0
HOW_TO_GET_A_MODEL = (
    "pass --model, set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, or start Ollama"
)


@dataclass(frozen=True)
class DetectedAgent:
    """The agent and model that will be used, and the reason to give the user."""

    agent: str
    model: str | None
    why: str


def choose_agent(
    agent: str,
    model: str | None,
    command: str | None,
    settings: ModelSettings,
    agents: AgentSettings | None = None,
    *,
    embedded: bool = True,
) -> DetectedAgent:
    """Return the agent and model that the user named, or else the first that is available.

    The order is: a signed-in program, a provider's key, Ollama, the embedded model, the tuner. With
    `embedded` off the last two are skipped, so `builtin` may come back without a model. Raises
    `InputError` if `builtin` was asked for and no model can be had.
    """
    if agent == "auto" and command:
        return DetectedAgent("command", model, "an agent command was given")
    if agent == "auto" and model:
        return DetectedAgent("builtin", model, "a model was given")
    if model or agent not in ("auto", "builtin"):
        return DetectedAgent(agent, model, "as asked")
    program = _signed_in_program(agents or load_config().agents) if agent == "auto" else None
    if choice := program or _available_model(settings):
        return choice
    if not embedded:
        return DetectedAgent("builtin", None, "no model was found")
    local = settings.defaults["local"]
    if not (obstacle := _why_no_embedded_model(local)):
        why = "no key or Ollama model was found, and the embedded runtime is installed"
        return DetectedAgent("builtin", f"local:{local}", why)
    if agent == "builtin":
        raise InputError(f"The builtin agent needs a model: {HOW_TO_GET_A_MODEL}. {obstacle}")
    how = f"sign in to Claude Code or Codex, {HOW_TO_GET_A_MODEL}"
    return DetectedAgent("tuner", None, f"no model was found; to use one, {how}. {obstacle}")


def _signed_in_program(agents: AgentSettings) -> DetectedAgent | None:
    for program in (ClaudeCodeAgent, CodexAgent):
        if program.locate(agents) and program.has_own_sign_in():
            why = f"{program.title} is signed in; it will run {program.signed_in()}"
            return DetectedAgent(program.name, None, why)
    return None


def _available_model(settings: ModelSettings) -> DetectedAgent | None:
    """Return the builtin agent with a provider's default model if a key is set, or Ollama's."""
    defaults = settings.defaults
    for provider in providers.HOSTED:
        if variable := providers.key_variable(provider):
            return DetectedAgent(
                "builtin", f"{provider}:{defaults[provider]}", f"{variable} is set"
            )
    if installed := ollama_models():
        coders = [name for name in installed if "code" in name]
        name = defaults.get("ollama") or (coders or installed)[0]
        return DetectedAgent("builtin", f"ollama:{name}", "no key is set and Ollama is running")
    return None


def _why_no_embedded_model(local: str) -> str | None:
    """Return why the embedded model `local` cannot be used, or None if it can."""
    if not extras.installed(*extras.MODULES["local"]):
        return extras.lacking("local", "The embedded model")
    from kapso.models.embedded.weights import check_obtainable

    try:
        check_obtainable(local)
    except InputError as error:
        return f"The embedded model is out of reach: {error}"
    return None


def ollama_models() -> list[str]:
    """Return the chat models that a running Ollama has installed locally, newest first."""
    import httpx2

    url = providers.ollama_url()
    proxied = not providers.is_own_machine(url)
    try:
        listing = httpx2.get(f"{url}/api/tags", timeout=OLLAMA_SECONDS, trust_env=proxied).json()
        return [
            model["name"]
            for model in listing["models"]
            if "remote_host" not in model and not _only_embeds(model)
        ]
    except (httpx2.HTTPError, ValueError, KeyError, TypeError):  # Nothing there, or not Ollama.
        return []


def _only_embeds(model: dict[str, Any]) -> bool:
    return "embed" in model["name"] or "bert" in model.get("details", {}).get("family", "")
