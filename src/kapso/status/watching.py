"""The status watcher prints what `kapso watch` shows, once or until the work is over."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso.status.screen import summary
from kapso.status.view import OperationStatusView, is_collection
from kapso.text import printable

if TYPE_CHECKING:
    from rich.text import Text

REFRESH_SECONDS = 1.0

Line = tuple[str, str, str]
"""A label, a text and the text's style."""
_BLANK: Line = ("", "", "")


@dataclass(frozen=True)
class StatusWatcher:
    """Shows the operations at `place`: a campaign, a status file or a folder of them."""

    place: Path
    tree: bool
    """Whether to add each campaign's tree of experiments."""
    as_json: bool

    def once(self) -> None:
        """Print the current status."""
        views = OperationStatusView.read_all(self.place)
        if self._is_coloured():
            from rich.console import Console

            Console().print(_coloured(self._lines(views)), soft_wrap=True)
        else:
            print(self._text(views, indent=2))

    def follow(self) -> None:
        """Keep showing the status until every operation is over.

        A terminal is redrawn in place. A pipe gets a new screen whenever something has changed.
        """
        if self._is_coloured():
            from rich.live import Live

            with Live(auto_refresh=False) as live:
                for views in self._poll():
                    live.update(_coloured(self._lines(views)), refresh=True)
            return
        shown = None
        for views in self._poll():
            if (current := [_without_clocks(view) for view in views]) != shown:
                print(self._text(views), end="\n" if self.as_json else "\n\n", flush=True)
            shown = current

    def _poll(self) -> Iterator[list[OperationStatusView]]:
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
        values = [view.to_dict() | (_experiments(view) if self.tree else {}) for view in views]
        return json.dumps(values if is_collection(self.place) else values[0], indent=indent)

    def _lines(self, views: list[OperationStatusView]) -> list[Line]:
        """Return a full screen for each unfinished operation, and one line for each other.

        If all are over, the latest gets the full screen.
        """
        in_full = [view for view in views if not view.is_over] or views[:1]
        blocks = [[_line(*row) for row in view.rows()] + self._tree(view) for view in in_full]
        others = [
            _line(*summary(view.status, view.state, str(view.campaign or view.path)))
            for view in views
            if view not in in_full
        ]
        return [line for block in [*blocks, others] if block for line in [_BLANK, *block]][1:]

    def _tree(self, view: OperationStatusView) -> list[Line]:
        if not (self.tree and view.campaign):
            return []
        from kapso.status.outline import lines
        from kapso.workspace.stored import campaign_root, read_journal

        with read_journal(campaign_root(view.campaign)) as journal:
            return [_BLANK, *(("", text, style) for text, style in lines(journal))]


def _line(label: str, text: str, style: str) -> Line:
    return f"{label:<12}", printable(text), style


def _coloured(lines: list[Line]) -> "Text":
    from rich.text import Text

    spans = (span for label, text, style in lines for span in ((label, "dim"), (text, style), "\n"))
    whole = Text.assemble(*spans)
    whole.rstrip()
    return whole


def _experiments(view: OperationStatusView) -> dict[str, Any]:
    from kapso.status.outline import node
    from kapso.workspace.stored import campaign_root, read_journal

    if not view.campaign:
        return {"experiments": []}
    with read_journal(campaign_root(view.campaign)) as journal:
        return {"experiments": [node(journal.history, id_) for id_ in journal.history.experiments]}


def _without_clocks(view: OperationStatusView) -> object:
    """Return the status without the fields that change merely because time passes."""
    clocks: dict[str, Any] = {"heartbeat": True, "budgets": {"minutes"}}
    return view.state, view.status.model_dump(exclude=clocks)
