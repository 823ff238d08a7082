"""This module holds what Aider and OpenHands share: both call their model through LiteLLM."""

import os

from kapso.agents.base import AgentSetup
from kapso.agents.programs import google
from kapso.agents.programs.run import Failure
from kapso.agents.programs.runner import ProgramAgent
from kapso.errors import InputError
from kapso.models.providers import (
    HOSTED,
    find_endpoint,
    key_variable,
    ollama_url,
    with_provider,
)
from kapso.models.usage import Usage

_KNOWN_PROVIDERS = (*HOSTED, "ollama")
"""The providers whose addresses and prices Kapso knows. LiteLLM knows many more."""
_LITELLM_NAMES = {"google": "gemini", "ollama": "ollama_chat"}
_KEYS = {
    "anthropic": ("ANTHROPIC_API_", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
    "openai": ("OPENAI_API_", "OPENAI_BASE_URL"),
    "google": ("GEMINI_API_",),
    "bedrock": ("BEDROCK_", "AWS_"),
    "together_ai": ("TOGETHER",),
}
_NO_DOWNLOADS = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it loads .env files.
}


class LiteLLMAgent(ProgramAgent):
    """The base of the adapters whose program can use any provider's model."""

    sign_in_help = "Check the name in --model, and its provider's key, such as OPENAI_API_KEY."

    def __init__(self, setup: AgentSetup) -> None:
        name = with_provider(setup.model_name or _default_model(setup) or "")
        self.provider, _, self.model_name = name.partition(":")
        self.keys = _KEYS.get(self.provider, (f"{self.provider.upper()}_",))
        self.litellm_name = f"{_LITELLM_NAMES.get(self.provider, self.provider)}/{self.model_name}"
        super().__init__(setup)
        if not self.model_name or self.provider == "local":
            raise InputError(
                f"{self.title} needs a model that a server offers. Give --model as provider:name, "
                f"where the provider is {', '.join(_KNOWN_PROVIDERS)} or another of LiteLLM's, "
                "and set its key, such as OPENAI_API_KEY."
            )
        self.litellm_env = _NO_DOWNLOADS | (
            _address(name) if self.provider in _KNOWN_PROVIDERS else {}
        )

    @classmethod
    def signed_in(cls) -> str | None:
        return next((f"with {name}" for name in map(key_variable, HOSTED) if name), None)

    def priced(self) -> bool:
        if self.provider in _KNOWN_PROVIDERS:
            return self._tariff(self.model_name).priced
        return self.has_own_price(self.model_name)

    def usage_of_call(
        self, sent: int, received: int, cost: float, read: int = 0, written: int = 0
    ) -> Usage:
        """Price one model call. LiteLLM's `cost` is 0 where it does not know the price."""
        if self.priced():
            return self.price(self.model_name, sent, received, read, written)
        return Usage(
            model_calls=1, input_tokens=sent, output_tokens=received, cost_usd=cost or None
        )

    def failure(self, message: str, status: int | None) -> Failure:
        """Make a `Failure` of an error that LiteLLM reports."""
        if Failure(message).unreachable:  # LiteLLM makes up a status when nothing answered.
            return Failure(message)
        return (google.failure if self.provider == "google" else Failure)(message, status)


def _default_model(setup: AgentSetup) -> str | None:
    defaults = setup.models.defaults if setup.models else {}
    usable = (name for name in HOSTED if key_variable(name) and name in defaults)
    return next((f"{provider}:{defaults[provider]}" for provider in usable), None)


def _address(name: str) -> dict[str, str]:
    """Return the variables that tell LiteLLM the address and key that Kapso would use."""
    endpoint = find_endpoint(name)
    if endpoint.provider == "ollama":
        return {"OLLAMA_API_BASE": ollama_url()}
    if endpoint.provider == "google":
        own_address = {"GEMINI_API_BASE": f"{endpoint.url.rstrip('/')}/v1beta"}
        return google.key() | (own_address if os.getenv(endpoint.url_variable) else {})
    # Its OpenAI client insists on a key, which a server of one's own may not have.
    return {} if endpoint.key else {endpoint.key_variable: "none"}
