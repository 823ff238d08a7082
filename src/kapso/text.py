"""These helpers put text that others wrote into a prompt or a terminal, where it must stay text."""

import json
import re
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

_GAP = "\n[...]\n"
_TERMINAL_CODE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def fence(text: str, language: str = "") -> str:
    """Return `text` in a Markdown code fence that nothing in it can close."""
    ticks = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    body = text.rstrip("\n")
    return f"{ticks}{language}\n{body}\n{ticks}"


def clip(text: str, limit: int) -> str:
    """Shorten `text` to `limit` characters by cutting out its middle.

    More of the end is kept than of the start, since logs end with what matters.
    """
    if len(text) <= limit:
        return text
    keep = limit - len(_GAP)
    return text[: keep // 3] + _GAP + text[keep // 3 - keep :] if keep > 0 else ""


def one_line(text: str, limit: int = 160) -> str:
    """Return `text` as one printable line of at most `limit` characters."""
    return " ".join(clip(" ".join(printable(text).split()), limit).split())


def printable(text: str) -> str:
    """Remove terminal escape codes and control characters, and make every line end in LF."""
    return _TERMINAL_CODE.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def is_text(text: str) -> bool:
    """Return False for an argument or file name that is not UTF-8, which JSON cannot hold."""
    return not re.search(r"[\ud800-\udfff]", text)


@cache
def macros(package: str, template: str) -> Any:
    """Return the macros of a file in the package's `templates` folder, as functions."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(package),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["fence"] = fence
    return environment.get_template(template).module


def json_object(text: str) -> dict[str, Any]:
    """Return the first JSON object in a model's answer, or an empty one if there is none."""
    answer = text.rpartition("</think>")[2]
    for start in islice(re.finditer(r'\{\s*"', answer), 20):
        with suppress(ValueError, RecursionError):
            found: dict[str, Any] = json.JSONDecoder().raw_decode(answer, start.start())[0]
            return found
    return {}
