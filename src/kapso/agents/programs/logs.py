"""Follows the logs that some programs write in place of reporting their usage."""

from pathlib import Path
from typing import Any

from kapso.agents.programs.run import Run, json_event, read_own


def new_events(path: Path, run: Run) -> list[dict[str, Any]]:
    """The whole lines of JSON that `path` has gained since this run last asked."""
    offsets = run.state.setdefault("offsets", {})
    whole, end, _ = read_own(path, offsets.get(path, 0)).rpartition(b"\n")
    offsets[path] = offsets.get(path, 0) + len(whole + end)
    return [json_event(line.decode(errors="replace")) for line in whole.splitlines()]
