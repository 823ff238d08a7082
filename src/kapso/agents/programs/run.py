"""One piece of work for a program: what it is given, and what its output has told so far."""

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
_OUT = re.compile(
    r"overloaded|high demand|at capacity|service.?unavailable|internal.?server", re.IGNORECASE
)
_SILENT = re.compile(
    r"timed out|disconnected|connection.?(error|refused|reset|failed)|unable to connect"
    r"|fetch failed",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Invocation:
    """How to start the program. The user's own arguments go after `arguments`, before `last`."""

    arguments: Sequence[str]
    stdin: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    read: Sequence[Path] = ()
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
        """Only the user can put it right: a key, a sign-in, credit, the model's name."""
        if self.retry_at or self._status >= 500:
            return False
        if self._status in (401, 402, 403, 404) or _NO_CREDIT.search(self.message):
            return True
        return not self.limited and bool(_REFUSED.search(self.message))

    @property
    def limited(self) -> bool:
        return bool(self.retry_at or self._status == 429 or _LIMITED.search(self.message))

    @property
    def outage(self) -> bool:
        return self._status >= 500 or self._status in (408, 409) or bool(_OUT.search(self.message))

    @property
    def silent(self) -> bool:
        """The API did not answer at all."""
        return not self._status and bool(_SILENT.search(self.message))

    @property
    def internal(self) -> bool:
        """An outage, or else something in this request that will always break the server."""
        return self._status == 500

    @property
    def _status(self) -> int:
        named = _STATUS.search(self.message)
        return self.status or (int(named[1]) if named else 0)


class StopProgram(Exception):
    """Raised while reading a line, to end the program there and then."""


@dataclass
class Run:
    """It lasts through the restarts that follow a limit or an outage."""

    prompt: str
    """After a restart with a `session`, only a request to go on."""
    worktree: Path
    folder: Path
    """Private, writable and outside the worktree: for settings, sessions and logs."""
    meter: Meter
    task_id: int | None = None
    """None when the program is only to answer a question, with no tools if it can do without."""
    tools: ToolEndpoint | None = None
    dollars: float | None = None
    files: Sequence[str] = ()
    """The editable files that most likely matter, for a program that cannot look for itself."""
    announce: Callable[[str], None] = lambda words: None
    web: bool = False
    """It may search the web for its answer."""

    confined: bool = True
    lent: Path | None = None
    """The folder that `lend_sign_in` gave."""

    session: str | None = None
    """Set by the adapter once there is a conversation that `command` can resume."""
    text: str = ""
    """The program's latest message."""
    found: list[str] | None = None
    """The results of its web searches, as far as it discloses them. None until it searches."""
    finished: bool = False
    """Its output has said that it is done."""
    failure: Failure | None = None
    usage: Usage = field(default_factory=Usage)
    state: dict[str, Any] = field(default_factory=dict)
    """The adapter's own."""

    def doing(self, action: str, subject: object = "") -> None:
        self.announce(one_line(f"{action} {subject}".replace(f"{self.worktree}/", ""), 80))

    def write(self, name: str, text: str) -> Path:
        """Puts a file directly in `folder`, where the program may have left a link in its place."""
        path = self.folder / name
        path.unlink(missing_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        return path

    def spend(self, usage: Usage) -> None:
        """Records more usage. The runner ends a program that has spent its share."""
        if usage != Usage():
            self.usage += usage
            self.meter.record(usage)

    def spend_up_to(self, total: Usage) -> None:
        """Records what a running total for the whole run adds to what is recorded."""
        so_far, cost = self.usage, total.cost_usd
        self.spend(
            Usage(
                model_calls=max(0, total.model_calls - so_far.model_calls),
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
        return self.dollars is not None and (self.usage.cost_usd or 0) >= self.dollars

    def halt(self, failure: Failure | None) -> NoReturn:
        """Ends the program now: it would retry in vain or, with None, its budget is spent."""
        self.failure = failure
        raise StopProgram


def json_event(line: str) -> dict[str, Any]:
    """The object on a line of output. Empty for any other line."""
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return event if isinstance(event, dict) else {}


def read_untrusted(path: Path, start: int = 0) -> bytes:
    """A file that confined code may have swapped for a link or a pipe. Empty if it is not there."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(path, "rb", opener=lambda name, _: os.open(name, flags)) as file:
        file.seek(start)
        return file.read(_MOST_BYTES)
    return b""


def new_events(path: Path, run: Run) -> list[dict[str, Any]]:
    """The whole lines of JSON that `path` has gained since this run last asked."""
    offsets = run.state.setdefault("offsets", {})
    whole, end, _ = read_untrusted(path, offsets.get(path, 0)).rpartition(b"\n")
    offsets[path] = offsets.get(path, 0) + len(whole + end)
    return [json_event(line.decode(errors="replace")) for line in whole.splitlines()]
