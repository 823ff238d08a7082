"""The `kapso` command. Each command imports the engine only when it runs."""

import atexit
import gc
import signal
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from kapso.errors import KapsoError

# Each is a module here, with a function of its name or, for a group, an `app`.
COMMANDS = {
    "Campaigns": "init evolve watch steer stop inbox report diff apply compare deploy",
    "Knowledge and lessons": "research index_kg learn_knowledge knowledge learn bank",
    "Your own agent, and this machine": "experiment mcp doctor",
}

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for panel, names in COMMANDS.items():
    for name in names.split():
        module = import_module(f"kapso.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(getattr(module, name))


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"kapso {version('kapso-engine')}")
        raise typer.Exit


@app.callback()
def kapso(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run experiments with coding agents, and get better code with a score you can trust."""


def _tidied(command: Any) -> Any:
    """Remove the `<bool>` that Typer's help would print beside every switch."""
    for parameter in command.params:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _tidied(inner)
    return command


def main() -> None:
    """Run the command. A `KapsoError` becomes one message and an exit status."""
    # Searching the imported modules for garbage, as they load and again at exit, finds none.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A script's background job starts with SIGINT ignored, yet should stop when it is sent one.
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for stop in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
        signal.signal(stop, signal.default_int_handler)
    try:
        _tidied(typer.main.get_command(app))(prog_name="kapso")
    except KapsoError as error:
        from kapso.text import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
