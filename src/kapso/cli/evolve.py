"""This module defines the command `kapso evolve`. Most flags come from `evolve_options.py`."""

from inspect import Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kapso.cli.output import conclude
from kapso.errors import InputError, KapsoError
from kapso.evolve_options import as_parameter, options_of

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult


def _flag(*flags: str, group: str, about: str, metavar: str = "") -> Any:
    return typer.Option(
        *flags, metavar=metavar or None, help=about, rich_help_panel=group, show_default=False
    )


def evolve(
    *,
    task_file: Annotated[
        str | None,
        _flag(
            "--task", metavar="FILE", group="Task", about="Options in YAML; by default kapso.yaml."
        ),
    ] = None,
    no_task: Annotated[bool, _flag("--no-task", group="Task", about="Read no kapso.yaml.")] = False,
    as_json: Annotated[
        bool, _flag("--json", group="Task", about="Print the result as JSON.")
    ] = False,
    maximize: Annotated[
        bool, _flag("--maximize", group="Scoring", about="Higher is better.")
    ] = False,
    minimize: Annotated[
        bool, _flag("--minimize", group="Scoring", about="Lower is better.")
    ] = False,
    scope: Annotated[
        list[str] | None,
        _flag(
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


def _with_declared_flags() -> Signature:
    """Return the signature for Typer to read: the declared options, then its own."""
    declared = []
    for name, option in options_of("cli").items():
        flags = option.flags or ("--" + name.replace("_", "-"),)
        flag = _flag(*flags, metavar=option.metavar, group=option.group, about=option.help)
        declared.append(as_parameter(name, flag))
    *own, _ = signature(evolve).parameters.values()
    return Signature([*declared, *own])


evolve.__signature__ = _with_declared_flags()  # type: ignore[attr-defined]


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
