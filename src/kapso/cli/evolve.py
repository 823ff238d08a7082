"""This module defines the command `kapso evolve`. Most flags come from `evolve_options.py`."""

from collections.abc import Mapping
from inspect import Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kapso.cli.output import conclude
from kapso.errors import InputError, KapsoError
from kapso.evolve_options import Option, as_parameter, options_of

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult


def flag(*flags: str, group: str, about: str, metavar: str = "") -> Any:
    """Declare a flag that `--help` lists under `group`."""
    return typer.Option(
        *flags, metavar=metavar or None, help=about, rich_help_panel=group, show_default=False
    )


def evolve(
    *,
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
    maximize: Annotated[
        bool, flag("--maximize", group="Scoring", about="Higher is better.")
    ] = False,
    minimize: Annotated[
        bool, flag("--minimize", group="Scoring", about="Lower is better.")
    ] = False,
    scope: Annotated[
        list[str] | None,
        flag(
            metavar="KEY=VALUE",
            group="What the agent is told",
            about="Serve only the lessons that hold in this scope.",
        ),
    ] = None,
    **arguments: Any,
) -> None:
    """Improve code toward a goal that can be scored."""
    from kapso.status.console import Console
    from kapso.task_file import with_task

    arguments |= {"direction": direction_of(maximize, minimize), "serving_scope": _scope(scope)}
    if task_file and no_task:
        raise InputError("Choose one of --task and --no-task.")
    if not no_task:
        file, arguments = with_task(arguments, task_file)
        if file:
            Console(quiet=arguments["quiet"]).say(f"{'Task file':<12}{file}")
    conclude(_run(**arguments), as_json=as_json)


def declare_flags(command: Any, options: Mapping[str, Option]) -> None:
    """Give a command the signature for Typer to read: its arguments, `options`, its own flags."""
    declared = []
    for name, option in options.items():
        flags = option.flags or ("--" + name.replace("_", "-"),)
        info = flag(*flags, metavar=option.metavar, group=option.group, about=option.help)
        declared.append(as_parameter(name, info))
    *own, _ = signature(command).parameters.values()
    arguments = [each for each in own if each.kind != each.KEYWORD_ONLY]
    command.__signature__ = Signature([*arguments, *declared, *own[len(arguments) :]])


declare_flags(evolve, options_of("cli"))


def direction_of(maximize: bool, minimize: bool) -> str | None:
    """Turn the flags `--maximize` and `--minimize` into the option `direction`."""
    if maximize and minimize:
        raise InputError("Choose one of --maximize and --minimize.")
    return "maximize" if maximize else "minimize" if minimize else None


def _run(
    *,
    goal_file: str | None,
    config: str | None,
    kg_index: str | None,
    bank: str | None,
    context: list[str] | None,
    **arguments: Any,
) -> "SolutionResult":
    from kapso.kapso import Kapso
    from kapso.user_files import read_user_text

    if goal_file:
        if arguments["goal"]:
            raise InputError("Give the goal once: with --goal or with --goal-file.")
        arguments["goal"] = read_user_text(goal_file, "goal file")
    texts = [read_user_text(path, "context file") for path in context or ()]
    try:
        return Kapso(config, kg_index, bank).evolve(context=texts, **arguments)
    except KeyboardInterrupt:
        raise KapsoError(
            "Interrupted before the baseline was measured. Go on with --resume."
        ) from None


def _scope(pairs: list[str] | None) -> dict[str, str] | None:
    scope = {}
    for pair in pairs or ():
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value or key in scope:
            raise InputError(f"Cannot read --scope {pair}. Give each key once, as in gpu=H100.")
        scope[key] = value
    return scope or None
