"""This module decides which failed model requests to repeat, and explains the others."""

import re

from pydantic_ai import exceptions as api

from kapso.errors import AgentCrashed, AgentUnavailable, KapsoError
from kapso.models.exceptions import PromptTooLong, RuntimeGone, ToolsUnsupported
from kapso.models.providers import Endpoint

TRIES_AT_A_SILENT_ADDRESS = 3
# A plain 500 may be an outage, or something in this request that will always break the server.
SECONDS_OF_INTERNAL_ERRORS = 600
MESSAGE_LENGTH = 400

# Servers that imitate OpenAI have no common codes for these, only words.
TOO_LONG = re.compile(
    r"context (size|length|window)|maximum model length|prompt is too long|request too large"
    r"|input token count",
    re.IGNORECASE,
)
STATED_LIMIT = re.compile(
    r"(?:context (?:size|length|window)|model length|allowed|limit|tokens >)\D{0,12}(\d{3,8})\b",
    re.IGNORECASE,
)
# Google words a model that is not in the account's plan as a rate limit, with a time to retry.
NO_QUOTA = re.compile(r"Quota exceeded for .{0,200}limit: 0\b")
_USUAL_STATUS = {
    api.ModelRateLimitError: 429,
    api.ModelServerError: 500,
    api.ModelUnavailableError: 503,
}
NO_TOOLS = re.compile(
    r"--jinja|--enable-auto-tool-choice"
    r"|(not support|unsupported|no endpoints|unknown|unrecognized).{0,40}\b(tools?|function.call)"
    r"|\b(tools?|tool_choice|function.call\w*)\b.{0,60}(not (supported|enabled)|unsupported)",
    re.IGNORECASE,
)


def worth_waiting(
    error: api.ModelAPIError, endpoint: Endpoint, reached: bool, failures: int, seconds: float
) -> bool:
    """Return whether to try again, after `failures` attempts that took `seconds` in all.

    `reached` says that the server has answered before, so its address is right.
    """
    if endpoint.provider == "local" or _out_of_quota(error):
        return False
    if isinstance(error, api.ModelConnectionError):
        return reached or failures < TRIES_AT_A_SILENT_ADDRESS
    if _too_long(error) or NO_TOOLS.search(_server_message(error, endpoint)):
        return False
    status = status_of(error)
    if status == 500:
        return seconds < SECONDS_OF_INTERNAL_ERRORS
    return status in (408, 409, 429) or status > 501


def status_of(error: api.AgentRunError) -> int:
    """Return the HTTP status of a failure, or 0 if nothing answered.

    A failure inside a successful reply has only a kind, so it gets that kind's usual status.
    """
    usual = (status for kind, status in _USUAL_STATUS.items() if isinstance(error, kind))
    return getattr(error, "status_code", 0) or next(usual, 0)


def explain(error: api.AgentRunError, endpoint: Endpoint, with_tools: bool = False) -> KapsoError:
    """Return the Kapso error for a lasting failure, with a message that names any remedy."""
    words = _server_message(error, endpoint)
    name = endpoint.name
    if with_tools and NO_TOOLS.search(words):
        return ToolsUnsupported(f"{name} cannot call tools: {words}")
    if remedy := _remedy(error, endpoint):
        return AgentUnavailable(f"{name} is unavailable ({words}). {remedy}")
    if isinstance(error, api.ModelConnectionError):
        return RuntimeGone(f"The runtime of {name} died. Check that the model fits in memory.")
    if _too_long(error):
        limit = STATED_LIMIT.search(words)
        message = f"The prompt is too long for {name}: {words}"
        return PromptTooLong(message, int(limit[1]) if limit else None)
    return AgentCrashed(f"The request to {name} failed: {words}")


def _remedy(error: api.AgentRunError, endpoint: Endpoint) -> str | None:
    """Return what the user must do about the failure, or None if it is not theirs to mend."""
    if endpoint.provider == "local":
        return None
    address = f"Check the address, {endpoint.host} ({endpoint.url_variable})"
    match error:
        case api.ModelAuthenticationError():
            return f"Set {endpoint.key_variable} to a key that may use this model."
        case _ if _out_of_quota(error):
            return "The account's quota or credit is used up. Add to it, or choose another model."
        case api.ModelNotFoundError() if endpoint.provider == "ollama":
            return f"Run: ollama pull {endpoint.model}"
        case api.ModelNotFoundError():
            return f"{address}, and the model's name."
        case api.ModelConnectionError():
            return f"{address}, the network, and that the server is running."
    return None


def _out_of_quota(error: api.AgentRunError) -> bool:
    said = NO_QUOTA.search(str(getattr(error, "body", "")))
    return isinstance(error, api.ModelQuotaExceededError) or bool(said)


def _too_long(error: api.AgentRunError) -> bool:
    said = TOO_LONG.search(str(getattr(error, "body", "")))
    too_big = status_of(error) == 413
    return isinstance(error, api.ModelContextWindowExceededError) or too_big or bool(said)


def _server_message(error: api.AgentRunError, endpoint: Endpoint) -> str:
    """Return the server's own message, on one line and without the key, which some servers echo."""
    detail = error.body if isinstance(error, api.ModelHTTPError) else None
    while isinstance(detail, dict) and (inner := detail.get("error") or detail.get("message")):
        detail = inner
    text = str(detail or error.message)
    if isinstance(error, api.ModelHTTPError):
        text = f"HTTP {error.status_code}: {text}"
    if len(endpoint.key) >= 8:  # A shorter one is a placeholder, and would match ordinary words.
        text = text.replace(endpoint.key, "[key]")
    printable = "".join(char if char.isprintable() else " " for char in text[:MESSAGE_LENGTH])
    return " ".join(printable.split()).rstrip(".")
