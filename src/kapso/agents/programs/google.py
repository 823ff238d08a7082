"""This module reads the key and the rate limits of Google's API, whichever program calls it."""

import os
import re
import time

from kapso.agents.programs.run import Failure
from kapso.models.providers import key_variable

_WAIT = re.compile(r"(?:retry in|reset after) (?:(\d+)h)?(?:(\d+)m)?(?:(\d+)(?:\.\d+)?s)?")


def key() -> dict[str, str]:
    """Return the user's key as the one environment variable that the programs look for."""
    name = key_variable("google")
    return {"GEMINI_API_KEY": os.environ[name].strip()} if name else {}


def failure(message: str, status: int | None) -> Failure:
    """Make a `Failure` of an error from Google's API, with the time at which a limit resets.

    Google mentions billing in every rate limit, but only a quota of zero will not pass by waiting.
    """
    if status != 429 or re.search(r"limit: 0\b", message):
        return Failure(message, status)
    wait = _WAIT.search(message)
    hours, minutes, seconds = map(int, wait.groups("0")) if wait else (0, 0, 0)
    return Failure(message, status, time.time() + 3600 * hours + 60 * minutes + seconds)
