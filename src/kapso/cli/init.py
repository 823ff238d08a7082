"""This module defines the command `kapso init`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kapso.cli.evolve import direction_of
from kapso.cli.options import AsJson, option
from kapso.cli.output import show

if TYPE_CHECKING:
    from kapso.init.scaffold import Scaffold


def init(
    folder: Annotated[str, typer.Argument(help="The repository.")] = ".",
    goal: Annotated[str | None, option("-g --goal TEXT", "What to achieve.")] = None,
    command: Annotated[
        str | None, option("--command CMD", "What to time. By default a benchmark, or the tests.")
    ] = None,
    test_command: Annotated[
        str | None,
        option("--test-command CMD", 'What must pass. By default found; "" for nothing.'),
    ] = None,
    metric: Annotated[
        str | None, option("--metric NAME", "Score by this metric that --command prints.")
    ] = None,
    maximize: Annotated[bool, option("--maximize", "Higher is better.")] = False,
    minimize: Annotated[bool, option("--minimize", "Lower is better.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a first evaluator and kapso.yaml, so that a bare `kapso evolve` works here."""
    from kapso.init.scaffold import InitOptions, scaffold
    from kapso.runtime.blocking import run_blocking

    command, test_command = (text and text.strip() for text in (command, test_command))
    options = InitOptions(goal, command, test_command, metric, direction_of(maximize, minimize))
    made = run_blocking(scaffold(folder, options))
    show(asdict(made), _describe(made), as_json=as_json)


def _describe(made: "Scaffold") -> str:
    from kapso.formatting import table

    task, scored = made.task, made.command or made.test_command
    change_folder = "" if Path.cwd() == Path(made.folder) else f"cd {shlex.quote(made.folder)} && "
    rows = [
        ("Wrote", ", ".join(made.written)),
        ("Goal", task["goal"]),
        ("Must pass", made.test_command),
        ("Score", f"{task['metric']} of {scored}" if scored else f"from your {made.evaluator}"),
        *(("Also found", command) for command in made.other_commands[:5]),
        ("Protected", ", ".join(["the evaluator", "existing tests", *task.get("protect", ())])),
        *(("Note", caution) for caution in made.cautions),
        ("Try it", change_folder + made.evaluator),
        ("Then", change_folder + "kapso evolve"),
    ]
    return table([(label, text) for label, text in rows if text])
