"""A run is one piece of work for a program: what it is given, and what its output has told."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from kapso.agents.base import ToolEndpoint
from kapso.models.usage import Meter, Usage
from kapso.text import one_line

SERVER = "kapso"
"""The name under which programs know the campaign's MCP server."""
TOKEN_VARIABLE = "KAPSO_TOOLS_TOKEN"
"""Holds the bearer token of `Run.tools` in the program's environment."""

_MOST_BYTES = 1 << 26
_STATUS = re.compile(r"\b(?:status|code|error|http)\W{0,4}([45]\d\d)\b", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"credit balance|insufficient.quota|check your plan and billing|spend(ing)? (limit|cap)"
    # The user's own monthly cap, and one request that exceeds the account's rate by itself.
    r"|your specified .{0,20}usage limit|request too large for",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"authenticat|unauthori[sz]ed|api.key|not (logged|signed) in|(log|sign) ?in again|/login"
    r"|model.{0,80}(not found|not exist|not supported)",
    re.IGNORECASE,
)
_LIMITED = re.compile(r"(rate|usage).?limit|too many requests|resource.exhausted", re.IGNORECASE)
_OUTAGE = re.compile(
    r"overloaded|high demand|at capacity|service.?unavailable|internal.?server", re.IGNORECASE
)
_UNREACHABLE = re.compile(
    r"timed out|disconnected|connection.?(error|refused|reset|failed)|unable to connect"
    r"|fetch failed",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Invocation:
    """How to start a program. The user's own arguments go after `arguments`, before `last`."""

    arguments: Sequence[str]
    stdin: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    read: Sequence[Path] = ()
    """Further paths that the sandbox lets it read."""
    last: Sequence[str] = ()


@dataclass(frozen=True)
class Failure:
    """What went wrong, in the program's words. `status` is the API's, if the program gave it."""

    message: str
    status: int | None = None
    retry_at: float | None = None
    """When a limit resets, in seconds since the epoch."""

    @property
    def refused(self) -> bool:
        """Whether only the user can fix it: a key, a sign-in, credit, or the model's name."""
        if self.retry_at or self._status >= 500:
            return False
        if self._status in (401, 402, 403, 404) or _NO_CREDIT.search(self.message):
            return True
        return not self.limited and bool(_REFUSED.search(self.message))

    @property
    def limited(self) -> bool:
        """Whether a rate or usage limit was reached."""
        return bool(self.retry_at or self._status == 429 or _LIMITED.search(self.message))

    @property
    def outage(self) -> bool:
        """Whether the API is overloaded or failing."""
        return (
            self._status >= 500 or self._status in (408, 409) or bool(_OUTAGE.search(self.message))
        )

    @property
    def unreachable(self) -> bool:
        """Whether the API did not answer at all."""
        return not self._status and bool(_UNREACHABLE.search(self.message))

    @property
    def internal(self) -> bool:
        """Whether the status is 500: an outage, or a request that will always break the server."""
        return self._status == 500

    @property
    def _status(self) -> int:
        named = _STATUS.search(self.message)
        return self.status or (int(named[1]) if named else 0)


class StopProgram(Exception):
    """Raising this while a line of output is read ends the program at once."""


@dataclass
class Run:
    """The state of one task or question. It lasts through restarts after a limit or an outage."""

    prompt: str
    """What the program is told. After a restart with a `session`, only a request to go on."""
    worktree: Path
    folder: Path
    """A private, writable folder outside the worktree, for settings, sessions and logs."""
    meter: Meter
    task_id: int | None = None
    """None when the program is only to answer a question, with no tools if it can do without."""
    tools: ToolEndpoint | None = None
    dollars: float | None = None
    """The most that the run may spend."""
    files: Sequence[str] = ()
    """The editable files that most likely matter, for a program that cannot look for itself."""
    evaluator_file: str | None = None
    announce: Callable[[str], None] = lambda message: None
    web: bool = False
    """Whether the program may search the web for its answer."""
    confined: bool = True
    """Whether the program runs inside Kapso's sandbox."""

    # The runner and the adapter fill in the rest as the program runs.
    sign_in_folder: Path | None = None
    """The folder that `lend_sign_in` gave."""

    session: str | None = None
    """Set by the adapter once there is a conversation that `command` can resume."""
    text: str = ""
    """The program's latest message."""
    found: list[str] | None = None
    """The results of its web searches, as far as it discloses them. None until it searches."""
    finished: bool = False
    """Whether the program's output has said that it is done."""
    failure: Failure | None = None
    usage: Usage = field(default_factory=Usage)
    state: dict[str, Any] = field(default_factory=dict)
    """Whatever else the adapter needs to remember."""

    def announce_step(self, action: str, subject: object = "") -> None:
        """Show in the status what the program is doing."""
        self.announce(one_line(f"{action} {subject}".replace(f"{self.worktree}/", ""), 80))

    def write(self, name: str, text: str) -> Path:
        """Write a file directly in `folder`, replacing any link that the program has left there."""
        path = self.folder / name
        path.unlink(missing_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        return path

    def spend(self, usage: Usage) -> None:
        """Record more usage. The runner ends a program that has spent its share."""
        if usage != Usage():
            self.usage += usage
            self.meter.record(usage)

    def spend_up_to(self, total: Usage) -> None:
        """Record the tokens and cost of a total for the whole run that are not recorded yet."""
        so_far, cost = self.usage, total.cost_usd
        self.spend(
            Usage(
                input_tokens=max(0, total.input_tokens - so_far.input_tokens),
                output_tokens=max(0, total.output_tokens - so_far.output_tokens),
                cost_usd=cost and max(0, round(cost - (so_far.cost_usd or 0), 9)),
            )
        )

    @property
    def message(self) -> str:
        """The prompt, for a program that would take a leading / or ! for a command."""
        return f"Message: {self.prompt}" if self.prompt.lstrip()[:1] in "/!" else self.prompt

    @property
    def spent_its_share(self) -> bool:
        """Whether the run has cost as much as `dollars` allows."""
        return self.dollars is not None and (self.usage.cost_usd or 0) >= self.dollars

    def stop(self, failure: Failure | None) -> NoReturn:
        """End the program at once: it would retry in vain or, with None, its budget is spent."""
        self.failure = failure
        raise StopProgram


def json_event(line: str) -> dict[str, Any]:
    """Return the JSON object on a line of output, or an empty one for any other line."""
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return event if isinstance(event, dict) else {}


def read_untrusted(path: Path, start: int = 0) -> bytes:
    """Read a file that confined code may have swapped for a link or a pipe.

    The result is empty if the file cannot be read.
    """
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(path, "rb", opener=lambda name, _: os.open(name, flags)) as file:
        file.seek(start)
        return file.read(_MOST_BYTES)
    return b""


def new_events(path: Path, run: Run) -> list[dict[str, Any]]:
    """Return the whole lines of JSON that a log has gained since this run last read it.

    Some programs write their usage to a log instead of reporting it.
    """
    offsets = run.state.setdefault("offsets", {})
    whole, end, _ = read_untrusted(path, offsets.get(path, 0)).rpartition(b"\n")
    offsets[path] = offsets.get(path, 0) + len(whole + end)
    return [json_event(line.decode(errors="replace")) for line in whole.splitlines()]
