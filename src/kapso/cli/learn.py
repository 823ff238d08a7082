"""This module defines the command `kapso learn`."""

from typing import Annotated

import typer

from kapso.cli.options import AsJson, BankFolder, ConfigFile, Model, Quiet, option
from kapso.cli.output import show
from kapso.errors import KapsoError


def learn(
    campaign: Annotated[str, typer.Argument(help="A campaign's folder, or a trajectory's id.")],
    trajectory_id: Annotated[
        str | None, option("--trajectory-id ID", "Store it under this id.")
    ] = None,
    learner_version: Annotated[
        str | None, option("--learner-version NAME", "The version of the card-writing prompts.")
    ] = None,
    exam: Annotated[
        bool, option("--exam/--no-exam", "Grade the bank against the campaign first.")
    ] = True,
    push: Annotated[
        bool | None,
        typer.Option(help="Push the bank. By default, if it has an origin.", show_default=False),
    ] = None,
    model: Model = None,
    bank: BankFolder = None,
    config: ConfigFile = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Mine a finished campaign into the lesson bank."""
    from kapso.kapso import Kapso

    lesson = Kapso(config, bank=bank).learn(
        campaign,
        trajectory_id=trajectory_id,
        learner_version=learner_version,
        exam=exam,
        push=push,
        model=model,
        quiet=quiet,
    )
    show(lesson.to_dict(), lesson.explain(), as_json=as_json)
    if not lesson.admitted:
        raise KapsoError(f"The lesson was not admitted. {lesson.problems[0]}")
    if push and lesson.push_error:
        raise KapsoError(lesson.push_error)
