"""This module finds and reads status files, for `kapso watch` and `Kapso.status`."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kapso.errors import InputError
from kapso.formatting import table
from kapso.journal.status import STATUS_FILE, STATUS_VERSION, State, Status
from kapso.status.screen import Row, screen
from kapso.workspace.layout import STATE_DIR

MAX_STATUS_BYTES = 16 * 2**20


@dataclass(frozen=True)
class OperationStatusView:
    """The status of one operation, at the moment when its file was read."""

    path: Path
    status: Status
    state: State
    """One of running, stalled, dead, waiting, done and failed."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "OperationStatusView":
        """Read a campaign's status or a status file. In a folder of them, read the newest."""
        return cls.read_all(path)[0]

    @classmethod
    def read_all(cls, path: str | os.PathLike[str]) -> list["OperationStatusView"]:
        """Read every status at `path`, the newest first. Raises `InputError` if there is none."""
        if views := cls.find([Path(path)]):
            return views
        raise InputError(f"No status at {path}. Name a campaign's folder or its status file.")

    @classmethod
    def find(cls, places: Iterable[Path]) -> list["OperationStatusView"]:
        """Return every operation in `places`, the most recently updated first."""
        files = (
            file for place in places for file in _status_files(Path(os.path.expanduser(place)))
        )
        found = ((file, _read_status(file)) for file in files)
        views = [cls(file, status, status.current_state()) for file, status in found if status]
        return sorted(views, key=lambda view: -view.status.heartbeat)

    @property
    def campaign(self) -> Path | None:
        """The campaign's folder. Other operations have none."""
        folder = self.path.parent
        folder = folder if folder.name == STATE_DIR else folder.resolve()
        return folder.parent if folder.name == STATE_DIR else None

    @property
    def is_over(self) -> bool:
        """Whether there is nothing more to watch.

        A campaign that an external agent drives is waiting between its commands, but is not over.
        """
        if self.state == "waiting":
            return self.status.stopped_reason is not None
        return self.state not in ("running", "stalled")

    def to_dict(self) -> dict[str, Any]:
        """Return the status as JSON data, as `kapso watch --json` prints it."""
        return self.status.model_dump(mode="json") | {"state": self.state, "path": str(self.path)}

    def rows(self) -> list[Row]:
        """Return the rows of the screen of `kapso watch`."""
        return screen(self.status, self.state, self.campaign)

    def explain(self) -> str:
        """Return the screen of `kapso watch` as plain text."""
        return table([(row.label, row.text) for row in self.rows()])


def is_collection(place: Path) -> bool:
    """Tell whether `place` is a folder of operations, and not one campaign or status file."""
    return os.path.isdir(place) and not os.path.exists(place / STATE_DIR / STATUS_FILE)


def _status_files(place: Path) -> list[Path]:
    if is_collection(place):
        return [*place.glob("*.json"), *place.glob(f"*/{STATE_DIR}/{STATUS_FILE}")]
    return [place / STATE_DIR / STATUS_FILE if os.path.isdir(place) else place]


def _read_status(file: Path) -> Status | None:
    """Return the status in `file`, or None if it is some other kind of file."""
    try:
        if not file.is_file() or file.stat().st_size > MAX_STATUS_BYTES:
            return None
        fields = json.loads(data) if b'"heartbeat"' in (data := file.read_bytes()) else {}
        if "pid" not in fields or fields.get("version", 0) <= STATUS_VERSION:
            return Status(**fields)
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return None
    raise InputError(f"{file} was written by a newer Kapso. Upgrade Kapso to read it.")
