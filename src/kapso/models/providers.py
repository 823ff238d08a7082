"""This module finds a model's address and key from its name and the environment."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from kapso.errors import InputError
from kapso.runtime import extras

Api = Literal["anthropic", "google", "responses", "chat"]
"""The protocols that `connection.py` speaks. `chat` is OpenAI's Chat Completions."""


@dataclass(frozen=True)
class HostedProvider:
    """A provider's protocol and usual address, and the variables for its address and key."""

    api: Api
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    model_names: str
    """A pattern for the names that only this provider's models have."""


# Each also needs a default model under `models.defaults` in config.yaml.
HOSTED = {
    "anthropic": HostedProvider(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        "claude-",
    ),
    "openai": HostedProvider(
        "responses",
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        r"gpt-|o\d+(-|$)",
    ),
    "google": HostedProvider(
        "google",
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "gemini-",
    ),
}
PROVIDERS = (*HOSTED, "ollama", "local")
OLLAMA_PORT = 11434


@dataclass(frozen=True)
class Endpoint:
    """Where a model is served, which API it speaks, and the variables that said so."""

    provider: str
    model: str
    api: Api = "chat"
    url: str = ""
    url_variable: str = ""
    key: str = field(default="", repr=False)
    key_variable: str = ""

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model}"

    @property
    def own_hardware(self) -> bool:
        """Whether the model runs on the user's own hardware, and not at a hosted provider."""
        return self.provider not in HOSTED

    @property
    def host(self) -> str:
        """The address without a user or password, for messages."""
        return urlsplit(self.url).netloc.rpartition("@")[2]


def with_provider(name: str) -> str:
    """Return `name` with a provider in front, if only one uses such names, as with gpt-4o-mini."""
    makers = (provider for provider, hosted in HOSTED.items() if re.match(hosted.model_names, name))
    provider = None if ":" in name else next(makers, None)
    return f"{provider}:{name}" if provider else name


def find_endpoint(name: str) -> Endpoint:
    """Return the endpoint of the model `name`, or raise `InputError` if a setting is wrong."""
    provider, _, model = with_provider(name).partition(":")
    if provider not in PROVIDERS or not model.strip():
        raise InputError(
            f"Cannot read the model name {name!r}. Write provider:name, where the provider is one "
            f"of {', '.join(PROVIDERS)}. For another server, use openai:name and OPENAI_BASE_URL."
        )
    if provider == "local":
        extras.require("local", f"The model {name}", *extras.MODULES["local"])
        return Endpoint(provider, model)
    if provider == "ollama":
        key, url = _key("OLLAMA_API_KEY"), f"{ollama_url()}/v1"
        return Endpoint(provider, model, "chat", url, _ollama_variable(), key, "OLLAMA_API_KEY")
    return _hosted(provider, model)


def key_variable(provider: str) -> str | None:
    """Return the name of the variable that holds a hosted provider's key, or None if unset."""
    return next(filter(_variable, HOSTED[provider].key_variables), None)


def ollama_url() -> str:
    """Return Ollama's address. Like Ollama, accept a bare host, with or without a port."""
    address = _variable(_ollama_variable()) or "127.0.0.1"
    if "://" not in address:
        bare = urlsplit(checked_url(f"http://{address}", _ollama_variable()))
        address = f"http://{bare.netloc}{'' if bare.port else f':{OLLAMA_PORT}'}{bare.path}"
    return checked_url(address, _ollama_variable()).rstrip("/").removesuffix("/v1")


def is_own_machine(url: str) -> bool:
    """Return whether `url` names this machine."""
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def _hosted(provider: str, model: str) -> Endpoint:
    service = HOSTED[provider]
    own_url = _variable(service.url_variable)
    url = checked_url(own_url or service.url, service.url_variable)
    variable = key_variable(provider) or service.key_variables[0]
    key = _key(variable)
    # Other servers copy OpenAI's older protocol, and may need no key.
    is_lookalike = service.api == "responses" and url.rstrip("/") != service.url
    api: Api = "chat" if is_lookalike else service.api
    if not (key or is_lookalike):
        raise InputError(f"The model {provider}:{model} needs a key. Set {variable}.")
    return Endpoint(provider, model, api, url, service.url_variable, key, variable)


def _ollama_variable() -> str:
    return "OLLAMA_BASE_URL" if _variable("OLLAMA_BASE_URL") else "OLLAMA_HOST"


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _key(variable: str) -> str:
    key = _variable(variable)
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that no key has. Copy the key again.")
    return key


def checked_url(url: str, variable: str) -> str:
    """Return `url` if it is an HTTP address, or raise an `InputError` that names `variable`."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable():
        raise InputError(f"{variable} is not an address. Write it as http://HOST:PORT/PATH.")
    return url
