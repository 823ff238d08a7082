"""A status file, as a person or a program reads it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kapso.errors import InputError
from kapso.journal.status import STATUS_FILE, Gauge, State, Status
from kapso.report.text import number, table
from kapso.text import one_line
from kapso.workspace.layout import STATE_DIR


@dataclass(frozen=True)
class OperationStatusView:
    path: Path
    status: Status
    state: State
    """When it was read: running, stalled, dead, waiting, done or failed."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "OperationStatusView":
        place = Path(path).expanduser()
        if (own := place / STATE_DIR / STATUS_FILE).exists():
            files = [own]
        elif place.is_dir():
            files = [*place.glob("*.json"), *place.glob(f"*/{STATE_DIR}/{STATUS_FILE}")]
        else:
            files = [place]
        views = [view for file in files if (view := cls._from_file(file))]
        if not views:
            raise InputError(f"No status at {path}. Name a campaign's folder or its status file.")
        return max(views, key=lambda view: view.status.heartbeat)

    @classmethod
    def _from_file(cls, file: Path) -> "OperationStatusView | None":
        try:
            status = Status(**json.loads(file.read_bytes()))
        except (OSError, ValueError, TypeError):  # some other JSON file
            return None
        return cls(file, status, status.current_state())

    def to_dict(self) -> dict[str, Any]:
        return self.status.model_dump(mode="json") | {"state": self.state}

    def explain(self) -> str:
        status = self.status
        rows = [("State", f"{self.state} ({status.stopped_reason or status.phase})")]
        rows += [("", status.detail)] if status.detail else []
        rows += [("Goal", one_line(status.goal))]
        rows += [("Objective", status.objective)] if status.objective else []
        rows += [("Best", standing(status)), ("Budgets", gauges(status))]
        rows += [("Working", f"{name}: {doing}") for name, doing in status.workers.items()]
        rows += [("" if index else "Recent", line) for index, line in enumerate(status.recent)]
        return table(rows)


def standing(status: Status) -> str:
    if not status.best_experiment:
        return f"{number(status.baseline_score)} (the baseline)"
    best, baseline = number(status.best_score), number(status.baseline_score)
    return f"{best} (experiment {status.best_experiment}; baseline {baseline})"


def gauges(status: Status) -> str:
    def shown(gauge: Gauge) -> str:
        used = number(None if gauge.used is None else round(gauge.used, 2))
        return used if gauge.limit is None else f"{used}/{number(gauge.limit)}"

    return ", ".join(f"{name} {shown(gauge)}" for name, gauge in status.budgets.items())
