"""This module defines the command `kapso apply`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from kapso.cli.options import AsJson, Campaign, option
from kapso.cli.output import show

if TYPE_CHECKING:
    from kapso.campaign.commands.applying import Applied

FILES_NAMED = 8


def apply(
    campaign: Campaign = None,
    repo: Annotated[
        str | None, option("--repo DIR", "Your repository; by default the --initial-repo.")
    ] = None,
    branch: Annotated[str | None, option("-b --branch NAME", "The new branch.")] = None,
    experiment: Annotated[int | None, option("--experiment ID", "By default the winner.")] = None,
    onto: Annotated[
        str | None, option("--onto COMMIT", "The branch's base; by default HEAD.")
    ] = None,
    all_uncommitted: Annotated[
        bool,
        option(
            "--all-uncommitted",
            "Put all work that was uncommitted at the launch on the new branch too.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Put the winner on a new branch of your repository. Your working tree stays as it is."""
    from kapso.campaign.commands import applying
    from kapso.campaign.setup.folder import named_or_latest
    from kapso.runtime.blocking import run_blocking
    from kapso.workspace.patching import Conflict

    work = applying.apply(
        named_or_latest(campaign),
        repo=repo,
        branch=branch,
        experiment=experiment,
        onto=onto,
        all_uncommitted=all_uncommitted,
    )
    try:
        applied = run_blocking(work)
    except Conflict as conflict:
        if as_json:
            show({"branch": None, "conflicts": conflict.files}, "", as_json=True)
        raise
    show(asdict(applied) | {"conflicts": []}, _describe(applied), as_json=as_json)


def _describe(applied: "Applied") -> str:
    from kapso.formatting import table

    what = f"Experiment {applied.experiment}"
    if applied.branch is None:
        return f"{what} is in {applied.repository} already, so no branch was made."
    elsewhere = not Path.cwd().is_relative_to(applied.repository)
    git = shlex.join(["git", *(["-C", applied.repository] if elsewhere else [])])
    branch = shlex.quote(applied.branch)
    lists = [
        ("Files", applied.files, ""),
        ("Carried", applied.carried, ": uncommitted work of yours, in a commit before it"),
        ("Not there", applied.left_behind, ": uncommitted; --all-uncommitted adds them"),
        ("Newer", applied.changed_since, ": changed since the campaign began"),
        ("Artifacts", applied.artifacts, ": written by the evaluation, and not committed"),
    ]
    rows = [(label, _first_few(paths) + note) for label, paths, note in lists if paths]
    first = "commit or stash the carried files, then " if applied.carried else ""
    rows += [("Review", f"{git} show {branch}"), ("Take it", f"{first}{git} merge {branch}")]
    state = "is now on" if applied.created else "was already on"
    headline = f"{what} {state} the branch {applied.branch} of {applied.repository}."
    return "\n\n".join([headline, "\n".join(applied.evidence), table(rows)])


def _first_few(paths: list[str]) -> str:
    more = len(paths) - FILES_NAMED
    return ", ".join(paths[:FILES_NAMED]) + (f" and {more} more" if more > 0 else "")
