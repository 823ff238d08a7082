"""This module finds a model's prices and context size, in the user's config or in genai-prices."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from kapso.config import ModelOverride, ModelSettings
from kapso.errors import InputError
from kapso.models.providers import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import AbstractUsage, PriceCalculation, Usage
    from pydantic_ai.usage import RequestUsage

HOSTED_CONTEXT = 128_000
OWN_SERVER_CONTEXT = 32_768
EMBEDDED_CONTEXT = 8192
OLLAMA_CONTEXT = 4096
OPEN_WEIGHTS = ("gpt-oss", "gemma")


class Pricing:
    """The prices and the context size of one model. Nothing here uses the network."""

    def __init__(self, endpoint: Endpoint, settings: ModelSettings | None) -> None:
        from genai_prices import Usage

        known = settings.overrides if settings else {}
        override = known.get(endpoint.name) or known.get(endpoint.model, ModelOverride())
        if (override.input_price is None) != (override.output_price is None):
            raise InputError(
                f"models.overrides has one price for {endpoint.name}. "
                "Give both input_price and output_price."
            )
        self._endpoint = endpoint
        self.override = override
        self._free = endpoint.own_hardware and not _in_ollama_cloud(endpoint)
        listing = self._look_up(Usage())
        self.priced = self._free or override.input_price is not None or listing is not None
        listed_context = listing.model.context_window if listing else None
        self.context_tokens = override.context_tokens or listed_context or _usual_context(endpoint)

    def cost(self, usage: "RequestUsage | Usage") -> float | None:
        """Return the cost in dollars, or None if the price or the number of tokens is unknown."""
        read, written = self.override.input_price, self.override.output_price
        if read == written == 0 or (read is None and self._free):
            return 0.0
        if not (usage.input_tokens or usage.output_tokens):
            return None
        if read is not None and written is not None:
            return (float(usage.input_tokens) * read + float(usage.output_tokens) * written) / 1e6
        listing = self._look_up(usage)
        return float(listing.total_price) if listing else None

    def _look_up(self, usage: "AbstractUsage") -> "PriceCalculation | None":
        """Return the listed price at this address if it is a known one, or else the maker's.

        A closed model at an unknown address is its maker's, behind a gateway. A model with open
        weights could cost anything there.
        """
        from genai_prices import calc_price

        endpoint = self._endpoint
        if endpoint.own_hardware:
            return None
        with suppress(LookupError):
            return calc_price(usage, endpoint.model, provider_api_url=endpoint.url)
        if not any(family in endpoint.model.lower() for family in OPEN_WEIGHTS):
            with suppress(LookupError):
                return calc_price(usage, endpoint.model, provider_id=endpoint.provider)
        return None


def _in_ollama_cloud(endpoint: Endpoint) -> bool:
    hosted = endpoint.model.endswith((":cloud", "-cloud")) or endpoint.host == "ollama.com"
    return endpoint.provider == "ollama" and hosted


def _usual_context(endpoint: Endpoint) -> int:
    """Return the context size to assume for a model that is not listed."""
    if endpoint.provider == "local":
        return EMBEDDED_CONTEXT
    if endpoint.provider == "ollama" and not _in_ollama_cloud(endpoint):
        # Ollama cuts a longer prompt short without a word, so assume its smallest default.
        length = os.environ.get("OLLAMA_CONTEXT_LENGTH", "").strip()
        return (length.isdecimal() and int(length)) or OLLAMA_CONTEXT
    return OWN_SERVER_CONTEXT if endpoint.api == "chat" else HOSTED_CONTEXT
