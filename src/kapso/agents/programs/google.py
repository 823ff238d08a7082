"""Google's API, whichever program calls it: its key and its limits."""

import os
import re
import time

from kapso.agents.programs.run import Failure
from kapso.models.providers import key_variable

_WAIT = re.compile(r"(?:retry in|reset after) (?:(\d+)h)?(?:(\d+)m)?(?:(\d+)(?:\.\d+)?s)?")


def key() -> dict[str, str]:
    """The user's key, under the one name that the programs look for."""
    name = key_variable("google")
    return {"GEMINI_API_KEY": os.environ[name].strip()} if name else {}


def failure(message: str, status: int | None) -> Failure:
    """Google speaks of billing in every rate limit. Only a quota of nothing will not pass."""
    if status != 429 or re.search(r"limit: 0\b", message):
        return Failure(message, status)
    wait = _WAIT.search(message)
    hours, minutes, seconds = map(int, wait.groups("0")) if wait else (0, 0, 0)
    return Failure(message, status, time.time() + 3600 * hours + 60 * minutes + seconds)
