"""Text that is safe and pleasant in a terminal."""

import re

_CONTROLS = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)


def printable(text: str) -> str:
    """Without the characters by which a goal, a log or a summary could drive the terminal."""
    return _CONTROLS.sub("", text)


def one_line(text: str, width: int = 160) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def number(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.6g}" if abs(value) < 1e5 else f"{value:.10g}"


def table(rows: list[tuple[str, str]]) -> str:
    return printable("\n".join(f"{label:<12}{value}" for label, value in rows))
