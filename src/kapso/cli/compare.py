"""This module defines the command `kapso compare`. Most flags come from `compare_options.py`."""

from typing import Annotated, Any

import typer

from kapso.cli.evolve import declare_flags, direction_of, flag
from kapso.cli.output import HEAD_IS_WORSE, show
from kapso.compare_options import COMPARE_OPTIONS
from kapso.errors import InputError, KapsoError


def compare(
    base: Annotated[
        str, typer.Argument(metavar="BASE", help="The git revision to compare with, such as main.")
    ],
    head: Annotated[
        str | None,
        typer.Argument(
            metavar="[HEAD]",
            help="The revision to judge; by default the working tree.",
            show_default=False,
        ),
    ] = None,
    *,
    repo: Annotated[
        str | None,
        flag(
            "--repo",
            "--initial-repo",
            metavar="DIR",
            group="Task",
            about="The project; by default the nearest folder with a kapso.yaml or a .git.",
        ),
    ] = None,
    task_file: Annotated[
        str | None,
        flag(
            "--task", metavar="FILE", group="Task", about="Options in YAML; by default kapso.yaml."
        ),
    ] = None,
    no_task: Annotated[bool, flag("--no-task", group="Task", about="Read no kapso.yaml.")] = False,
    as_json: Annotated[
        bool, flag("--json", group="Task", about="Print the result as JSON.")
    ] = False,
    quiet: Annotated[bool, flag("-q", "--quiet", group="Task", about="Print no progress.")] = False,
    harness: Annotated[
        list[str] | None,
        flag(
            metavar="GLOB",
            group="Scoring",
            about="Further files of the benchmark, of which both sides get the same version.",
        ),
    ] = None,
    maximize: Annotated[
        bool, flag("--maximize", group="Scoring", about="Higher is better.")
    ] = False,
    minimize: Annotated[
        bool, flag("--minimize", group="Scoring", about="Lower is better.")
    ] = False,
    **options: Any,
) -> None:
    """Say whether one git revision is better than another, in a table for a pull request."""
    from kapso.campaign.compare import comparing

    if task_file and no_task:
        raise InputError("Choose one of --task and --no-task.")
    try:
        result = comparing.compare(
            base,
            head,
            repo=repo,
            harness=harness or (),
            task=task_file or not no_task,
            quiet=quiet,
            direction=direction_of(maximize, minimize),
            **options,
        )
    except KeyboardInterrupt:
        raise KapsoError("Interrupted, so there is no verdict.") from None
    show(result.to_dict(), result.markdown(), as_json=as_json)
    if not result.passed:
        raise typer.Exit(HEAD_IS_WORSE)


declare_flags(
    compare,
    {name: option for name, option in COMPARE_OPTIONS.items() if "cli" in option.interfaces},
)
