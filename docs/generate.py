"""This script writes cli.md and config.md from the code: `python docs/generate.py`."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import typer

from kapso.cli import app

NOTICE = "<!-- Written by docs/generate.py. Change the code, and run that. -->"
CLI = """\
# Commands

This page lists every command and its flags, as `kapso COMMAND --help` does.

With `--json`, a command prints one JSON value. Progress goes to stderr. The exit status is 0 when
done, 1 for an error, 2 for bad usage or input, 3 when a target was missed or compared code is
worse, and 4 when an agent waits for you.
"""
CONFIG = """\
# Configuration

These are Kapso's settings and their defaults. To change some, put only those keys in a file, and
pass it as `--config FILE` or `Kapso(config_path)`. An unknown or repeated key is an error. A mode
of your own starts as a copy of `GENERIC`.
"""
CONFIG_LIMITS = """\
## Limits

Config and goal files are UTF-8, of up to a million characters. With its aliases expanded, a YAML
file may have a million characters, 20,000 values and 50 levels. A number may have 100 digits.
"""


def pages() -> dict[str, str]:
    """Return the text of each generated page, by its file name."""
    commands = "\n".join(_sections("kapso", typer.main.get_command(app)))
    settings = files("kapso").joinpath("config.yaml").read_text(encoding="utf-8")
    return {
        "cli.md": f"{NOTICE}\n{CLI}\n{commands}",
        "config.md": f"{NOTICE}\n{CONFIG}\n```yaml\n{settings}```\n\n{CONFIG_LIMITS}",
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
