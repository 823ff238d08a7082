"""This module prints a command's result, and chooses the status that it exits with."""

import json
from typing import TYPE_CHECKING

import typer

from kapso.errors import KapsoError

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult

TARGET_MISSED = 3
HEAD_IS_WORSE = 3
WAITING_FOR_USER = 4


def show(value: object, text: str, *, as_json: bool) -> None:
    """Print `value` as JSON if that was asked for, and otherwise print `text`."""
    from kapso.text import printable

    print(json.dumps(value, indent=2) if as_json else printable(text))


def conclude(result: "SolutionResult", *, as_json: bool) -> None:
    """Print a campaign's result. Then raise, if the exit status should not be 0."""
    from kapso.journal.launch import ERROR_STOPS

    show(result.to_dict(), f"\n{result.summary()}", as_json=as_json)
    metadata = result.metadata
    if metadata["stopped_reason"] in ERROR_STOPS:
        raise KapsoError(metadata["stop_detail"])
    if metadata["stopped_reason"] == "waiting_for_user":
        raise typer.Exit(WAITING_FOR_USER)
    if metadata["stopped_reason"] and metadata["target"] is not None and not result.succeeded:
        raise typer.Exit(TARGET_MISSED)
