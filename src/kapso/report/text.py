"""Numbers and tables for the terminal."""

from kapso.text import printable


def number(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.6g}" if abs(value) < 1e5 else f"{value:.10g}"


def table(rows: list[tuple[str, str]]) -> str:
    return printable("\n".join(f"{label:<12}{value}" for label, value in rows))
