"""This module defines the command `kapso learn_knowledge`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from kapso.cli.options import AsJson, ConfigFile, Model, Quiet, option
from kapso.cli.output import show
from kapso.errors import InputError


def learn_knowledge(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="A repository's URL or path, a campaign's folder, or a file of "
            "`kapso research --json`.",
            show_default=False,
        ),
    ],
    wiki_dir: Annotated[str, option("--wiki-dir DIR", "Where the pages go.")] = "data/wikis",
    kg_index: Annotated[
        str | None, option("--kg-index FILE", "The index to merge into; made if missing.")
    ] = None,
    skip_merge: Annotated[
        bool, option("--skip-merge", "Write the pages, but neither merge nor index them.")
    ] = False,
    github_org: Annotated[
        str | None, option("--github-org ORG", "Push the pages to a staging repository there.")
    ] = None,
    is_private: Annotated[
        bool | None,
        typer.Option(
            "--private/--public",
            help="Who can see that repository. Private by default.",
            show_default=False,
        ),
    ] = None,
    model: Model = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Turn repositories, campaigns and research findings into wiki pages, and merge them in."""
    from kapso.kapso import Kapso

    result = Kapso(config).learn_knowledge(
        *map(_source, sources),
        wiki_dir=wiki_dir,
        skip_merge=skip_merge,
        kg_index=kg_index,
        github_org=github_org,
        is_private=is_private,
        model=model,
        quiet=quiet,
    )
    show(result.to_dict(), result.explain(), as_json=as_json)
    if result.errors:
        raise typer.Exit(1)


def _source(given: str) -> object:
    """Return the source that a command-line argument names: a repository, campaign or findings."""
    from kapso.campaign.result import SolutionResult
    from kapso.research.findings import ResearchFindings, Source
    from kapso.user_files import read_user_text
    from kapso.workspace.snapshot import is_url
    from kapso.workspace.stored import is_campaign

    if is_url(given):
        return Source.Repo(given)
    path = Path(os.path.expanduser(given))
    if not path.exists():
        raise InputError(f"There is nothing at {given}. Give a URL, a folder or a findings file.")
    if path.is_dir():
        return SolutionResult("", str(path)) if is_campaign(path) else Source.Repo(str(path))
    try:
        return ResearchFindings.from_dict(json.loads(read_user_text(path, "findings file")))
    except (json.JSONDecodeError, RecursionError):
        raise InputError(
            f"{given} is not JSON. Save findings with `kapso research --json`."
        ) from None
