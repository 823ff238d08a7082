"""What `kapso watch` shows, once or again and again."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso.errors import InputError
from kapso.status.screen import summary
from kapso.status.view import OperationStatusView, is_collection
from kapso.text import printable
from kapso.workspace.layout import RUNS_FOLDER

if TYPE_CHECKING:
    from rich.text import Text

REFRESH_SECONDS = 1.0

Line = tuple[str, str, str]
"""A label, a text and the text's style."""


def newest(config_file: str | None) -> Path:
    """The status file of the latest operation that was started from here, or without a folder."""
    from kapso.config import load_config, read_config

    config = load_config(read_config(config_file) if config_file else {})
    if views := OperationStatusView.find([Path(), Path(RUNS_FOLDER), Path(config.status_dir)]):
        return views[0].path
    raise InputError(
        f"Nothing to watch here, in ./{RUNS_FOLDER} or in {config.status_dir}. "
        "Name a campaign's folder."
    )


@dataclass(frozen=True)
class StatusWatcher:
    place: Path
    tree: bool
    as_json: bool

    def once(self) -> None:
        views = OperationStatusView.read_all(self.place)
        if self._is_coloured():
            from rich.console import Console

            Console().print(_coloured(self._lines(views)), soft_wrap=True)
        else:
            print(self._text(views, indent=2))

    def follow(self) -> None:
        """Until every operation is over. A pipe gets a new screen whenever there is news."""
        if self._is_coloured():
            self._redraw()
            return
        shown = None
        for views in self._readings():
            if (news := [_news(view) for view in views]) != shown:
                print(self._text(views), end="\n" if self.as_json else "\n\n", flush=True)
            shown = news

    def _redraw(self) -> None:
        from rich.live import Live

        with Live(auto_refresh=False) as live:
            for views in self._readings():
                live.update(_coloured(self._lines(views)), refresh=True)

    def _readings(self) -> Iterator[list[OperationStatusView]]:
        while True:
            yield (views := OperationStatusView.read_all(self.place))
            if all(view.is_over for view in views):
                return
            time.sleep(REFRESH_SECONDS)

    def _is_coloured(self) -> bool:
        return sys.stdout.isatty() and not self.as_json

    def _text(self, views: list[OperationStatusView], indent: int | None = None) -> str:
        if not self.as_json:
            return "\n".join(label + text for label, text, _ in self._lines(views))
        values = [view.to_dict() | (_nodes(view) if self.tree else {}) for view in views]
        return json.dumps(values if is_collection(self.place) else values[0], indent=indent)

    def _lines(self, views: list[OperationStatusView]) -> list[Line]:
        """A screen for each operation that goes on, or for the latest; a line for each other."""
        in_full = [view for view in views if not view.is_over] or views[:1]
        blocks = [[_line(*row) for row in view.rows()] + self._tree(view) for view in in_full]
        others = [
            _line(*summary(view.status, view.state, str(view.campaign or view.path)))
            for view in views
            if view not in in_full
        ]
        return [line for block in [*blocks, others] if block for line in [("", "", ""), *block]][1:]

    def _tree(self, view: OperationStatusView) -> list[Line]:
        if not (self.tree and view.campaign):
            return []
        from kapso.status.outline import lines
        from kapso.workspace.stored import campaign_root, read_journal

        with read_journal(campaign_root(view.campaign)) as journal:
            return [("", "", ""), *(("", text, style) for text, style in lines(journal))]


def _line(label: str, text: str, style: str) -> Line:
    return f"{label:<12}", printable(text), style


def _coloured(lines: list[Line]) -> "Text":
    from rich.text import Text

    spans = (span for label, text, style in lines for span in ((label, "dim"), (text, style), "\n"))
    whole = Text.assemble(*spans)
    whole.rstrip()
    return whole


def _nodes(view: OperationStatusView) -> dict[str, Any]:
    from kapso.status.outline import node
    from kapso.workspace.stored import campaign_root, read_journal

    if not view.campaign:
        return {"experiments": []}
    with read_journal(campaign_root(view.campaign)) as journal:
        return {"experiments": [node(journal.history, id_) for id_ in journal.history.experiments]}


def _news(view: OperationStatusView) -> object:
    """All but the clocks."""
    clocks: dict[str, Any] = {"heartbeat": True, "budgets": {"minutes"}}
    return view.state, view.status.model_dump(exclude=clocks)
