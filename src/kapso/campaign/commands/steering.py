"""This module passes the hints of `kapso steer` to a campaign.

A hint waits in a file, since only the process that holds the campaign's lock may write to the
journal.
"""

import shlex
import time
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from kapso.campaign.commands.stopping import is_running
from kapso.config import load_config
from kapso.errors import InputError
from kapso.files import write_atomically
from kapso.journal.launch import BUDGET_STOPS, AgentChosen, Launch, Outcome
from kapso.journal.records import Hint
from kapso.journal.store import Journal
from kapso.workspace.layout import STATE_DIR

MAX_HINT_CHARACTERS = 4000


def leave_hint(root: Path, text: str) -> Hint:
    """Save a hint for the campaign at `root` to take. Raises `InputError` if empty or too long."""
    text = text.encode(errors="replace").decode().strip()
    if not text:
        raise InputError('The hint is empty. Say what to try, as in "cache the parsed tree".')
    if len(text) > MAX_HINT_CHARACTERS:
        raise InputError(
            f"The hint has over {MAX_HINT_CHARACTERS:,} characters. Shorten it, or pass it as a "
            "file with `kapso evolve --resume --context FILE`."
        )
    hint = Hint(key=f"{time.time_ns()}-{uuid4().hex[:8]}", text=text)
    _hints_folder(root).mkdir(mode=0o700, exist_ok=True)
    write_atomically(_hints_folder(root) / f"{hint.key}.txt", text, durable=True)
    return hint


def take_hints(root: Path, journal: Journal, redact: Callable[[str], str]) -> list[Hint]:
    """Move the waiting hints into the journal, oldest first, and return those that are new."""
    files = sorted(_hints_folder(root).glob("*.txt"))
    # A kill may have come between recording a hint and deleting its file.
    known = {hint.key for hint in journal.history.hints}
    hints = [
        Hint(key=file.stem, text=redact(file.read_text(encoding="utf-8", errors="replace")))
        for file in files
        if file.stem not in known
    ]
    if hints:
        journal.append(*hints)
    for file in files:
        file.unlink(missing_ok=True)
    return hints


def when_hint_is_read(root: Path, journal: Journal) -> str:
    """Return a sentence that tells the user when a new hint will be read, if ever."""
    chosen, outcome = journal.find(AgentChosen), journal.find(Outcome)
    resume = f"`kapso evolve --resume -o {shlex.quote(str(root))}`"
    if chosen and chosen.agent == "tuner" and not _has_agent_besides_tuner(journal.latest(Launch)):
        return "The tuner only searches numbers and cannot read it, so it will change nothing."
    if is_running(root):
        return "It goes into the brief of each experiment that starts from now on."
    if outcome and outcome.stopped_reason == "goal_achieved":
        return "The campaign has met its target, so no agent will read it."
    if outcome and outcome.stopped_reason in BUDGET_STOPS:
        return f"The campaign is over: {outcome.stop_detail}. Give {resume} a larger budget."
    if chosen and chosen.agent == "external":
        return "It goes into the brief of each `kapso experiment start` from now on."
    return f"The campaign is not running. Agents will read it after {resume}."


def _has_agent_besides_tuner(launch: Launch) -> bool:
    others = load_config(launch.config).mode(launch.mode).other_agents
    return any(other.type != "tuner" for other in others)


def _hints_folder(root: Path) -> Path:
    return root / STATE_DIR / "hints"
