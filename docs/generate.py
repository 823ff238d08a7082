"""Writes the reference pages from the code: `python docs/generate.py`."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import typer

from kapso.cli import app

NOTICE = "<!-- Written by docs/generate.py. Change the code, and run that. -->"
CLI = """\
# Commands

With `--json`, a command prints one JSON value. Progress goes to stderr. The exit status is 0 when
done, 1 for an error, 2 for bad usage or input, 3 when a target was missed, and 4 when an agent
waits for you.
"""
CONFIG = """\
# Configuration

`--config FILE`, or `Kapso(config_path)`, is laid over these settings key by key, so it holds only
what you change. An unknown or repeated key is an error. A mode of your own starts as a copy of
`GENERIC`.
"""


def pages() -> dict[str, str]:
    commands = "\n".join(_sections("kapso", typer.main.get_command(app)))
    settings = files("kapso").joinpath("config.yaml").read_text(encoding="utf-8")
    return {
        "cli.md": f"{NOTICE}\n{CLI}\n{commands}",
        "config.md": f"{NOTICE}\n{CONFIG}\n```yaml\n{settings}```\n",
    }


def _sections(name: str, command: Any) -> Iterator[str]:
    for word, inner in getattr(command, "commands", {}).items():
        yield from _sections(f"{name} {word}", inner)
    if not hasattr(command, "commands"):
        rows = "".join(_row(each) for each in command.params if not each.hidden)
        table = f"\n| | |\n|---|---|\n{rows}" if rows else ""
        yield f"## {name}\n\n{' '.join(command.help.split())}\n{table}"


def _row(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.strip("_").upper()
    if parameter.param_type_name == "argument":
        usage = value if parameter.required or "[" in value else f"[{value}]"
    else:
        usage = ", ".join([*parameter.opts, *parameter.secondary_opts])
        usage += "" if parameter.is_flag else f" {value}"
    about = [parameter.help or ""]
    about += ["May be repeated."] if parameter.multiple and "repeat" not in about[0] else []
    if parameter.default and not isinstance(parameter.default, bool):
        about += [f"Default: `{parameter.default}`."]
    cells = (f"`{usage}`", " ".join(about).strip())
    return "| {} | {} |\n".format(*(cell.replace("|", "\\|") for cell in cells))


if __name__ == "__main__":
    for page, text in pages().items():
        (Path(__file__).parent / "reference" / page).write_text(text, encoding="utf-8")
