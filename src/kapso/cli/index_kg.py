"""This module defines the command `kapso index_kg`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

from kapso.cli.options import AsJson, ConfigFile, Quiet, option
from kapso.cli.output import show


def index_kg(
    wiki_dir: Annotated[
        Path | None, option("--wiki-dir DIR", "Wiki pages or Markdown notes.")
    ] = None,
    data_path: Annotated[Path | None, option("--data-path FILE", "A JSON graph.")] = None,
    save_to: Annotated[Path | None, option("-o --save-to FILE", "The .index to write.")] = None,
    search_type: Annotated[
        str | None, option("--search-type NAME", "kg_graph_search or kg_llm_navigation.")
    ] = None,
    force: Annotated[bool, option("--force", "Clear this index first.")] = False,
    config: ConfigFile = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Index a folder of pages or a JSON graph, and print the index's path."""
    from kapso.config import load_config_file
    from kapso.knowledge import indexing
    from kapso.operation import operate

    def absolute(path: Path | None) -> Path | None:
        return path and Path(os.path.expanduser(path)).resolve()

    work = partial(
        indexing.index_kg,
        wiki_dir=absolute(wiki_dir),
        data_path=absolute(data_path),
        save_to=absolute(save_to),
        search_type=search_type,
        force=force,
    )
    report = operate(
        "index_kg", str(wiki_dir or data_path), load_config_file(config), work, quiet=quiet
    )
    show(report.to_dict(), report.path, as_json=as_json)
