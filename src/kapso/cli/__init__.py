"""The `kapso` command. Each command imports the engine only when it runs."""

import signal
import sys

import typer

from kapso.cli import doctor, evolve, experiment, inbox, mcp
from kapso.errors import KapsoError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(evolve.evolve)
app.command()(inbox.inbox)
app.add_typer(experiment.app, name="experiment")
app.command()(mcp.mcp)
app.command()(doctor.doctor)


@app.callback()
def kapso() -> None:
    """Run experiments with coding agents, and get better code with a score you can trust."""


def main() -> None:
    # A script's background job starts with SIGINT ignored, yet should stop when it is sent one.
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for stop in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
        signal.signal(stop, signal.default_int_handler)
    try:
        app(prog_name="kapso")
    except KapsoError as error:
        from kapso.text import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
