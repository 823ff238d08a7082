"""This module defines the command `kapso knowledge`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kapso.cli.options import AsJson, ConfigFile, Quiet, option
from kapso.cli.output import show
from kapso.errors import InputError

if TYPE_CHECKING:
    from kapso.knowledge.base import KnowledgeHit
    from kapso.knowledge.knowledge_base import KnowledgeBase

app = typer.Typer(no_args_is_help=True, help="Search an index, and read its pages.")

Index = Annotated[Path, option("--kg-index --index FILE", "Made by index_kg.")]


@app.command()
def search(
    query: Annotated[list[str], typer.Argument(metavar="QUERY", show_default=False)],
    kg_index: Index,
    top_k: Annotated[int, option("-k --top-k N", "How many pages.")] = 10,
    page_types: Annotated[
        list[str] | None, option("--type TYPE", "Only these; repeatable.")
    ] = None,
    domains: Annotated[list[str] | None, option("--domain NAME", "Only these; repeatable.")] = None,
    rerank: Annotated[
        bool | None, option("--rerank/--no-rerank", "Read the best hits again.")
    ] = None,
    search_type: Annotated[
        str | None, option("--search-type NAME", "By default, what the index was made for.")
    ] = None,
    config: ConfigFile = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """List the pages that best answer QUERY."""
    with _open_index(kg_index, config, quiet, search_type) as knowledge:
        hits = knowledge.search(
            " ".join(query), top_k, page_types=page_types, domains=domains, rerank=rerank
        )
    text = "\n".join(map(_describe, hits)) or "No page matches."
    show([hit.to_dict() for hit in hits], text, as_json=as_json)


@app.command("show")
def show_page(
    page_id: Annotated[str, typer.Argument(metavar="ID", show_default=False)],
    kg_index: Index,
    config: ConfigFile = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Print one page."""
    with _open_index(kg_index, config, quiet) as knowledge:
        page = knowledge.page(page_id)
    if page is None:
        raise InputError(f"{kg_index} has no page {page_id}. `kapso knowledge search` lists ids.")
    show(page.to_dict(), page.render().rstrip(), as_json=as_json)


def _open_index(
    index: Path, config: str | None, quiet: bool, search_type: str | None = None
) -> "KnowledgeBase":
    from kapso.config import load_config_file
    from kapso.knowledge.knowledge_base import KnowledgeBase, to_stderr

    settings = load_config_file(config)
    say = (lambda line: None) if quiet else to_stderr
    return KnowledgeBase(
        Path(os.path.expanduser(index)), settings, search_type=search_type, say=say
    )


def _describe(hit: "KnowledgeHit") -> str:
    from kapso.text import one_line

    name = hit.id if hit.id.endswith(hit.title) else f"{hit.id} ({hit.title})"
    return f"{hit.score:.2f}  {one_line(name, 500)}\n      {one_line(hit.overview, 320)}"
